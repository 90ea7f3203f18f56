//! A thread that waits in `before_syscall`.

use crate::routines::HOOK_FRAME;

/// What a waiting thread has at its request's `frame`: what `save` has stored, and then the start of
/// the trampoline's own frame.
pub type RequestFrame = [u64; 22];

/// Takes a waiting thread back to the state in which it entered its trampoline, but for `pc`, which
/// is then in that. The kernel does not restart the wait of a thread whose `pc` has been changed.
pub fn leave_request(registers: &mut libc::user_regs_struct, address: u64, frame: RequestFrame) {
    const FLAGS: u64 = 0xf000_0000;
    let [_, x8, rest @ .., x17, flags, pc, x16, x30] = frame;
    let (first, later) = rest.split_at(8);
    registers.regs[..8].copy_from_slice(first);
    registers.regs[9..16].copy_from_slice(later);
    for (number, value) in [(8, x8), (16, x16), (17, x17), (30, x30)] {
        registers.regs[number] = value;
    }
    registers.pstate = registers.pstate & !FLAGS | flags & FLAGS;
    registers.sp = address + size_of_val(&frame) as u64 - 16 + u64::from(HOOK_FRAME);
    registers.pc = pc;
}
