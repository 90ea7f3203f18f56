//! Names for PLT stubs, which have no symbols. A stub is known by the GOT slot that it jumps through.

use arcprof_profile::ModuleAddress;
use object::{Architecture, Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::slots::{SlotTarget, slot_targets};
use super::symbol::{Binding, Symbol, SymbolKind};
use crate::Binary;

/// Code that may start a stub.
struct Candidate<'a> {
    code: &'a [u8],
    address: u64,
    /// What `%ebx` points to in 32-bit x86 code.
    got: u64,
}

/// Gives the address of the GOT slot, if the candidate is a stub.
type SlotDecoder = fn(Candidate) -> Option<u64>;

/// The stubs of `binary`. Its `symbols` name the ifuncs among their targets.
pub fn stubs(binary: &Binary, symbols: &[Symbol]) -> Vec<Symbol> {
    let (slot_of, step): (SlotDecoder, usize) = match binary.architecture() {
        Architecture::X86_64 => (x86_64_slot, 8),
        Architecture::I386 => (i386_slot, 8),
        Architecture::Aarch64 => (aarch64_slot, 4),
        Architecture::Riscv64 => (riscv_slot, 16),
        _ => (|_| None, 16),
    };
    let address_of = |name| binary.with_object(|it| Some(it.section_by_name(name)?.address()));
    let got = address_of(".got.plt").or_else(|| address_of(".got")).unwrap_or(0);
    let (mut stubs, mut found) = (Vec::new(), Vec::new());
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some((start, code)) = binary.section(name) else { continue };
        let limit = ModuleAddress(start.saturating_add(code.len() as u64));
        let stub = |address, kind| Symbol {
            name: name.to_owned(),
            start: ModuleAddress(address),
            limit,
            binding: Binding::Local,
            kind,
            ..Symbol::default()
        };
        // What has no slot of its own, such as the code that calls the dynamic loader.
        // On PowerPC the section is data.
        stubs.extend(
            binary.text().contains(&ModuleAddress(start)).then(|| stub(start, SymbolKind::Label)),
        );
        let mut previous = None;
        for offset in (0..code.len()).step_by(step) {
            let address = start.wrapping_add(offset as u64);
            let slot = slot_of(Candidate { code: &code[offset..], address, got });
            // A stub that starts with a landing pad is found again just after it.
            if let Some(slot) = slot.filter(|_| slot != previous) {
                found.push((slot, stub(address, SymbolKind::Stub)));
            }
            previous = slot;
        }
    }
    let slots: FxHashSet<u64> = found.iter().map(|(slot, _)| *slot).collect();
    let targets = slot_targets(binary, |slot| slots.contains(&slot));
    let ifuncs = ifunc_names(symbols);
    stubs.extend(found.into_iter().filter_map(|(slot, stub)| {
        let name = match targets.get(&slot)? {
            SlotTarget::Named(name) => format!("{name}@plt"),
            SlotTarget::Local(resolver) => match ifuncs.get(resolver) {
                Some(name) => format!("{name}@plt"),
                None => format!("ifunc_{resolver:x}@plt"),
            },
        };
        Some(Symbol { name, ..stub })
    }));
    stubs
}

/// The best name of each ifunc, by the address of its resolver.
fn ifunc_names(symbols: &[Symbol]) -> FxHashMap<u64, &str> {
    let mut ifuncs: Vec<_> = symbols.iter().filter(|it| it.kind == SymbolKind::Indirect).collect();
    ifuncs.sort_by_key(|ifunc| ifunc.rank());
    ifuncs.into_iter().rev().map(|ifunc| (ifunc.start.0, ifunc.name.as_str())).collect()
}

/// `[endbr] [bnd] jmp *operand`, as the operand's form, its displacement and the next address.
fn x86_jump(stub: &Candidate) -> Option<(u8, i32, u64)> {
    let code = match stub.code {
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, rest @ ..] => rest,
        code => code,
    };
    let code = code.strip_prefix(&[0xf2]).unwrap_or(code);
    let (&form, rest) = code.strip_prefix(&[0xff])?.split_first()?;
    let (displacement, rest) = rest.split_first_chunk()?;
    let next = stub.address.wrapping_add((stub.code.len() - rest.len()) as u64);
    Some((form, i32::from_le_bytes(*displacement), next))
}

fn x86_64_slot(stub: Candidate) -> Option<u64> {
    let (0x25, displacement, next) = x86_jump(&stub)? else { return None };
    Some(next.wrapping_add_signed(displacement.into()))
}

fn i386_slot(stub: Candidate) -> Option<u64> {
    match x86_jump(&stub)? {
        (0x25, address, _) => Some((address as u32).into()),
        (0xa3, displacement, _) => Some(stub.got.wrapping_add_signed(displacement.into())),
        _ => None,
    }
}

fn two_words(code: &[u8]) -> Option<(u32, u32)> {
    let (first, rest) = code.split_first_chunk()?;
    Some((u32::from_le_bytes(*first), u32::from_le_bytes(*rest.first_chunk()?)))
}

/// `[bti c;] adrp x16, page; ldr x17, [x16, offset]`
fn aarch64_slot(stub: Candidate) -> Option<u64> {
    let code = stub.code.strip_prefix(&0xd503_245f_u32.to_le_bytes()).unwrap_or(stub.code);
    let address = stub.address.wrapping_add((stub.code.len() - code.len()) as u64);
    let (adrp, ldr) = two_words(code)?;
    (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then_some(())?;
    let pages = (((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32) >> 11;
    let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

/// `auipc t3, upper; ld t3, lower(t3)`
fn riscv_slot(stub: Candidate) -> Option<u64> {
    let (auipc, ld) = two_words(stub.code)?;
    (auipc & 0xfff == 0xe17 && ld & 0xf_ffff == 0xe_3e03).then_some(())?;
    let distance = i64::from((auipc & !0xfff) as i32) + i64::from(ld as i32 >> 20);
    Some(stub.address.wrapping_add_signed(distance))
}
