//! The requests that depend on the processor, for x86-64.

use std::io;

use arcprof_isa::x86_64::syscall::Syscall;
use nix::sys::ptrace;

use super::tracee::Tracee;

pub type FloatRegisters = libc::user_fpregs_struct;

impl Tracee {
    pub fn registers(self) -> io::Result<libc::user_regs_struct> {
        Ok(ptrace::getregs(self.id())?)
    }

    pub fn float_registers(self) -> io::Result<FloatRegisters> {
        Ok(ptrace::getregset::<ptrace::regset::NT_PRFPREG>(self.id())?)
    }

    pub fn thread_pointer(self) -> io::Result<u64> {
        Ok(self.registers()?.fs_base)
    }

    /// The 64-bit call that it is in, or on its way back from.
    pub fn syscall(self) -> Option<Syscall> {
        Syscall::of(self.registers().ok()?)
    }

    /// On the way in: gives the call these arguments.
    pub fn change_syscall(self, call: Syscall) -> io::Result<()> {
        self.set_registers(call.registers())
    }

    /// On the way in: has the kernel skip the call.
    pub fn skip_syscall(self, call: Syscall, result: i64) -> io::Result<()> {
        self.set_registers(call.skipped(result))
    }

    /// On the way back from a call: has it make this one.
    pub fn repeat_syscall(self, call: Syscall) -> io::Result<()> {
        self.set_registers(call.rewound())
    }

    /// Puts it on the way back from this call.
    pub fn finish_syscall(self, call: Syscall) -> io::Result<()> {
        self.set_registers(call.registers())
    }
}
