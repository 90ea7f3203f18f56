//! A thread that waits in `before_syscall`.

/// What a waiting thread has at its request's `frame`, unless it has mapped code.
pub type RequestFrame = [u64; 13];

/// Takes a waiting thread back to the state in which it entered `before_syscall`, but for `rip`, which
/// is then in the trampoline.
pub fn leave_request(registers: &mut libc::user_regs_struct, address: u64, frame: RequestFrame) {
    const RED_ZONE: u64 = 128;
    let libc::user_regs_struct { rax, rdi, rsi, rdx, r10, r8, r9, rbp, rbx, eflags, rip, .. } =
        registers;
    [_, *rax, *rdi, *rsi, *rdx, *r10, *r8, *r9, *rbp, *rbx, _, *eflags, *rip] = frame;
    registers.rsp = address + size_of_val(&frame) as u64 + RED_ZONE;
    // Its wait is not to be restarted.
    registers.orig_rax = u64::MAX;
}
