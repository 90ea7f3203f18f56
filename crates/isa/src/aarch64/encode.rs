//! Encoding instructions. Registers are the 64-bit ones, by number; 31 is `sp` or `xzr`. What
//! is relative to its own place is `None` if its target is out of reach.

pub const NOP: u32 = 0xd503_201f;
pub const SVC: u32 = 0xd400_0001;
pub const RET: u32 = 0xd65f_03c0;

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// `value` in a field of so many bits.
fn signed(value: i64, width: u32) -> Option<u32> {
    matches!(value >> (width - 1), 0 | -1).then_some(value as u32 & ((1 << width) - 1))
}

/// The number of instructions from one address to another, in a field of so many bits.
pub(super) fn distance(from: u64, to: u64, width: u32) -> Option<u32> {
    let bytes = to.wrapping_sub(from) as i64;
    signed(bytes >> 2, width).filter(|_| bytes & 3 == 0)
}

fn registers(first: u8, base: u8) -> u32 {
    u32::from(base) << 5 | u32::from(first)
}

pub fn brk(immediate: u16) -> u32 {
    0xd420_0000 | u32::from(immediate) << 5
}

pub fn b(from: u64, to: u64) -> Option<u32> {
    Some(0x1400_0000 | distance(from, to, 26)?)
}

pub fn bl(from: u64, to: u64) -> Option<u32> {
    Some(0x9400_0000 | distance(from, to, 26)?)
}

pub fn br(register: u8) -> u32 {
    0xd61f_0000 | registers(0, register)
}

pub fn blr(register: u8) -> u32 {
    0xd63f_0000 | registers(0, register)
}

pub fn ret(register: u8) -> u32 {
    0xd65f_0000 | registers(0, register)
}

pub fn adr(register: u8, from: u64, to: u64) -> Option<u32> {
    let offset = signed(to.wrapping_sub(from) as i64, 21)?;
    Some(0x1000_0000 | (offset & 3) << 29 | offset >> 2 << 5 | u32::from(register))
}

/// Gives the start of the page of `to`.
pub fn adrp(register: u8, from: u64, to: u64) -> Option<u32> {
    Some(1 << 31 | adr(register, (from as i64 >> 12) as u64, (to as i64 >> 12) as u64)?)
}

pub fn ldr_literal(register: u8, from: u64, to: u64) -> Option<u32> {
    Some(0x5800_0000 | distance(from, to, 19)? << 5 | u32::from(register))
}

/// `shift` is 0, 16, 32 or 48.
pub fn movz(register: u8, immediate: u16, shift: u32) -> u32 {
    0xd280_0000 | (shift / 16) << 21 | u32::from(immediate) << 5 | u32::from(register)
}

pub fn movk(register: u8, immediate: u16, shift: u32) -> u32 {
    movz(register, immediate, shift) | 1 << 29
}

pub fn mov_immediate(register: u8, value: u64) -> Vec<u32> {
    let parts = [16, 32, 48].map(|shift| ((value >> shift) as u16, shift));
    let upper = parts.into_iter().filter(|&(part, _)| part != 0);
    let upper = upper.map(|(part, shift)| movk(register, part, shift));
    [movz(register, value as u16, 0)].into_iter().chain(upper).collect()
}

/// Neither may be `sp`.
pub fn mov(to: u8, from: u8) -> u32 {
    0xaa00_03e0 | u32::from(from) << 16 | u32::from(to)
}

pub fn add(to: u8, from: u8, immediate: u32) -> u32 {
    assert!(immediate < 1 << 12);
    0x9100_0000 | immediate << 10 | registers(to, from)
}

pub fn sub(to: u8, from: u8, immediate: u32) -> u32 {
    add(to, from, immediate) | 1 << 30
}

pub fn str(register: u8, base: u8, offset: u32) -> u32 {
    assert!(offset.is_multiple_of(8) && offset < 8 << 12);
    0xf900_0000 | (offset / 8) << 10 | registers(register, base)
}

pub fn ldr(register: u8, base: u8, offset: u32) -> u32 {
    str(register, base, offset) | 1 << 22
}

/// `stp first, second, [sp, #-16]!`
pub fn push_pair(first: u8, second: u8) -> u32 {
    0xa9bf_03e0 | u32::from(second) << 10 | u32::from(first)
}

/// `ldp first, second, [sp], #16`
pub fn pop_pair(first: u8, second: u8) -> u32 {
    0xa8c1_03e0 | u32::from(second) << 10 | u32::from(first)
}
