//! One thread under ptrace. The calls are raw, since `nix` cannot name real-time signals.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::unistd::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

/// What `wait` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended(ExitStatus),
    Syscall,
    Signal(c_int),
    Spawned,
    Executed,
    Exiting,
    /// Job control stopped it.
    Suspended,
    /// A new thread's first stop, or the end of a suspension.
    Woken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Free,
    ToSyscall,
    OneInstruction,
}

/// A program counter and a stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub pc: u64,
    pub sp: u64,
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
}

impl SyscallInfo {
    pub fn is_entry(&self) -> bool {
        self.operation == 1
    }
}

/// The bit of `signal` in a mask.
pub const fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The next event of `tid`, or of any tracee for -1.
pub fn wait(tid: i32) -> io::Result<(Tracee, Event)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let tid = Errno::result(unsafe { libc::waitpid(tid, &mut status, libc::__WALL) })?;
    let event = match (libc::WSTOPSIG(status), status >> 16) {
        _ if !libc::WIFSTOPPED(status) => Event::Ended(ExitStatus::from_raw(status)),
        (signal, 0) if signal == libc::SIGTRAP | 0x80 => Event::Syscall,
        (signal, 0) => Event::Signal(signal),
        (_, libc::PTRACE_EVENT_EXEC) => Event::Executed,
        (_, libc::PTRACE_EVENT_EXIT) => Event::Exiting,
        (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Event::Woken,
        (_, libc::PTRACE_EVENT_STOP) => Event::Suspended,
        _ => Event::Spawned,
    };
    Ok((Tracee(tid), event))
}

impl Tracee {
    /// Traces the process and all that it starts. They die with us, since their code holds traps.
    pub fn seize(self) -> io::Result<()> {
        let options = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACEEXIT
            | libc::PTRACE_O_EXITKILL;
        self.command(libc::PTRACE_SEIZE as _, options)
    }

    fn command(self, request: c_int, value: c_int) -> io::Result<()> {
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

    /// Lets it run to its next stop, and waits for that. If it is killed meanwhile, this fails and
    /// leaves its end for `wait` to report.
    pub fn advance(self, pace: Pace) -> io::Result<Event> {
        let mut was_stopped = false;
        loop {
            self.resume(pace, 0)?;
            if self.peek(0)? {
                return Err(Errno::ESRCH.into());
            }
            match wait(self.0)?.1 {
                Event::Signal(libc::SIGSTOP) | Event::Suspended => was_stopped = true,
                Event::Woken => {}
                Event::Exiting | Event::Ended(_) => {
                    _ = self.resume(Pace::Free, 0);
                    return Err(Errno::ESRCH.into());
                }
                event => {
                    if was_stopped {
                        self.send(libc::SIGSTOP);
                    }
                    return Ok(event);
                }
            }
        }
    }

    pub fn send(self, signal: c_int) {
        // SAFETY: it touches no memory, and a thread keeps its id until we have reaped it.
        unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) };
    }

    /// Whether the event that waits, or the next one, is the thread's end.
    fn peek(self, flags: c_int) -> io::Result<bool> {
        let flags = flags | libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
        // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            while let Err(error) =
                Errno::result(libc::waitid(libc::P_PID, self.0 as _, &mut info, flags))
            {
                if error != Errno::EINTR {
                    return Err(error.into());
                }
            }
            let is_exiting = info.si_status() >> 8 == libc::PTRACE_EVENT_EXIT;
            Ok(info.si_pid() != 0 && (info.si_code != libc::CLD_TRAPPED || is_exiting))
        }
    }

    /// Whether it was killed during the stop that is being handled.
    pub fn is_dying(self) -> bool {
        self.position().is_err() || self.peek(libc::WNOHANG).unwrap_or(true)
    }

    /// The new thread after `Spawned`, or the thread's former id after `Executed`.
    pub fn other(self) -> io::Result<Tracee> {
        let mut message = 0u64;
        self.transfer(libc::PTRACE_GETEVENTMSG as _, &mut message)?;
        Ok(Tracee(message as i32))
    }

    pub fn syscall_info(self) -> io::Result<SyscallInfo> {
        const PTRACE_GET_SYSCALL_INFO: c_int = 0x420e;
        let mut info = SyscallInfo::default();
        self.transfer(PTRACE_GET_SYSCALL_INFO, &mut info)?;
        Ok(info)
    }

    pub fn position(self) -> io::Result<Position> {
        self.syscall_info().map(|info| Position { pc: info.pc, sp: info.sp })
    }

    pub fn registers(self) -> io::Result<libc::user_regs_struct> {
        Ok(nix::sys::ptrace::getregs(Pid::from_raw(self.0))?)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn set_registers(self, registers: libc::user_regs_struct) -> io::Result<()> {
        Ok(nix::sys::ptrace::setregs(Pid::from_raw(self.0), registers)?)
    }

    pub fn signal_info(self) -> io::Result<libc::siginfo_t> {
        Ok(nix::sys::ptrace::getsiginfo(Pid::from_raw(self.0))?)
    }

    #[cfg(target_arch = "x86_64")]
    pub fn set_signal_info(self, info: &libc::siginfo_t) -> io::Result<()> {
        Ok(nix::sys::ptrace::setsiginfo(Pid::from_raw(self.0), info)?)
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

    /// A field of its `status` file.
    pub fn status(self, field: &str) -> io::Result<String> {
        let status = std::fs::read(format!("/proc/{}/status", self.0))?;
        let status = String::from_utf8_lossy(&status);
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(":\t"));
        Ok(value.ok_or(io::ErrorKind::InvalidData)?.to_owned())
    }

    pub fn has_handler(self, signal: c_int) -> io::Result<bool> {
        let caught = u64::from_str_radix(&self.status("SigCgt")?, 16).map_err(io::Error::other)?;
        Ok(caught & signal_bit(signal) != 0)
    }
}
