//! The requests that can be made of one traced thread.
//!
//! Any request may fail because its thread was just killed, which a wait then reports. Most calls
//! are raw, since `nix` cannot name real-time signals.

use std::ffi::c_int;
use std::path::Path;
use std::{fmt, io};

use arcprof_profile::Caveat;
use arcprof_symbols::unwind::Registers;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::procfs::Status;

/// If one of these is blocked when it arises, the kernel removes the program's handler.
pub const FAULTS: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// The bit of `signal` in a mask.
pub const fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Whether a system call's result is one of the kernel's own, which ask for a restart.
pub fn will_restart(result: i64) -> bool {
    matches!(result, -516 | -514..=-512)
}

/// A thread, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub u32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Free,
    ToSyscall,
    OneInstruction,
}

/// A program counter and a stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub pc: u64,
    pub sp: u64,
}

impl Position {
    pub fn of(registers: &Registers) -> Option<Self> {
        Some(Self { pc: registers.pc.0, sp: registers.sp()? })
    }

    /// Whether a thread that was seen here is still here, if a stop shows it there. On aarch64 the
    /// kernel rewinds a system call before it stops the thread.
    pub fn is_shown_as(self, stop: Self) -> bool {
        let is_rewound = cfg!(target_arch = "aarch64") && stop.pc.wrapping_add(4) == self.pc;
        self.sp == stop.sp && (self.pc == stop.pc || is_rewound)
    }
}

/// The head of the kernel's `ptrace_syscall_info`.
#[derive(Default)]
#[repr(C)]
pub struct SyscallInfo {
    operation: u8,
    architecture: u32,
    pc: u64,
    sp: u64,
    /// The call's number on entry, and its result on exit.
    pub value: i64,
    first_argument: u64,
}

impl SyscallInfo {
    pub fn is_entry(&self) -> bool {
        self.operation == 1
    }

    pub fn is_exit(&self) -> bool {
        self.operation == 2
    }

    /// At a stop before a call, for ptrace or for seccomp.
    pub fn first_argument(&self) -> Option<u64> {
        matches!(self.operation, 1 | 3).then_some(self.first_argument)
    }
}

impl fmt::Display for Tracee {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl From<Pid> for Tracee {
    fn from(pid: Pid) -> Self {
        Self(pid.as_raw() as u32)
    }
}

impl Tracee {
    pub(super) fn id(self) -> Pid {
        Pid::from_raw(self.0 as i32)
    }

    pub(super) fn command(self, request: c_int, value: c_int) -> io::Result<()> {
        // SAFETY: these requests take a number, and touch none of our memory.
        Errno::result(unsafe { libc::ptrace(request as _, self.0, 0usize, value as usize) })?;
        Ok(())
    }

    /// Makes a request that reads or fills in one `T`, which must be plain data.
    fn transfer<T>(self, request: c_int, value: &mut T) -> io::Result<()> {
        let value = std::ptr::from_mut(value);
        // SAFETY: each caller pairs the request with its type, and passes the size for those that
        // take one.
        Errno::result(unsafe { libc::ptrace(request as _, self.0, size_of::<T>(), value) })?;
        Ok(())
    }

    /// Lets it run, delivering `signal` unless that is 0.
    pub fn resume(self, pace: Pace, signal: c_int) -> io::Result<()> {
        let request = match pace {
            Pace::Free => libc::PTRACE_CONT,
            Pace::ToSyscall => libc::PTRACE_SYSCALL,
            Pace::OneInstruction => libc::PTRACE_SINGLESTEP,
        };
        self.command(request as _, signal)
    }

    /// Leaves it suspended until it gets SIGCONT.
    pub fn listen(self) -> io::Result<()> {
        self.command(libc::PTRACE_LISTEN as _, 0)
    }

    /// Asks it to stop.
    pub fn interrupt(self) -> io::Result<()> {
        self.command(libc::PTRACE_INTERRUPT as _, 0)
    }

    pub fn send(self, signal: c_int) {
        // SAFETY: it touches no memory, and a thread keeps its id until we have reaped it.
        unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) };
    }

    /// The new thread after `Spawned`, or the thread's former id after `Executed`.
    pub fn other(self) -> io::Result<Self> {
        Ok(Self(ptrace::getevent(self.id())? as u32))
    }

    pub fn read_words<const N: usize>(self, address: u64) -> io::Result<[u64; N]> {
        let mut words = [0; N];
        for (word, index) in words.iter_mut().zip(0..) {
            *word = ptrace::read(self.id(), address.wrapping_add(8 * index) as _)? as u64;
        }
        Ok(words)
    }

    /// Reads a word at each address, with few system calls.
    pub fn gather_words(self, addresses: &[u64]) -> io::Result<Vec<u64>> {
        const MOST: usize = libc::UIO_MAXIOV as usize;
        let mut words = vec![0u64; addresses.len()];
        for (words, addresses) in words.chunks_mut(MOST).zip(addresses.chunks(MOST)) {
            let ours =
                libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: 8 * words.len() };
            let theirs = Vec::from_iter(
                addresses.iter().map(|&at| libc::iovec { iov_base: at as _, iov_len: 8 }),
            );
            // SAFETY: of our memory, the kernel writes only to `words`, whose size it is told.
            let read = unsafe {
                libc::process_vm_readv(self.0 as _, &ours, 1, theirs.as_ptr(), theirs.len() as _, 0)
            };
            if Errno::result(read)? as usize != ours.iov_len {
                return Err(Errno::EFAULT.into());
            }
        }
        Ok(words)
    }

    pub fn write_words(self, address: u64, words: &[u64]) -> io::Result<()> {
        words.iter().zip(0..).try_for_each(|(&word, index)| {
            Ok(ptrace::write(self.id(), address.wrapping_add(8 * index) as _, word as _)?)
        })
    }

    /// At most `size` bytes of the registers that an ELF note of this kind holds.
    pub fn register_set(self, kind: u64, size: u64) -> io::Result<Vec<u64>> {
        const LARGEST: u64 = 1 << 16;
        let mut words = vec![0u64; size.min(LARGEST) as usize / 8];
        let mut vector =
            libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: 8 * words.len() };
        // SAFETY: the kernel writes no more than the vector says, and both outlive the call.
        Errno::result(unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, self.0, kind, &raw mut vector)
        })?;
        words.truncate(vector.iov_len / 8);
        Ok(words)
    }

    /// The instructions of one of its seccomp filters, which only root may read.
    pub fn seccomp_filter(self, index: u64) -> io::Result<Vec<u8>> {
        const GET_FILTER: c_int = 0x420c;
        let mut bytes = vec![0u8; 8 * libc::BPF_MAXINSNS as usize];
        // SAFETY: no filter is longer than the buffer.
        let count = unsafe { libc::ptrace(GET_FILTER as _, self.0, index, bytes.as_mut_ptr()) };
        bytes.truncate(8 * Errno::result(count)? as usize);
        Ok(bytes)
    }

    /// Needs Linux 5.3, as `position` does.
    pub fn syscall_info(self) -> io::Result<SyscallInfo> {
        const PTRACE_GET_SYSCALL_INFO: c_int = 0x420e;
        let mut info = SyscallInfo::default();
        self.transfer(PTRACE_GET_SYSCALL_INFO, &mut info)?;
        Ok(info)
    }

    pub fn position(self) -> io::Result<Position> {
        self.syscall_info().map(|info| Position { pc: info.pc, sp: info.sp })
    }

    pub fn set_registers(self, registers: libc::user_regs_struct) -> io::Result<()> {
        Ok(ptrace::setregs(self.id(), registers)?)
    }

    pub fn signal_info(self) -> io::Result<libc::siginfo_t> {
        Ok(ptrace::getsiginfo(self.id())?)
    }

    pub fn set_signal_info(self, info: &libc::siginfo_t) -> io::Result<()> {
        Ok(ptrace::setsiginfo(self.id(), info)?)
    }

    pub fn blocked_signals(self) -> io::Result<u64> {
        const PTRACE_GETSIGMASK: c_int = 0x420a;
        let mut mask = 0;
        self.transfer(PTRACE_GETSIGMASK, &mut mask)?;
        Ok(mask)
    }

    pub fn block_signals(self, mut mask: u64) -> io::Result<()> {
        const PTRACE_SETSIGMASK: c_int = 0x420b;
        self.transfer(PTRACE_SETSIGMASK, &mut mask)
    }

    /// Fails as a request does if the thread is gone.
    pub fn status(self) -> io::Result<Status> {
        Ok(Status::of(self.0).ok_or(Errno::ESRCH)?)
    }

    pub fn has_handler(self, signal: c_int) -> io::Result<bool> {
        Ok(self.status()?.signals("SigCgt") & signal_bit(signal) != 0)
    }

    /// Whether the signal has been sent to this very thread, and not yet taken.
    pub fn has_pending(self, signal: c_int) -> bool {
        self.status().is_ok_and(|status| status.signals("SigPnd") & signal_bit(signal) != 0)
    }

    /// After `Spawned`: the flags of `clone` that say what the new thread shares with this one.
    pub fn clone_flags(self) -> Option<c_int> {
        let read = |address| self.read_words(address).ok().map(|[word]| word);
        arcprof_isa::native::ptrace::clone_flags(&self.registers().ok()?, read)
    }

    /// After `Executed`: a warning, if being traced has cost the new program its privileges.
    pub fn withheld_privileges(self) -> Option<Caveat> {
        let link = format!("/proc/{self}/exe");
        let is_withheld =
            !nix::unistd::geteuid().is_root() && crate::launch::gains_privileges(Path::new(&link));
        is_withheld.then(|| Caveat::PrivilegesWithheld {
            program: std::fs::read_link(link).unwrap_or_default().display().to_string(),
        })
    }
}
