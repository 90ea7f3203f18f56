//! Which general registers an instruction reads and writes.

use super::instruction::{Instruction, LINK_REGISTER, Literal, decode};

/// A bit for each register. The last stands for `sp`, and is exact only among those written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operands {
    pub reads: u32,
    pub writes: u32,
}

/// `None` for all but the common instructions.
pub fn operands(word: u32) -> Option<Operands> {
    use Instruction::*;
    let field = |low: u32| 1u32 << (word >> low & 31);
    let is = |mask: u32, value: u32| word & mask == value;
    let (first, base, third, index) = (field(0), field(5), field(10), field(16));
    // In most places, number 31 is the zero register.
    let real = |registers: u32| registers & !(1 << 31);
    let (reads, writes) = match decode(word, 0) {
        Nop | LandingPad | Branch { .. } => (0, 0),
        SignReturn | AuthenticateReturn => (1 << LINK_REGISTER, 1 << LINK_REGISTER),
        ConditionalBranch { .. } => (if word >> 24 == 0x54 { 0 } else { first }, 0),
        Call { .. } => (0, 1 << LINK_REGISTER),
        IndirectCall { register, .. } => (1 << register, 1 << LINK_REGISTER),
        IndirectBranch { register, .. } | Return { register, .. } => (1 << register, 0),
        Address { .. } | LoadLiteral { kind: Literal::W | Literal::X | Literal::SignedW, .. } => {
            (0, real(first))
        }
        LoadLiteral { .. } => (0, 0),
        Other if is(0x1c00_0000, 0x1000_0000) => match word >> 23 & 7 {
            // `add` and `sub`, and the logical operations, which write `sp` unless they set flags.
            2 => (base, if word & 1 << 29 == 0 { first } else { real(first) }),
            4 => (base, if word >> 29 & 3 != 3 { first } else { real(first) }),
            // `movk` and `bfm` keep some bits.
            5 => (if word >> 29 & 3 == 3 { first } else { 0 }, real(first)),
            6 => (base | if word >> 29 & 3 == 1 { first } else { 0 }, real(first)),
            7 => (base | index, real(first)),
            _ => return None,
        },
        Other if is(0x0e00_0000, 0x0a00_0000) => match word >> 21 & 0xff {
            // `add` and `sub` with an extended register, which may write `sp`.
            0x59 if word & 1 << 29 == 0 => (base | index, first),
            // `ccmp` and `ccmn`
            0xd2 => (base | if word & 1 << 11 == 0 { index } else { 0 }, 0),
            0xd6 if word & 1 << 30 != 0 => (base, real(first)),
            0xd8.. => (base | index | third, real(first)),
            _ => (base | index, real(first)),
        },
        Other if is(0x3a00_0000, 0x2800_0000) || is(0x3a00_0000, 0x3800_0000) => {
            let is_pair = word & 1 << 28 == 0;
            let is_indexed = !is_pair && is(0x0120_0000, 0x0020_0000);
            // The others with that bit are atomic or authenticated.
            (!is_indexed || word >> 10 & 3 == 2).then_some(())?;
            let (moved, is_load, moves_base) = match is_pair {
                true => (first | third, word & 1 << 22 != 0, word & 1 << 23 != 0),
                false => (first, word >> 22 & 3 != 0, is(0x0120_0400, 0x400)),
            };
            let is_prefetch = !is_pair && is(0xc4c0_0000, 0xc080_0000);
            let moved = if word & 1 << 26 != 0 || is_prefetch { 0 } else { real(moved) };
            let reads = base | if is_indexed { index } else { 0 };
            let writes = if moves_base { base } else { 0 };
            if is_load { (reads, writes | moved) } else { (reads | moved, writes) }
        }
        _ => return None,
    };
    Some(Operands { reads, writes })
}

/// Whether it may name this vector register as a source or a target.
pub fn may_use_vector(word: u32, register: u8) -> bool {
    let is_vector_access = word & 0x0e00_0000 == 0x0c00_0000;
    let is_vector_work = word & 0x0e00_0000 == 0x0e00_0000 || word & 0x1e00_0000 == 0x0400_0000;
    let names = |low: &u32| word >> low & 31 == u32::from(register);
    (is_vector_access || is_vector_work) && [0, 5, 10, 16].iter().any(names)
}
