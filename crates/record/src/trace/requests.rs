//! The ptrace requests. Each may fail because its thread was just killed, which `wait4` then tells.

use std::ffi::{c_int, c_void};

use arcprof_symbols::unwind::Registers;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::perf::registers;

const OPTIONS: c_int = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_TRACESYSGOOD;

/// For the requests that take a number. nix has no type for real-time signals.
fn request(request: impl Into<i64>, tid: u32, number: c_int) -> nix::Result<()> {
    let no_address = std::ptr::null::<c_void>();
    // SAFETY: these requests read and write none of our memory.
    let result = unsafe {
        libc::syscall(libc::SYS_ptrace, request.into(), tid, no_address, i64::from(number))
    };
    Errno::result(result).map(drop)
}

pub fn seize(tid: u32) -> nix::Result<()> {
    request(libc::PTRACE_SEIZE, tid, OPTIONS)
}

pub fn interrupt(tid: u32) -> bool {
    request(libc::PTRACE_INTERRUPT, tid, 0).is_ok()
}

/// Delivers `signal`, unless it is 0.
pub fn resume(tid: u32, signal: c_int, until_syscall: bool) {
    _ = request(if until_syscall { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, tid, signal);
}

/// Leaves a thread that job control has stopped as it is, until it is continued.
pub fn listen(tid: u32) {
    _ = request(libc::PTRACE_LISTEN, tid, 0);
}

/// Whether the thread must not outlive us.
#[cfg(target_arch = "x86_64")]
pub fn tie_to_us(tid: u32, is_tied: bool) {
    _ = request(
        libc::PTRACE_SETOPTIONS,
        tid,
        OPTIONS | if is_tied { libc::PTRACE_O_EXITKILL } else { 0 },
    );
}

/// The id that the thread had before the `exec` at which it has stopped.
pub fn former_tid(tid: u32) -> Option<u32> {
    ptrace::getevent(Pid::from_raw(tid as i32)).ok().map(|former| former as u32)
}

#[cfg(target_arch = "x86_64")]
pub fn registers(tid: u32) -> Option<Registers> {
    let r = ptrace::getregs(Pid::from_raw(tid as i32)).ok()?;
    let layout =
        if r.cs == super::syscalls::CODE_SEGMENT_64 { &registers::X86_64 } else { &registers::X86 };
    let in_perf_order = [
        r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip, r.r8, r.r9, r.r10, r.r11,
        r.r12, r.r13, r.r14, r.r15,
    ];
    Some(layout.registers(layout.mask, in_perf_order))
}

#[cfg(target_arch = "aarch64")]
pub fn registers(tid: u32) -> Option<Registers> {
    let r = ptrace::getregs(Pid::from_raw(tid as i32)).ok()?;
    let layout = &registers::AARCH64;
    Some(layout.registers(layout.mask, r.regs.into_iter().chain([r.sp, r.pc])))
}
