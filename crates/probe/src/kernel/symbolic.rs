//! Addresses as a definition names them: by a symbol, since each boot moves the kernel.

use anyhow::{Context, Result, ensure};
use arcprof_symbols::table::Symbol;
use object::{Object, ObjectSymbol};

use super::refusals::contents;
use crate::arch::Arch;
use crate::module::Module;
use crate::value::expr::{Reason, SHARED_NAME};

/// Such as `vfs_read+4`, or `loop:lo_open+0`.
pub fn code_name(module: &Module, address: u64) -> Result<String> {
    let table = &module.symbols.table;
    let prefix = module.kernel.as_ref().and_then(|it| it.module.as_ref());
    // The kernel refuses a name that several of its functions have.
    let is_unique = |symbol: &&Symbol| table.named(&symbol.name).count() == 1;
    let own = module.symbol_at(address);
    let anchor = own.filter(is_unique).or_else(|| match prefix {
        None => start_of_code(module),
        Some(_) => {
            let before = table.symbols().iter().filter(|it| it.start.0 <= address);
            before.rev().take_while(|it| Some(it.limit) == own.map(|it| it.limit)).find(is_unique)
        }
    });
    let anchor = anchor.or(own).filter(|it| it.start.0 <= address);
    let Symbol { name, start, .. } =
        anchor.with_context(|| format!("no symbol holds {address:#x}"))?;
    let name = prefix.map_or(name.clone(), |module| format!("{module}:{name}"));
    ensure!(is_plain(&name), "the kernel's syntax cannot hold the name {name}");
    Ok(format!("{name}+{}", address - start.0))
}

/// Such as `jiffies`, or `init_task+16`.
pub fn data_name(module: &Module, address: u64) -> Result<String, Reason> {
    let part = module.kernel.as_ref();
    let listed = part.and_then(|it| it.listed_variables().iter().find(|it| it.1 == address));
    let holds = |it: &object::Symbol| address.wrapping_sub(it.address()) < it.size();
    let (name, start) =
        listed.cloned().or_else(|| module.find_data(holds)).ok_or("it has no symbol")?;
    let namesakes = module.binary.with_object(|object| {
        let named = object.symbols().filter(|it| it.name_bytes() == Ok(name.as_bytes()));
        Vec::from_iter(named.map(|it| it.is_global()))
    });
    // The kernel takes the first symbol of a name, and cannot be told in which module.
    let (name, start) = match part.and_then(|it| it.module.as_ref()) {
        Some(_) if namesakes != [true] => {
            return Err(
                "a definition cannot name a module's static variable; probe it with --kernel"
                    .into(),
            );
        }
        None if namesakes.len() > 1 || !lists_variables(module) => {
            let anchor = start_of_code(module).filter(|it| it.start.0 <= address);
            let anchor = anchor.ok_or(SHARED_NAME)?;
            (anchor.name.clone(), anchor.start.0)
        }
        _ => (name, start),
    };
    match address - start {
        _ if !is_plain(&name) => Err("the kernel's syntax cannot hold its name".into()),
        0 => Ok(name),
        offset => Ok(format!("{name}+{offset}")),
    }
}

fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_graphic())
}

/// On aarch64, `_text` lies before what kallsyms is sure to list.
fn start_of_code(module: &Module) -> Option<&Symbol> {
    let names =
        if module.arch == Arch::Aarch64 { ["_stext", "_text"] } else { ["_text", "_stext"] };
    names.into_iter().find_map(|name| module.symbols.table.named(name).next())
}

/// Without CONFIG_KALLSYMS_ALL, kallsyms has hardly more entries than there are functions.
fn lists_variables(module: &Module) -> bool {
    let (mut count_at, mut variables) = (None, 0);
    module.binary.with_object(|object| {
        for symbol in object.symbols() {
            variables += usize::from(symbol.kind() == object::SymbolKind::Data);
            if symbol.name_bytes() == Ok(b"kallsyms_num_syms") {
                count_at = Some(symbol.address());
            }
        }
    });
    let count = count_at.and_then(|at| contents(module, at..at.saturating_add(4)));
    let count = count.and_then(|bytes| Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize));
    count.is_none_or(|count| count > module.symbols.table.symbols().len() + variables / 2)
}
