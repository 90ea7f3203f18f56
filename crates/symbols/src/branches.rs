//! The targets of direct calls and jumps, read from machine code.
//!
//! The bytes are not known to start an instruction, so a target counts only if it is a function's entry.

use arcprof_profile::ModuleAddress;
use object::Architecture;

use crate::Binary;

/// Where the direct call that returns to `after` goes.
pub fn call_target(binary: &Binary, after: ModuleAddress) -> Option<ModuleAddress> {
    let before = |length| binary.bytes_at(ModuleAddress(after.0.checked_sub(length)?), length);
    let distance = match binary.architecture() {
        Architecture::X86_64 | Architecture::I386 => rel32(before(5)?.strip_prefix(&[0xe8])?)?,
        Architecture::Aarch64 => aarch64_branch(before(4)?, 0b10_0101)? - 4,
        _ => return None,
    };
    Some(ModuleAddress(after.0.wrapping_add_signed(distance)))
}

/// Whether the bytes before `after` can be a call of any kind.
pub fn may_follow_call(binary: &Binary, after: ModuleAddress) -> bool {
    let before = |length| binary.bytes_at(ModuleAddress(after.0.checked_sub(length)?), length);
    match binary.architecture() {
        Architecture::X86_64 | Architecture::I386 => (2..=7).filter_map(before).any(|code| {
            matches!(code, [0xe8, _, _, _, _]) || (code[0] == 0xff && code[1] >> 3 & 7 == 2)
        }),
        // `bl`, or `blr` with or without a signature.
        Architecture::Aarch64 => {
            matches!(before(4), Some([.., 0x94..=0x97] | [_, _, 0x3f, 0xd6 | 0xd7]))
        }
        _ => true,
    }
}

/// Everything in `size` bytes of code that reads as a direct jump, as (address, target).
pub fn jumps(
    binary: &Binary,
    start: ModuleAddress,
    size: u64,
) -> impl Iterator<Item = (ModuleAddress, ModuleAddress)> {
    let code = binary.bytes_at(start, size).unwrap_or_default();
    let architecture = binary.architecture();
    (0..code.len()).filter_map(move |offset| {
        let distance = match (architecture, &code[offset..]) {
            (Architecture::X86_64 | Architecture::I386, code) => match code {
                [0xe9, rest @ ..] => 5 + rel32(rest)?,
                [0x0f, 0x80..=0x8f, rest @ ..] => 6 + rel32(rest)?,
                [0xeb | 0x70..=0x7f, distance, ..] => 2 + i64::from(*distance as i8),
                _ => return None,
            },
            (Architecture::Aarch64, code) if offset % 4 == 0 => aarch64_branch(code, 0b00_0101)?,
            _ => return None,
        };
        let address = start.0.wrapping_add(offset as u64);
        Some((ModuleAddress(address), ModuleAddress(address.wrapping_add_signed(distance))))
    })
}

fn rel32(code: &[u8]) -> Option<i64> {
    Some(i32::from_le_bytes(*code.first_chunk()?).into())
}

fn aarch64_branch(code: &[u8], opcode: u32) -> Option<i64> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    (word >> 26 == opcode).then_some(i64::from((word << 6) as i32 >> 6) * 4)
}
