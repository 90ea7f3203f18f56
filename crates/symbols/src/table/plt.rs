//! Names for PLT stubs, which have no symbols. A stub is known by the GOT slot that it jumps through.

use arcprof_profile::ModuleAddress;
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::slots::{SlotTarget, slot_targets};
use super::stub_code::{self, Slot, Stub};
use super::symbol::{Binding, Symbol, SymbolKind};
use crate::{Binary, dynamic};

const SECTIONS: [&str; 5] = [".plt", ".plt.sec", ".plt.bnd", ".plt.got", ".iplt"];

/// A stub, and how far it reaches unless another follows.
type Bounded = (Stub, u64);

/// The stubs of `binary`. Its `symbols` name the ifuncs among their targets.
pub fn stubs(binary: &Binary, symbols: &[Symbol]) -> Vec<Symbol> {
    let lacks_sections = dynamic::lacks_sections(binary);
    let (mut named, found) =
        if lacks_sections { (Vec::new(), in_all_code(binary)) } else { in_sections(binary) };
    let mut stub_slots = Vec::new();
    if lacks_sections || found.iter().any(|(stub, _)| matches!(stub.slot, Slot::InGot(_))) {
        dynamic::relocations(
            binary,
            |_| true,
            |relocation| {
                stub_slots.extend(relocation.is_for_stub.then_some(relocation.slot));
            },
        );
    }
    let got = got_base(binary, &found, &stub_slots);
    let address_of = |stub: &Stub| match stub.slot {
        Slot::At(address) => Some(address),
        Slot::InGot(offset) => Some(got?.wrapping_add_signed(offset.into())),
    };
    let slots: FxHashSet<u64> = found.iter().filter_map(|(stub, _)| address_of(stub)).collect();
    let targets = slot_targets(binary, |slot| slots.contains(&slot));
    let mut found: Vec<_> = (found.into_iter())
        .filter_map(|(stub, limit)| Some((stub, limit, targets.get(&address_of(&stub)?)?)))
        .collect();
    if lacks_sections {
        // Stubs lie in runs. One is a PLT if any stub in it cannot be ordinary code.
        let stub_slots = FxHashSet::from_iter(stub_slots);
        let is_certain = |stub: &Stub| {
            stub.is_linkers_own || address_of(stub).is_some_and(|slot| stub_slots.contains(&slot))
        };
        let runs = found.chunk_by(|(_, limit, _), (next, ..)| next.address <= *limit);
        let plts = runs.filter(|run| run.iter().any(|(stub, ..)| is_certain(stub)));
        found = plts.flatten().copied().collect();
    }
    let ifuncs = ifunc_names(symbols);
    named.extend(found.into_iter().map(|(stub, limit, target)| {
        let name = match target {
            SlotTarget::Named(name) => format!("{name}@plt"),
            SlotTarget::Local(resolver) => match ifuncs.get(resolver) {
                Some(name) => format!("{name}@plt"),
                None => format!("ifunc_{resolver:x}@plt"),
            },
        };
        symbol(name, stub.address, limit, SymbolKind::Stub)
    }));
    named
}

fn symbol(name: String, start: u64, limit: u64, kind: SymbolKind) -> Symbol {
    let (start, limit) = (ModuleAddress(start), ModuleAddress(limit));
    Symbol { name, start, limit, binding: Binding::Local, kind, ..Symbol::default() }
}

/// A label for each section, which names what has no slot of its own, such as the code that calls
/// the dynamic loader; and the stubs.
fn in_sections(binary: &Binary) -> (Vec<Symbol>, Vec<Bounded>) {
    let (mut labels, mut found) = (Vec::new(), Vec::new());
    for name in SECTIONS {
        let Some((start, code)) = binary.section(name) else { continue };
        let limit = start.saturating_add(code.len() as u64);
        // On PowerPC the section is data.
        if binary.text().contains(&ModuleAddress(start)) {
            labels.push(symbol(name.to_owned(), start, limit, SymbolKind::Label));
        }
        let stubs = stub_code::find(binary.architecture(), &code, start);
        found.extend(stubs.into_iter().map(|stub| (stub, limit)));
    }
    (labels, found)
}

fn in_all_code(binary: &Binary) -> Vec<Bounded> {
    let (architecture, mut found) = (binary.architecture(), Vec::new());
    for segment in dynamic::code_segments(binary) {
        let start = segment.start.checked_next_multiple_of(16).unwrap_or(segment.end);
        let code = binary.bytes_at(ModuleAddress(start), segment.end.saturating_sub(start));
        let code = code.unwrap_or_default();
        found.extend(stub_code::find(architecture, code, start).into_iter().map(|stub| {
            let size = stub_code::size(architecture, &code[(stub.address - start) as usize..]);
            (stub, stub.address.saturating_add(size))
        }));
    }
    found
}

/// What `%ebx` points to in the stubs of 32-bit x86: `.got.plt`, except that mold has it point to
/// `.got`. Its stubs hold the offsets of their relocations, which give that away.
fn got_base(binary: &Binary, found: &[Bounded], stub_slots: &[u64]) -> Option<u64> {
    const RELOCATION_SIZE: usize = 8;
    let by_mold = found.iter().find_map(|(stub, _)| {
        let Slot::InGot(offset) = stub.slot else { return None };
        let relocation =
            stub_code::mold_relocation(binary.bytes_at(ModuleAddress(stub.address), 9)?)?;
        let slot = stub_slots.get(relocation as usize / RELOCATION_SIZE)?;
        Some(slot.wrapping_add_signed(-i64::from(offset)))
    });
    let address_of = |name| binary.with_object(|it| Some(it.section_by_name(name)?.address()));
    let usual = || address_of(".got.plt").filter(|_| !binary.comment().contains("mold"));
    by_mold.or_else(usual).or_else(|| address_of(".got")).or_else(|| dynamic::plt_got(binary))
}

/// The best name of each ifunc, by the address of its resolver.
fn ifunc_names(symbols: &[Symbol]) -> FxHashMap<u64, &str> {
    let mut ifuncs: Vec<_> = symbols.iter().filter(|it| it.kind == SymbolKind::Indirect).collect();
    ifuncs.sort_by_key(|ifunc| ifunc.rank());
    ifuncs.into_iter().rev().map(|ifunc| (ifunc.start.0, ifunc.name.as_str())).collect()
}
