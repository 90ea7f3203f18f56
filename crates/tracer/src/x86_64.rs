//! What tracing needs to know of x86-64.

use std::io;

use anyhow::Result;
use arcprof_isa::x86_64::ptrace::calling;
use arcprof_isa::x86_64::syscall::Syscall;
use arcprof_linux::ptrace::{Event, Tracee, will_restart};

pub const STUB_WORDS: usize = 18;

/// What a thread must get back after a system call of ours.
pub struct Saved(libc::user_regs_struct);

impl Saved {
    pub fn take(tracee: Tracee) -> io::Result<Self> {
        tracee.registers().map(Self)
    }

    /// `advance` runs the thread to the call's next stop.
    pub fn call(
        &self,
        tracee: Tracee,
        instruction: u64,
        number: i64,
        arguments: &[u64],
        advance: impl Fn() -> Result<()>,
    ) -> Result<u64> {
        tracee.set_registers(calling(self.0, instruction, number, arguments))?;
        advance()?;
        advance()?;
        Ok(tracee.registers()?.rax)
    }

    pub fn restore(&self, tracee: Tracee) -> io::Result<()> {
        tracee.set_registers(self.0)
    }

    /// Makes the system call, and then puts back the signal mask and the registers. We do that before
    /// it gets so far, unless we are killed.
    pub fn restoring_stub(&self, _address: u64, mask: u64) -> [u64; STUB_WORDS] {
        const RESTART_BLOCK: i64 = -516;
        let saved = self.0;
        let libc::user_regs_struct {
            mut rip, mut rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, ..
        } = saved;
        if saved.orig_rax as i64 >= 0 && will_restart(rax as i64) {
            rip -= 2;
            rax = if rax as i64 == RESTART_BLOCK {
                libc::SYS_restart_syscall as u64
            } else {
                saved.orig_rax
            };
        }
        // syscall; rt_sigprocmask(SIG_SETMASK, the last word, NULL, 8)
        let mut code =
            vec![0x0f, 0x05, 0xb8, 14, 0, 0, 0, 0xbf, 2, 0, 0, 0, 0x48, 0x8d, 0x35, 117, 0, 0, 0];
        code.extend([0xba, 0, 0, 0, 0, 0x41, 0xba, 8, 0, 0, 0, 0x0f, 0x05]);
        for (number, value) in [
            (0, rax),
            (1, rcx),
            (2, rdx),
            (6, rsi),
            (7, rdi),
            (8, r8),
            (9, r9),
            (10, r10),
            (11, r11),
        ] {
            // mov register, value
            code.extend(
                [0x48 | number >> 3, 0xb8 | number & 7].into_iter().chain(value.to_le_bytes()),
            );
        }
        // jmp [the next word]
        code.extend(
            [0xff, 0x25, 0, 0, 0, 0].into_iter().chain(rip.to_le_bytes()).chain(mask.to_le_bytes()),
        );
        std::array::from_fn(|index| u64::from_le_bytes(code.as_chunks().0[index]))
    }
}

/// The registers tell the kernel all that it needs to restart a call, or to end it for a handler.
pub fn reenter_syscall(_: Tracee) -> io::Result<()> {
    Ok(())
}

/// Tells which call a stop has interrupted, which the registers show at every stop.
#[derive(Default)]
pub struct SyscallFinder(());

impl SyscallFinder {
    pub fn find(&self, tracee: Tracee, _: Event) -> Option<Syscall> {
        tracee.syscall()
    }

    pub fn note(&mut self, _: Tracee, _: Event) {}

    pub fn is_watching(&self) -> bool {
        false
    }
}
