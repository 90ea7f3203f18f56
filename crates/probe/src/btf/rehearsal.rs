//! All that a probe does with BTF, with no kernel to probe. It serves tests and fuzzing.

use std::sync::Arc;

use anyhow::Result;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::Symbol;
use object::elf;

use super::Btf;
use crate::kernel::listed::without_file;
use crate::kernel::part::KernelPart;
use crate::value::expr::{Context, Expr, Machine, Reason, low_bits};
use crate::{Spec, definitions};

/// Each register holds its number, each word its address, and each string `text`.
struct MadeUp;

impl Machine for MadeUp {
    fn register(&self, number: u16) -> Result<u128, Reason> {
        Ok(number.into())
    }

    fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        Ok(low_bits(address, u64::from(size) * 8))
    }

    fn text(&self, _: u64, _: usize, _: bool) -> Result<(Vec<u8>, bool), Reason> {
        Ok((b"text".into(), true))
    }
}

/// For a kernel whose only function is `f`, on x86-64 and then on aarch64: the definition of
/// `spec`, and each of its values as `TYPE NAME=VALUE`.
pub fn rehearse(btf: &Arc<Btf>, spec: &Spec) -> Result<Vec<String>> {
    let entries = &|_, _, _: &Expr| Err(Reason::default());
    let (context, mut lines) = (Context { machine: &MadeUp, bias: 0, entries }, Vec::new());
    for machine in [elf::EM_X86_64.0, elf::EM_AARCH64.0] {
        let (start, limit) = (ModuleAddress(0x1000), ModuleAddress(0x1040));
        let function = Symbol { name: "f".into(), start, size: 0x40, limit, ..Symbol::default() };
        let mut part = KernelPart::default();
        part.btf = Some(btf.clone());
        let module = without_file("a made-up kernel", machine, vec![function], part)?;
        lines.extend(definitions(&[(&module, spec)], &|_| {})?);
        for it in module.require(spec)?.sites.iter().flat_map(|site| &site.arguments) {
            let value = it.shape.read(&context);
            serde_json::to_writer(std::io::sink(), &(&value, value.gaps(), value.is_cut()))?;
            lines.push(format!("{} {}={value}", it.type_name, it.name));
        }
    }
    Ok(lines)
}
