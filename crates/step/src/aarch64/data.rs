//! Finds the tables that lie among instructions.

use std::collections::BTreeSet;
use std::ops::Range;

use arcprof_instrument::pieces::{Evidence, Piece};
use arcprof_isa::aarch64::instruction::{Instruction, decode, words};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

/// How many instructions may lie between taking an address and loading from it.
const HORIZON: usize = 32;

/// Addresses of data in `pieces`, which are in order. The loads of literals are not needed for it.
pub fn known_data(binary: &Binary, pieces: &[&Piece]) -> BTreeSet<u64> {
    let holder = |address: &u64| {
        let next = pieces.partition_point(|piece| piece.addresses.end <= *address);
        pieces.get(next).filter(|piece| piece.addresses.contains(address))
    };
    if let Some(marked) = marked_data(binary) {
        let words = marked.into_iter().flat_map(|data| data.step_by(4));
        return words.filter(|address| holder(address).is_some()).collect();
    }
    let may_be_data = |address: &u64| {
        holder(address)
            .is_some_and(|it| it.addresses.start != *address || it.start == Evidence::None)
    };
    let mut data = BTreeSet::new();
    for Range { start, end } in pieces.iter().map(|piece| piece.addresses.clone()) {
        let code = binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        for (offset, word) in (0..).step_by(4).zip(words(code)) {
            let address = start + offset as u64;
            if let Instruction::Address { register, value } = decode(word, address) {
                let is_page = word >> 31 == 1;
                let loaded = loaded_from(&code[offset + 4..], register.into(), value, is_page);
                data.extend(loaded.filter(may_be_data));
            }
        }
    }
    data
}

/// Assemblers mark where data starts with `$d`, and code with `$x`. `None` if those are stripped.
fn marked_data(binary: &Binary) -> Option<Vec<Range<u64>>> {
    binary.with_object(|object| {
        let mark = |symbol: object::Symbol| {
            let kind = symbol.name_bytes().ok()?.strip_prefix(b"$")?;
            let is_data = match kind {
                [kind @ (b'd' | b'x')] | [kind @ (b'd' | b'x'), b'.', ..] => *kind == b'd',
                _ => return None,
            };
            let section = object.section_by_index(symbol.section_index()?).ok()?;
            let end = section.address().saturating_add(section.size());
            (section.kind() == SectionKind::Text).then_some((symbol.address(), !is_data, end))
        };
        let mut marks: Vec<_> = object.symbols().filter_map(mark).collect();
        marks.sort_unstable();
        let next_starts = marks.iter().skip(1).map(|&(start, ..)| start).chain([u64::MAX]);
        let data = marks.iter().zip(next_starts).filter(|((_, is_code, _), _)| !is_code);
        let data =
            data.map(|(&(start, _, end), next)| start..end.min(next).min(binary.text().end.0));
        (!marks.is_empty()).then(|| data.collect())
    })
}

/// Where `code` loads from, if it does so through a register that starts with this value.
fn loaded_from(code: &[u8], mut register: u32, mut value: u64, mut is_page: bool) -> Option<u64> {
    for word in words(code).take(HORIZON) {
        let (destination, base, immediate) =
            (word & 31, word >> 5 & 31, u64::from(word >> 10 & 0xfff));
        let is_access = word & 0x0a00_0000 == 0x0800_0000;
        let is_pair = word & 0x3e00_0000 == 0x2800_0000;
        let is_add_immediate = word >> 22 == 0x244;
        let is_add_register = word >> 24 == 0x8b;
        match decode(word, 0) {
            Instruction::Other if base == register && is_access => {
                // With a page, the offset is the rest of the address, in units of the access.
                let is_quad = word & 0xc480_0000 == 0x0480_0000;
                let scale = if is_quad { 4 } else { word >> 30 };
                return Some(value.wrapping_add(if is_page { immediate << scale } else { 0 }));
            }
            Instruction::Other if base == register && is_page && is_add_immediate => {
                (register, value, is_page) = (destination, value.wrapping_add(immediate), false);
            }
            Instruction::Other if base == register && is_add_register => register = destination,
            _ if destination == register || (is_pair && word >> 10 & 31 == register) => {
                return None;
            }
            Instruction::Other | Instruction::Nop | Instruction::Address { .. } => {}
            _ => return None,
        }
    }
    None
}
