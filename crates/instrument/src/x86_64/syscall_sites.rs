//! Which `syscall` instructions may start a thread, a process or a program, or map a library.

use arcprof_isa::x86_64::instruction::instructions;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use arcprof_symbols::unwind::UnwindTable;
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::survey::Survey;
use super::windows::Windows;
use crate::flow::Interest;
use crate::pieces::{Piece, piece_at};

pub fn interest(
    address: u64,
    (windows, survey): (&mut Windows, &Survey),
    is_watched: &dyn Fn(u64) -> bool,
) -> Interest {
    if let Some(number) = known_number(address, windows, survey) {
        let is_wanted = is_watched(number) && !has_no_stack(number, address, windows);
        return if is_wanted { Interest::Known(number) } else { Interest::None };
    }
    let Some(piece) = piece_at(windows.pieces, address.wrapping_sub(1)) else {
        return Interest::Wrapper;
    };
    if windows.code.before(address).all(|it| it.flow_control() == FlowControl::Next) {
        return Interest::Wrapper;
    }
    let loaded = instructions(windows.binary, &piece.addresses).filter_map(|it| constant(&it));
    match windows.constants.of(piece, loaded).iter().any(|&number| is_watched(number)) {
        true => Interest::Possible,
        false => Interest::None,
    }
}

/// The number of the system call, if a constant is loaded for it on every way there.
pub fn known_number(address: u64, windows: &mut Windows, survey: &Survey) -> Option<u64> {
    let mut factory = InstructionInfoFactory::new();
    let mut block = windows.code.before(address).take_while(|it| !survey.is_target(it.next_ip()));
    let setter = block.find(|instruction| {
        let mut used = factory.info(instruction).used_registers().iter();
        instruction.flow_control() == FlowControl::Call
            || used.any(|it| {
                it.register().full_register() == Register::RAX && it.access() != OpAccess::Read
            })
    })?;
    constant(&setter).filter(|_| matches!(setter.op0_register(), Register::EAX | Register::RAX))
}

/// musl's threads unmap their own stacks, and then have none for a hook.
fn has_no_stack(number: u64, address: u64, windows: &mut Windows) -> bool {
    if number != libc::SYS_exit as u64 {
        return false;
    }
    let before = Vec::from_iter(windows.code.before(address).take(4));
    before.iter().any(|it| constant(it) == Some(libc::SYS_munmap as u64))
        && before.iter().take(3).any(|it| it.mnemonic() == Mnemonic::Syscall)
}

/// The number that the instruction puts into a register.
fn constant(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::Register).then_some(())?;
    match instruction.mnemonic() {
        Mnemonic::Mov => instruction.try_immediate(1).ok(),
        Mnemonic::Xor if instruction.op0_register() == instruction.op1_register() => Some(0),
        _ => None,
    }
}

/// Whether the file may make system calls itself or set the GS base. It is far cheaper than a
/// survey, and most libraries do neither.
pub fn may_need_hooks(binary: &Binary, unwind: &UnwindTable) -> bool {
    let text = binary.text();
    let Some(bytes) = binary.bytes_at(text.start, text.end.0 - text.start.0) else { return true };
    let code = binary.section(".text").map(|(start, code)| start..start + code.len() as u64);
    let syscalls = memchr::memmem::find_iter(bytes, b"\x0f\x05");
    let is_wrgsbase = |&at: &usize| matches!(bytes.get(at + 2), Some(0xd8..=0xdf));
    let hits = syscalls.chain(memchr::memmem::find_iter(bytes, b"\x0f\xae").filter(is_wrgsbase));
    let mut read = 0..0;
    hits.map(|offset| text.start.0 + offset as u64).any(|address| {
        if read.contains(&address) || code.as_ref().is_some_and(|it| !it.contains(&address)) {
            return false;
        }
        let Some(function) = unwind.function_extent(ModuleAddress(address)) else { return true };
        read = function.start.0..function.end.0;
        instructions(binary, &read)
            .any(|it| matches!(it.mnemonic(), Mnemonic::Syscall | Mnemonic::Wrgsbase))
    })
}

/// A jump from any piece may lead into the bytes before a system call, so all must be read.
pub fn keep_watched(_: &Binary, _: &mut Vec<Piece>) {}
