//! Which `svc` instructions may start a thread, a process or a program, or map a library.

use std::ops::Range;

use arcprof_isa::aarch64::encode::SVC;
use arcprof_isa::aarch64::instruction::{Instruction, SIZE, SYSCALL, instructions};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use arcprof_symbols::unwind::UnwindTable;

use super::code::{instruction_at, registers_of, straight_before};
use super::survey::Survey;
use super::windows::Windows;
use crate::flow::Interest;
use crate::pieces::{Piece, piece_at};

/// The register that holds the number of the call.
const NUMBER: u8 = 8;

pub fn interest(
    address: u64,
    (windows, survey): (&mut Windows, &Survey),
    is_watched: &dyn Fn(u64) -> bool,
) -> Interest {
    let binary = windows.binary;
    let mut block =
        straight_before(binary, address).take_while(|it| !survey.is_target(it.0 + SIZE));
    let setter = block.find(|it| it.2.target().is_none() && may_set_number(it.1));
    if let Some((_, setter, _)) = setter {
        // musl's threads unmap their own stacks, and then have none for a hook.
        let has_no_stack = || {
            let word_before =
                |back| Some(instruction_at(binary, address.checked_sub(back * SIZE)?)?.1);
            word_before(2) == Some(SVC)
                && word_before(3).and_then(constant) == Some(libc::SYS_munmap as u64)
        };
        return match constant(setter) {
            Some(number) if is_watched(number) && !has_no_stack() => Interest::Known(number),
            Some(_) => Interest::None,
            None => Interest::Wrapper,
        };
    }
    let Some(piece) = piece_at(windows.pieces, address) else { return Interest::None };
    let code = instructions(binary, &piece.addresses).filter(|it| it.2 == Instruction::Other);
    let numbers = windows.constants.of(piece, code.filter_map(|it| constant(it.1)));
    match numbers.iter().any(|&number| is_watched(number)) {
        true => Interest::Possible,
        false if numbers.is_empty() => Interest::Wrapper,
        false => Interest::None,
    }
}

/// Also true of a store of it, which costs only a needless hook.
fn may_set_number(word: u32) -> bool {
    let loads_pair = word & 0x3e40_0000 == 0x2840_0000;
    registers_of(word)[0] == NUMBER || (loads_pair && (word >> 10 & 31) as u8 == NUMBER)
}

/// That of `movz x8, #number` or `movz w8, #number`.
fn constant(word: u32) -> Option<u64> {
    (word & 0x7fe0_001f == 0x5280_0000 | u32::from(NUMBER)).then(|| (word >> 5 & 0xffff).into())
}

/// Whether the file may make system calls itself. It is far cheaper than a survey, and most
/// libraries do not.
pub fn may_need_hooks(binary: &Binary, _: &UnwindTable) -> bool {
    has_syscall(binary, &(binary.text().start.0..binary.text().end.0))
}

/// Leaves of a module that is only watched the pieces that matter. A patch covers one instruction,
/// so the others need not be read.
pub fn keep_watched(binary: &Binary, pieces: &mut Vec<Piece>) {
    pieces.retain(|piece| has_syscall(binary, &piece.addresses));
}

fn has_syscall(binary: &Binary, code: &Range<u64>) -> bool {
    binary.bytes_at(ModuleAddress(code.start), code.end - code.start).is_none_or(|bytes| {
        let mut offsets = memchr::memmem::find_iter(bytes, &SYSCALL);
        offsets.any(|offset| (code.start + offset as u64).is_multiple_of(SIZE))
    })
}
