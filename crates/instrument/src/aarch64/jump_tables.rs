//! Where the `br` of a `switch` may lead.
//!
//! Compilers load an offset from a table, and add it to an address that `adr` has given.

use std::ops::Range;

use arcprof_isa::aarch64::instruction::Instruction;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

use super::code::{Decoded, registers_of};

/// The address of data that each register was last given.
pub type Addresses = [Option<u64>; 32];

/// `None` unless the `br` that follows `before` is that of a `switch`. If its table is not found, the
/// start of its piece stands for all the targets.
pub fn targets(
    binary: &Binary,
    piece: &Range<u64>,
    (before, register): (&[Decoded], u8),
    addresses: &Addresses,
) -> Option<Vec<u64>> {
    const NEAR: usize = 16;
    const LONGEST: u64 = 4096;
    let near = || before.iter().rev().take(NEAR);
    let &(_, add, _) = near().find(|it| registers_of(it.1)[0] == register)?;
    let (is_signed, shift) = match add & 0xffe0_0000 {
        0x8b00_0000 => (false, add >> 10 & 63),
        0x8b20_0000 => (add & 1 << 15 != 0, add >> 10 & 7),
        _ => return None,
    };
    let [_, base, offset] = registers_of(add);
    let base = near().find_map(|&(_, word, instruction)| match instruction {
        Instruction::Address { register, value } if register == base && word >> 31 == 0 => {
            piece.contains(&value).then_some(value)
        }
        _ => None,
    })?;
    // A load with a register as its index
    let is_load = |word: u32| word & 0x3f20_0c00 == 0x3820_0800 && registers_of(word)[0] == offset;
    let load = near().map(|it| it.1).find(|&word| is_load(word));
    let table = load.and_then(|load| addresses[usize::from(registers_of(load)[1])]);
    let Some((table, size)) = table.zip(load.map(|load| 1 << (load >> 30))) else {
        return Some(vec![piece.start]);
    };
    // The `cmp` before the branch to the default case
    let guards = before.windows(2).rev().take(NEAR).filter(|pair| {
        pair[0].1 & 0x7fc0_001f == 0x7100_001f && matches!(pair[1].1 & 0xff00_001e, 0x5400_0008)
    });
    let last = guards.map(|pair| u64::from(pair[0].1 >> 10 & 0xfff)).max().unwrap_or(LONGEST);
    let target = |index: u64| {
        let bytes = binary.bytes_at(ModuleAddress(table.wrapping_add(index * size)), size)?;
        let entry = bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let unused = if is_signed || size == 4 { 64 - 8 * size } else { 0 };
        let target = base.wrapping_add_signed(((entry << unused) as i64 >> unused) << shift);
        piece.contains(&target).then_some(target)
    };
    // A table that leads astray has ended, or is the wrong one if its length is known.
    Some(match last {
        LONGEST => (0..LONGEST).map_while(target).collect(),
        _ => (0..=last).map(|index| target(index).unwrap_or(piece.start)).collect(),
    })
}
