//! Makes a stopped thread run system calls and instructions for us.

use std::ffi::c_long;
use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arcprof_isa::native::instruction::{BREAKPOINT, SYSCALL};
use arcprof_linux::procfs::{Memory, Region, Status};
use arcprof_linux::ptrace::{Event, FAULTS, Follow, Pace, Tracee, signal_bit};

use crate::arch::{STUB_WORDS, Saved};

/// Runs `work` with other signals held back.
pub fn undisturbed<T>(tracee: Tracee, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mask = tracee.blocked_signals()?;
    tracee.block_signals(!FAULTS.map(signal_bit).iter().sum::<u64>())?;
    let result = work();
    tracee.block_signals(mask)?;
    result
}

/// Runs its calls in the vDSO, so that none of the program's code needs to be changed for them.
#[derive(Clone, Copy)]
pub struct Injector {
    /// One that makes a system call.
    pub(crate) instruction: u64,
    /// The vDSO ends in padding or section headers, which no one reads.
    stub: u64,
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
        const ALIGNMENT: usize = BREAKPOINT.len();
        const MISSING: &str = "the process has no vDSO";
        let Range { start, end } = Region::vdso(tracee.0).context(MISSING)?;
        let mut bytes = vec![0; (end - start) as usize];
        let bytes = Memory::for_reading(tracee.0)?.read(start, &mut bytes);
        let find = |wanted: &[u8]| {
            let is_it = |at: &usize| bytes[*at..].starts_with(wanted);
            let offset = (0..bytes.len()).step_by(ALIGNMENT).find(is_it);
            offset.map(|offset| start + offset as u64).context(MISSING)
        };
        let harmless_filters =
            Status::of(std::process::id()).map_or(0, |own| own.seccomp_filters());
        Ok(Self {
            instruction: find(&SYSCALL)?,
            stub: end - 8 * STUB_WORDS as u64,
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
        let (saved, mask) = (Saved::take(tracee)?, tracee.blocked_signals()?);
        let covered = tracee.read_words::<STUB_WORDS>(self.stub).ok().filter(|_| {
            !self.follow.dies_with_us
                && tracee.write_words(self.stub, &saved.restoring_stub(self.stub, mask)).is_ok()
        });
        let instruction = if covered.is_some() { self.stub } else { self.instruction };
        let advance = || {
            tracee.block_signals(u64::MAX)?;
            let event = tracee.advance(Pace::ToSyscall)?;
            ensure!(event == Event::Syscall, "the program refused a system call ({event:?})");
            Ok(())
        };
        let result = saved.call(tracee, instruction, number, arguments, advance)?;
        tracee.block_signals(mask)?;
        saved.restore(tracee)?;
        covered.iter().try_for_each(|words| tracee.write_words(self.stub, words))?;
        Ok(arcprof_linux::syscall_result(result))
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
