//! What a thread must get back after a system call of ours.

use std::io;

use anyhow::Result;
use arcprof_isa::aarch64::encode::{self, NOP, SVC};
use arcprof_isa::aarch64::instruction::SIZE;
use arcprof_isa::aarch64::ptrace::calling;
use arcprof_isa::aarch64::syscall::{NUMBER_REGISTER, Syscall};
use arcprof_linux::ptrace::{Pace, Tracee, will_restart};
use libc::user_regs_struct as Registers;

use super::syscall_finder::may_be_cut_short;

const STUB_INSTRUCTIONS: usize = 16;
/// Those that a call of ours changes.
const CHANGED: [u8; 7] = [0, 1, 2, 3, 4, 5, 8];
/// After the code come the values of those, then the address to go on at and the signal mask.
pub const STUB_WORDS: usize = STUB_INSTRUCTIONS / 2 + CHANGED.len() + 2;

/// The calls that the kernel continues with `restart_syscall`, so that their time does not restart.
const TIMED: [i64; 3] = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex];
const RESTART_BLOCK: i64 = -516;
/// `NT_ARM_SVE` and `NT_ARM_SSVE`
const VECTOR_SETS: [u64; 2] = [0x405, 0x40b];

pub struct Saved {
    registers: Registers,
    /// The kernel's copy of it, if the thread has just made a call, which may have to be restarted.
    first_argument: Option<u64>,
    /// The scalable vector registers, if they are in use: any system call discards them.
    vectors: Option<(u64, Vec<u64>)>,
    /// The thread has stopped on the way into its own call, which ours is to replace.
    has_entered: bool,
}

impl Saved {
    pub fn take(tracee: Tracee) -> io::Result<Self> {
        let vectors = VECTOR_SETS.into_iter().find_map(|it| Some((it, live_vectors(tracee, it)?)));
        let mut registers = tracee.registers()?;
        let call = tracee.syscall().or_else(|| tracee.forgotten_syscall());
        let is_timed = TIMED.contains(&(registers.regs[NUMBER_REGISTER] as i64));
        let has_entered = is_timed && tracee.has_syscall_at(registers.pc);
        if has_entered {
            // Only by going on does the kernel show whether it continues the call.
            enter_syscall(tracee)?;
            registers.regs[NUMBER_REGISTER] = tracee.registers()?.regs[NUMBER_REGISTER];
        } else if let Some(call) = call.filter(|call| will_restart(call.result())) {
            let is_continued = call.result() == RESTART_BLOCK;
            let number = if is_continued { libc::SYS_restart_syscall } else { call.number() };
            registers = call.with_number(number).rewound();
        }
        let may_be_cut = |call: &Syscall| !has_entered && may_be_cut_short(call.result());
        let first_argument = call.filter(may_be_cut).map(|call| call.arguments()[0]);
        Ok(Self { registers, first_argument, vectors, has_entered })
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
        let make = |number, arguments: &[u64]| {
            tracee.leave_syscall_with(calling(self.registers, instruction, number, arguments))?;
            advance()?;
            advance()
        };
        if self.has_entered {
            tracee.set_registers(calling(self.registers, instruction + SIZE, number, arguments))?;
            tracee.set_syscall_number(number)?;
            advance()?;
        } else {
            make(number, arguments)?;
        }
        let result = tracee.registers()?.regs[0];
        // Only a call gives the kernel its copy back.
        self.first_argument.iter().try_for_each(|&first| make(libc::SYS_getpid, &[first]))?;
        Ok(result)
    }

    pub fn restore(&self, tracee: Tracee) -> io::Result<()> {
        self.vectors.iter().try_for_each(|(kind, words)| tracee.set_register_set(*kind, words))?;
        tracee.leave_syscall_with(self.registers)
    }

    /// Makes the system call, and then puts back the signal mask and the registers. We do that before
    /// it gets so far, unless we are killed.
    pub fn restoring_stub(&self, address: u64, mask: u64) -> [u64; STUB_WORDS] {
        const NEAR: &str = "the stub is short";
        let Registers { regs, pc, .. } = self.registers;
        let here = |code: &[u32]| address + SIZE * code.len() as u64;
        let value = |index: usize| address + SIZE * STUB_INSTRUCTIONS as u64 + 8 * index as u64;
        let mut code = vec![SVC];
        code.push(encode::adr(1, here(&code), value(CHANGED.len() + 1)).expect(NEAR));
        let (how, call) = (libc::SIG_SETMASK as u16, libc::SYS_rt_sigprocmask as u16);
        code.extend([(0, how), (2, 0), (3, 8), (8, call)].map(|(to, it)| encode::movz(to, it, 0)));
        code.push(SVC);
        for (index, register) in CHANGED.into_iter().enumerate() {
            code.push(encode::ldr_literal(register, here(&code), value(index)).expect(NEAR));
        }
        // A far jump needs a register, and x17 is the one that the linker's veneers may overwrite.
        let far = encode::ldr_literal(17, here(&code), value(CHANGED.len())).expect(NEAR);
        code.extend(encode::b(here(&code), pc).map_or([far, encode::ret(17)], |near| [near, NOP]));
        let pairs = code.chunks(2).map(|pair| u64::from(pair[0]) | u64::from(pair[1]) << 32);
        let values = CHANGED.map(|register| regs[usize::from(register)]);
        let words = Vec::from_iter(pairs.chain(values).chain([pc, mask]));
        std::array::from_fn(|index| words[index])
    }
}

/// The whole set, if it holds more than the registers that a system call keeps.
fn live_vectors(tracee: Tracee, kind: u64) -> Option<Vec<u64>> {
    // The header has the size in its first four bytes, and in its thirteenth the flag for that.
    let [sizes, lengths_and_flags] = tracee.register_set(kind, 16).ok()?[..] else { return None };
    (lengths_and_flags >> 32 & 1 == 1).then_some(())?;
    tracee.register_set(kind, u64::from(sizes as u32).next_multiple_of(16)).ok()
}

/// Runs a thread that is at a system call into it, ahead of any signal.
fn enter_syscall(tracee: Tracee) -> io::Result<()> {
    let mask = tracee.blocked_signals()?;
    tracee.block_signals(u64::MAX)?;
    tracee.advance(Pace::ToSyscall)?;
    tracee.block_signals(mask)
}

/// After a call of ours, the kernel no longer knows that the thread was inside its own. A handler
/// would run before that call instead of ending it, so the thread is put back inside first.
pub fn reenter_syscall(tracee: Tracee) -> io::Result<()> {
    // Of the threads that are held, only those that have made a call of ours are at a call's end.
    if !tracee.syscall_info()?.is_exit() {
        return Ok(());
    }
    let status = tracee.status()?;
    let pending = (status.signals("SigPnd") | status.signals("ShdPnd")) & !status.signals("SigBlk");
    let is_due = pending & status.signals("SigCgt") != 0;
    if is_due && tracee.has_syscall_at(tracee.registers()?.pc) {
        enter_syscall(tracee)?;
    }
    Ok(())
}
