//! The requests that depend on the processor, for aarch64.

use std::ffi::{c_int, c_uint};
use std::io;

use arcprof_isa::aarch64::instruction::{Instruction, SIZE, decode};
use arcprof_isa::aarch64::ptrace::STOP_REGISTER;
use arcprof_isa::aarch64::syscall::Syscall;
use libc::user_regs_struct as Registers;
use nix::errno::Errno;

use super::tracee::Tracee;

const NT_ARM_TLS: c_int = 0x401;
const NT_ARM_SYSTEM_CALL: c_int = 0x404;
const NO_SYSCALL: i64 = -1;

pub type FloatRegisters = libc::user_fpsimd_struct;

impl Tracee {
    /// Reads or writes a set of registers, which must be plain data of just that size.
    fn transfer_set<T: ?Sized>(self, request: c_uint, kind: c_int, set: &mut T) -> io::Result<()> {
        let size = size_of_val(set);
        let mut vector = libc::iovec { iov_base: std::ptr::from_mut(set).cast(), iov_len: size };
        // SAFETY: the kernel touches no more than the vector says, and both outlive the call.
        Errno::result(unsafe {
            libc::ptrace(request as _, self.0, kind as usize, &raw mut vector)
        })?;
        if vector.iov_len == size {
            Ok(())
        } else {
            Err(io::Error::other("it is a 32-bit program"))
        }
    }

    /// At a stop for a system call, `STOP_REGISTER` is not the program's.
    pub fn registers(self) -> io::Result<Registers> {
        let mut registers = Registers { regs: [0; 31], sp: 0, pc: 0, pstate: 0 };
        self.transfer_set(libc::PTRACE_GETREGSET as _, libc::NT_PRSTATUS, &mut registers)?;
        Ok(registers)
    }

    pub fn float_registers(self) -> io::Result<FloatRegisters> {
        let mut registers = FloatRegisters { vregs: [0; 32], fpsr: 0, fpcr: 0 };
        self.transfer_set(libc::PTRACE_GETREGSET as _, libc::NT_PRFPREG, &mut registers)?;
        Ok(registers)
    }

    /// Takes what `register_set` has given.
    pub fn set_register_set(self, kind: u64, words: &[u64]) -> io::Result<()> {
        self.transfer_set(libc::PTRACE_SETREGSET as _, kind as c_int, &mut *words.to_vec())
    }

    pub fn thread_pointer(self) -> io::Result<u64> {
        let mut pointer = 0;
        self.transfer_set(libc::PTRACE_GETREGSET as _, NT_ARM_TLS, &mut pointer)?;
        Ok(pointer)
    }

    /// `None` outside a call, after `rt_sigreturn`, and once the kernel looks for signals.
    pub fn syscall_number(self) -> Option<i64> {
        let mut number: c_int = 0;
        self.transfer_set(libc::PTRACE_GETREGSET as _, NT_ARM_SYSTEM_CALL, &mut number).ok()?;
        (number >= 0).then_some(number.into())
    }

    /// On the way in, this chooses the call that is made. Elsewhere it may destroy the kernel's copy
    /// of the first argument.
    pub fn set_syscall_number(self, number: i64) -> io::Result<()> {
        self.transfer_set(libc::PTRACE_SETREGSET as _, NT_ARM_SYSTEM_CALL, &mut (number as c_int))
    }

    pub fn has_syscall_at(self, address: u64) -> bool {
        let half = |[word]: [u64; 1]| (word >> (8 * (address & 4))) as u32;
        let word = self.read_words(address & !7).map(half);
        word.is_ok_and(|word| decode(word, address) == Instruction::Syscall)
    }

    /// The call that it is in, as far as `syscall_number` tells of one.
    pub fn syscall(self) -> Option<Syscall> {
        self.syscall_number()?;
        let registers = self.registers().ok()?;
        Some(match self.syscall_info().ok()?.is_entry() {
            true => Syscall::entering(registers),
            false => Syscall::returning(registers, self.first_argument()?),
        })
    }

    /// At a stop for a signal or an interrupt, where the kernel has forgotten the call: the one that
    /// the instruction before `pc` has made. It is wrong if a handler has just returned there.
    pub fn forgotten_syscall(self) -> Option<Syscall> {
        let registers = self.registers().ok()?;
        self.has_syscall_at(registers.pc.wrapping_sub(SIZE)).then_some(())?;
        Some(Syscall::returning(registers, self.first_argument()?))
    }

    /// Of its latest call. The result has overwritten it, and the kernel shows its own copy only at
    /// a stop before a call, which it tells by the stop's code. So that is changed for a moment.
    fn first_argument(self) -> Option<u64> {
        let own = self.signal_info().ok()?;
        let mut as_seccomp = own;
        as_seccomp.si_code = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
        self.set_signal_info(&as_seccomp).ok()?;
        let info = self.syscall_info();
        self.set_signal_info(&own).ok()?;
        info.ok()?.first_argument()
    }

    /// On the way in: gives the call these arguments.
    pub fn change_syscall(self, call: Syscall) -> io::Result<()> {
        self.set_registers(call.entry_registers())
    }

    /// On the way in: has the kernel skip the call.
    pub fn skip_syscall(self, call: Syscall, result: i64) -> io::Result<()> {
        self.finish_syscall(call.with_result(result))
    }

    /// On the way back from a call: has it make this one.
    pub fn repeat_syscall(self, call: Syscall) -> io::Result<()> {
        self.leave_syscall_with(call.rewound())
    }

    /// Puts it on the way back from this call.
    pub fn finish_syscall(self, call: Syscall) -> io::Result<()> {
        self.leave_syscall_with(call.registers())
    }

    /// Sets all but `STOP_REGISTER`, and keeps the kernel from taking `x0` for a call's result.
    pub fn leave_syscall_with(self, mut registers: Registers) -> io::Result<()> {
        registers.regs[STOP_REGISTER] = self.registers()?.regs[STOP_REGISTER];
        self.set_registers(registers)?;
        self.set_syscall_number(NO_SYSCALL)
    }
}
