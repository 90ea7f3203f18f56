//! On aarch64 system calls are left to the kernel. By the time of a stop, a call's result has
//! overwritten its first argument, so it cannot be repeated. No traps are set there.

use std::ffi::c_int;
use std::io;

use arcprof_linux::ptrace::{Event, Follow, Pace, Tracee};
use libc::user_regs_struct as Registers;

use crate::space::AddressSpace;
use crate::wait_clock::WaitClock;

#[derive(Default)]
pub struct SyscallRestart(());

impl SyscallRestart {
    pub fn hides(&mut self, _: Tracee, _: Event, _: &WaitClock, _: Follow, _: bool) -> bool {
        false
    }

    pub fn is_under_way(&self) -> bool {
        false
    }

    pub fn has_changed_call(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub struct TrapAction(());

impl TrapAction {
    pub fn after_exec(_: Tracee) -> Self {
        Self(())
    }

    pub fn inherit(&self, _is_shared: bool) -> Self {
        Self(())
    }

    pub fn is_watching(&self) -> bool {
        false
    }

    pub fn at_syscall(&self, _: Tracee) {}

    pub fn restore(&mut self, _: Tracee, _: Follow) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct LeakCheck(());

impl LeakCheck {
    pub fn examine(&mut self, _: &[Tracee]) {}

    pub fn adopt(&mut self, _: Tracee) {}

    pub fn forget(&mut self, _: Tracee) {}

    pub fn at_syscall(&mut self, _: Tracee) {}

    pub fn is_watching(&self, _: Tracee) -> bool {
        false
    }

    pub fn is_under_way(&self) -> bool {
        false
    }

    pub fn resume(&mut self, tracee: Tracee, pace: Pace, signal: c_int) -> io::Result<()> {
        tracee.resume(pace, signal)
    }
}

pub fn hit_breakpoint(_: Tracee, _: &AddressSpace) -> io::Result<Option<Registers>> {
    Ok(None)
}

pub fn step_over(
    _: &mut dyn FnMut(c_int) -> io::Result<Event>,
    _: Tracee,
    _: &AddressSpace,
    _: &mut Registers,
) -> io::Result<c_int> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn can_join_unnoticed(_pid: u32) -> bool {
    false
}

pub fn ignore_signal(_: Tracee, _: c_int, _: Follow) -> anyhow::Result<()> {
    anyhow::bail!("no call can be injected on aarch64")
}

pub fn repeat_exec(_: Tracee, _: Follow) -> anyhow::Result<()> {
    anyhow::bail!("no call can be injected on aarch64")
}
