//! Makes a stopped thread run system calls and instructions for us.

use std::ffi::c_long;
use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arcprof_linux::procfs::{Memory, Region, Status};
use arcprof_linux::ptrace::{Event, FAULTS, Follow, Pace, Tracee, signal_bit, will_restart};

/// Runs `work` with other signals held back.
pub fn undisturbed<T>(tracee: Tracee, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mask = tracee.blocked_signals()?;
    tracee.block_signals(!FAULTS.map(signal_bit).iter().sum::<u64>())?;
    let result = work();
    tracee.block_signals(mask)?;
    result
}

const STUB_WORDS: usize = 18;

/// Makes the system call, and then puts back the signal mask and the registers. We do that before
/// it gets so far, unless we are killed.
fn self_restoring_stub(saved: &libc::user_regs_struct, mask: u64) -> [u64; STUB_WORDS] {
    const RESTART_BLOCK: i64 = -516;
    let libc::user_regs_struct { mut rip, mut rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, .. } =
        *saved;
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
    for (number, value) in
        [(0, rax), (1, rcx), (2, rdx), (6, rsi), (7, rdi), (8, r8), (9, r9), (10, r10), (11, r11)]
    {
        // mov register, value
        code.extend([0x48 | number >> 3, 0xb8 | number & 7].into_iter().chain(value.to_le_bytes()));
    }
    // jmp [the next word]
    code.extend(
        [0xff, 0x25, 0, 0, 0, 0].into_iter().chain(rip.to_le_bytes()).chain(mask.to_le_bytes()),
    );
    std::array::from_fn(|index| u64::from_le_bytes(code.as_chunks().0[index]))
}

/// Runs its calls in the vDSO, so that none of the program's code needs to be changed for them.
#[derive(Clone, Copy)]
pub struct Injector {
    /// A `syscall`.
    pub(super) instruction: u64,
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
        let (saved, mask) = (tracee.registers()?, tracee.blocked_signals()?);
        let covered = tracee.read_words::<STUB_WORDS>(self.stub).ok().filter(|_| {
            !self.follow.dies_with_us
                && tracee.write_words(self.stub, &self_restoring_stub(&saved, mask)).is_ok()
        });
        let mut registers = libc::user_regs_struct {
            rip: if covered.is_some() { self.stub } else { self.instruction },
            rax: number as u64,
            orig_rax: u64::MAX,
            ..saved
        };
        let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9].into_iter().zip(arguments).for_each(|(to, from)| *to = *from);
        tracee.set_registers(registers)?;
        tracee.block_signals(u64::MAX)?;
        for _entry_then_exit in 0..2 {
            let event = tracee.advance(Pace::ToSyscall)?;
            ensure!(event == Event::Syscall, "the program refused a system call ({event:?})");
        }
        let result = tracee.registers()?.rax;
        tracee.block_signals(mask)?;
        tracee.set_registers(saved)?;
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
