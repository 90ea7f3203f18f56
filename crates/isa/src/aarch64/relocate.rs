//! Moving instructions to other addresses.

use super::encode::{self, distance};
use super::instruction::{Instruction, LINK_REGISTER, Literal, SIZE, decode};

const STACK_POINTER: u8 = 31;
/// Go keeps data just below the stack pointer.
const RED_ZONE: u32 = 64;

/// A pc-relative instruction that is placed `at` one address and aims at another, if it reaches.
pub fn retarget(word: u32, at: u64, target: u64) -> Option<u32> {
    let with_field = |low: u32, width: u32| {
        Some(word & !(((1 << width) - 1) << low) | distance(at, target, width)? << low)
    };
    match decode(word, at) {
        Instruction::Address { register, .. } if word >> 31 == 0 => {
            encode::adr(register, at, target)
        }
        Instruction::Address { register, .. } => encode::adrp(register, at, target),
        Instruction::Branch { .. } => encode::b(at, target),
        Instruction::Call { .. } => encode::bl(at, target),
        _ if word & 0x7e00_0000 == 0x3600_0000 => with_field(5, 14),
        Instruction::ConditionalBranch { .. } | Instruction::LoadLiteral { .. } => {
            with_field(5, 19)
        }
        _ => None,
    }
}

/// The conditional branch that is taken when this one is not.
pub fn inverted(word: u32) -> Option<u32> {
    let bit = if word >> 24 == 0x54 { 0 } else { 24 };
    matches!(decode(word, 0), Instruction::ConditionalBranch { .. }).then_some(word ^ 1 << bit)
}

/// Code for the address `to` that does what `word` does at `from`, and nothing else. A call returns
/// to after `from`. `None` for a branch that does not reach, and for a call through `x30`.
/// Within 4 GB, only `adrp` and branches refer to the old place.
pub fn relocate(word: u32, from: u64, to: u64) -> Option<Vec<u32>> {
    use Instruction::*;
    let link = || address_into(LINK_REGISTER, from.wrapping_add(SIZE), to);
    let near = |target| retarget(word, to, target).map(|word| vec![word]);
    match decode(word, from) {
        Branch { target } => near(target),
        ConditionalBranch { target } => near(target).or_else(|| {
            let skip = retarget(inverted(word)?, to, to + 2 * SIZE)?;
            Some(vec![skip, encode::b(to + SIZE, target)?])
        }),
        Call { target } => {
            let mut code = link();
            code.push(encode::b(to + SIZE * code.len() as u64, target)?);
            Some(code)
        }
        IndirectCall { register, is_authenticated } => {
            let modifier = is_authenticated.then_some((word & 31) as u8);
            (register != LINK_REGISTER && modifier != Some(LINK_REGISTER)).then_some(())?;
            // Unlike `br`, `ret` may go wherever `blr` may under branch target identification.
            let branch = if is_authenticated { word & !(1 << 21) } else { encode::ret(register) };
            Some([link(), vec![branch]].concat())
        }
        Address { register: 31, .. } => Some(vec![encode::NOP]),
        Address { register, value } => Some(address_into(register, value, to)),
        LoadLiteral { register, address, kind } => Some(far_load(register, address, kind, to)),
        _ => Some(vec![word]),
    }
}

/// Code for the address `at` that puts `value` in a register other than 31.
pub fn address_into(register: u8, value: u64, at: u64) -> Vec<u32> {
    let within_page = (value & 0xfff) as u32;
    match encode::adrp(register, at, value) {
        Some(adrp) if within_page == 0 => vec![adrp],
        Some(adrp) => vec![adrp, encode::add(register, register, within_page)],
        None => encode::mov_immediate(register, value),
    }
}

fn far_load(register: u8, address: u64, kind: Literal, at: u64) -> Vec<u32> {
    let opcode: u32 = match kind {
        Literal::W => 0xb940_0000,
        Literal::X => 0xf940_0000,
        Literal::SignedW => 0xb980_0000,
        Literal::S => 0xbd40_0000,
        Literal::D => 0xfd40_0000,
        Literal::Q => 0x3dc0_0000,
        Literal::Prefetch => return vec![encode::NOP],
    };
    let load = |base: u8| opcode | u32::from(base) << 5 | u32::from(register);
    match kind {
        Literal::S | Literal::D | Literal::Q => {
            let (sp, room) = (STACK_POINTER, RED_ZONE + 16);
            let mut code = vec![encode::sub(sp, sp, room), encode::str(0, sp, 0)];
            code.extend(address_into(0, address, at + 2 * SIZE));
            code.extend([load(0), encode::ldr(0, sp, 0), encode::add(sp, sp, room)]);
            code
        }
        _ if register == 31 => vec![encode::NOP],
        _ => [address_into(register, address, at), vec![load(register)]].concat(),
    }
}
