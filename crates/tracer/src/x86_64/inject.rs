//! Makes a stopped thread run system calls and instructions for us.

use std::ffi::c_long;
use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arcprof_linux::procfs::{Memory, Region, Status};
use arcprof_linux::ptrace::{Event, FAULTS, Follow, Pace, Tracee, signal_bit};

/// Runs `work` with other signals held back.
pub fn undisturbed<T>(tracee: Tracee, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mask = tracee.blocked_signals()?;
    tracee.block_signals(!FAULTS.map(signal_bit).iter().sum::<u64>())?;
    let result = work();
    tracee.block_signals(mask)?;
    result
}

/// Borrows a `syscall` instruction from the vDSO, so that no code needs to be changed for it.
#[derive(Clone, Copy)]
pub struct Injector {
    instruction: u64,
    pub empty_string: u64,
    follow: Follow,
    /// A thread with more seccomp filters than this might be killed for a call of ours. Root can
    /// suspend them; for anyone else the call is an error, unless it `is_essential`.
    pub harmless_filters: u64,
    pub is_essential: bool,
}

impl Injector {
    /// `follow` is as the tracer has it.
    pub fn new(tracee: Tracee, follow: Follow) -> Result<Self> {
        const MISSING: &str = "the process has no vDSO";
        let Range { start, end } = Region::vdso(tracee.0).context(MISSING)?;
        let mut bytes = vec![0; (end - start) as usize];
        let bytes = Memory::for_reading(tracee.0)?.read(start, &mut bytes);
        let find = |wanted: &[u8]| {
            let offset = bytes.windows(wanted.len()).position(|found| found == wanted);
            offset.map(|offset| start + offset as u64).context(MISSING)
        };
        let harmless_filters =
            Status::of(std::process::id()).map_or(0, |own| own.seccomp_filters());
        Ok(Self {
            instruction: find(&[0x0f, 0x05])?,
            empty_string: find(&[0])?,
            follow,
            harmless_filters,
            is_essential: false,
        })
    }

    /// The inner result is the call's own.
    pub fn call(
        self,
        tracee: Tracee,
        number: c_long,
        arguments: &[u64],
    ) -> Result<io::Result<u64>> {
        if tracee.status()?.seccomp_filters() <= self.harmless_filters {
            return self.run(tracee, number, arguments);
        }
        let suspended = tracee.follow(Follow { suspends_seccomp: true, ..self.follow });
        ensure!(
            suspended.is_ok() || self.is_essential,
            "a seccomp filter may forbid our system calls; run arcprof as root"
        );
        let result = self.run(tracee, number, arguments);
        tracee.follow(self.follow)?;
        result
    }

    fn run(self, tracee: Tracee, number: c_long, arguments: &[u64]) -> Result<io::Result<u64>> {
        let saved = tracee.registers()?;
        let mut registers = libc::user_regs_struct {
            rip: self.instruction,
            rax: number as u64,
            orig_rax: u64::MAX,
            ..saved
        };
        let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9].into_iter().zip(arguments).for_each(|(to, from)| *to = *from);
        let mask = tracee.blocked_signals()?;
        tracee.block_signals(u64::MAX)?;
        tracee.set_registers(registers)?;
        for _entry_then_exit in 0..2 {
            let event = tracee.advance(Pace::ToSyscall)?;
            ensure!(event == Event::Syscall, "the program refused a system call ({event:?})");
        }
        let result = tracee.registers()?.rax as i64;
        tracee.set_registers(saved)?;
        tracee.block_signals(mask)?;
        Ok(match result {
            -4095..0 => Err(io::Error::from_raw_os_error(-result as i32)),
            _ => Ok(result as u64),
        })
    }

    /// Maps empty pages for code exactly there, if the addresses are free.
    pub fn map_code(self, tracee: Tracee, addresses: &Range<u64>) -> Result<bool> {
        let protection = (libc::PROT_READ | libc::PROT_EXEC) as u64;
        let flags = libc::MAP_PRIVATE
            | libc::MAP_ANONYMOUS
            | libc::MAP_NORESERVE
            | libc::MAP_FIXED_NOREPLACE;
        let arguments = [
            addresses.start,
            addresses.end - addresses.start,
            protection,
            flags as u64,
            u64::MAX,
            0,
        ];
        Ok(self.call(tracee, libc::SYS_mmap, &arguments)?.is_ok())
    }

    pub fn unmap(self, tracee: Tracee, addresses: &Range<u64>) -> Result<()> {
        self.call(tracee, libc::SYS_munmap, &[addresses.start, addresses.end - addresses.start])??;
        Ok(())
    }
}
