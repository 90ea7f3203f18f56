//! Names for PLT stubs, which have no symbols. A stub is known by the GOT slot that it jumps through.

use arcprof_profile::ModuleAddress;
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};
use rustc_hash::FxHashMap;

use super::{Binding, Symbol, SymbolKind};

/// Gives the address of the GOT slot, if a stub starts with these bytes at this address.
type SlotDecoder = fn(&[u8], u64) -> Option<u64>;

pub fn stubs(object: &object::File, symbols: &[Symbol]) -> Vec<Symbol> {
    let (slot_of, step): (SlotDecoder, usize) = match object.architecture() {
        Architecture::X86_64 => (x86_64_slot, 8),
        Architecture::Aarch64 => (aarch64_slot, 4),
        _ => return Vec::new(),
    };
    let mut found = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = object.section_by_name(name) else { continue };
        let code = section.data().unwrap_or_default();
        let limit = ModuleAddress(section.address().saturating_add(code.len() as u64));
        let stub = |offset: usize, name| {
            let start = ModuleAddress(section.address().wrapping_add(offset as u64));
            Symbol {
                name,
                start,
                size: 0,
                limit,
                binding: Binding::Local,
                kind: SymbolKind::Stub,
                unit: 0,
            }
        };
        // What has no slot of its own, such as the code that calls the dynamic loader.
        found.push((None, Symbol { kind: SymbolKind::Label, ..stub(0, name.to_owned()) }));
        for offset in (0..code.len()).step_by(step) {
            let unnamed = stub(offset, String::new());
            found.extend(
                slot_of(&code[offset..], unnamed.start.0).map(|slot| (Some(slot), unnamed)),
            );
        }
    }
    let targets = slot_targets(object, symbols, found.iter().filter_map(|(slot, _)| *slot));
    let named = found.into_iter().filter_map(|(slot, stub)| match slot {
        Some(slot) => Some(Symbol { name: format!("{}@plt", targets[&slot].as_ref()?), ..stub }),
        None => Some(stub),
    });
    named.collect()
}

/// The function that each of `slots` is bound to.
fn slot_targets(
    object: &object::File,
    symbols: &[Symbol],
    slots: impl Iterator<Item = u64>,
) -> FxHashMap<u64, Option<String>> {
    let mut targets: FxHashMap<_, _> = slots.map(|slot| (slot, None)).collect();
    let ifuncs: FxHashMap<_, _> = symbols
        .iter()
        .rev()
        .filter(|symbol| symbol.kind == SymbolKind::Indirect)
        .map(|symbol| (symbol.start.0, &symbol.name))
        .collect();
    let dynamic_symbols = object.dynamic_symbol_table();
    for (slot, relocation) in object.dynamic_relocations().into_iter().flatten() {
        let Some(target) = targets.get_mut(&slot) else { continue };
        *target = match (relocation.target(), &dynamic_symbols) {
            (RelocationTarget::Symbol(index), Some(table)) => {
                let name = table.symbol_by_index(index).and_then(|symbol| symbol.name_bytes());
                name.ok().map(|name| String::from_utf8_lossy(name).into_owned())
            }
            _ => {
                let resolver = relocation.addend() as u64;
                Some(
                    ifuncs
                        .get(&resolver)
                        .map_or_else(|| format!("ifunc_{resolver:x}"), |name| name.to_string()),
                )
            }
        };
    }
    targets
}

/// `[endbr64] [bnd] jmp *slot(%rip)`
fn x86_64_slot(stub: &[u8], address: u64) -> Option<u64> {
    let code = stub.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(stub);
    let code = code.strip_prefix(&[0xf2]).unwrap_or(code);
    let (displacement, rest) = code.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let next = address.wrapping_add((stub.len() - rest.len()) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*displacement).into()))
}

/// `adrp x16, page; ldr x17, [x16, offset]`
fn aarch64_slot(stub: &[u8], address: u64) -> Option<u64> {
    let (adrp, rest) = stub.split_first_chunk()?;
    let (adrp, ldr) = (u32::from_le_bytes(*adrp), u32::from_le_bytes(*rest.first_chunk()?));
    (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then_some(())?;
    let pages = (((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32) >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}
