//! A part of the running kernel whose file is not at hand.

use std::path::Path;

use anyhow::Result;
use arcprof_symbols::Binary;
use arcprof_symbols::table::Symbol;
use object::elf;

use super::part::KernelPart;
use crate::module::Module;

/// `functions` are what kallsyms lists for the kernel itself, or for that `module`.
pub fn listed_module(module: Option<&str>, mut functions: Vec<Symbol>) -> Result<Module> {
    // `$x` and the like mark what kind of bytes follow.
    functions.retain(|symbol| !symbol.name.starts_with('$'));
    let title = module.map_or("the running kernel".into(), |name| format!("the module {name}"));
    let machine = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
    without_file(&title, machine.0, functions, KernelPart::listed(module))
}

/// `machine` is ELF's number for the architecture.
pub fn without_file(
    title: &str,
    machine: u16,
    functions: Vec<Symbol>,
    part: KernelPart,
) -> Result<Module> {
    let mut header = b"\x7fELF\x02\x01\x01".to_vec();
    header.resize(64, 0);
    header[18..20].copy_from_slice(&machine.to_le_bytes());
    let binary = Binary::from_bytes(Path::new(title), header)?;
    Ok(Module::of_symbols(binary, functions)?.in_kernel(part))
}
