//! Signals such as SIGUSR1, which mean nothing to us and may mean something to the program.
//!
//! One that was sent to us alone is passed on, and one that was sent to the process group has
//! reached the program already. Nothing in a signal tells the two apart, so a small process in the
//! same group blocks them all: what is pending there went to the group.

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use crate::procfs::Status;

const WITHOUT_MEANING: [c_int; 10] = [
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
    libc::SIGABRT,
];
/// From the kernel, these mean that we cannot go on.
const FAULTS: [c_int; 4] = [libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

static RELAY: AtomicI32 = AtomicI32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// From now on none of these signals kills us.
pub fn start(program: Option<Pid>) {
    if let Some(program) = program {
        // Without the relay, they are only survived.
        _ = spawn(program);
    }
    for signal in
        WITHOUT_MEANING.into_iter().chain(FAULTS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
    {
        // SAFETY: all zeros is a valid `sigaction`, and the handler is async-signal-safe.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = hand_over as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

pub fn stop() {
    let relay = Pid::from_raw(RELAY.swap(0, Relaxed));
    if relay.as_raw() != 0
        && waitpid(relay, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
    {
        _ = kill(relay, Signal::SIGKILL);
        while waitpid(relay, None) == Err(Errno::EINTR) {}
    }
}

extern "C" fn hand_over(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid `siginfo_t`, and the calls are async-signal-safe.
    unsafe {
        if FAULTS.contains(&signal) && (*info).si_code > 0 {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        libc::write(PIPE.load(Relaxed), info.cast(), size_of::<libc::siginfo_t>());
    }
    Errno::set_raw(errno);
}

fn spawn(program: Pid) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child takes no lock but the allocator's, which the C library's `fork` resets.
    let forked = unsafe { fork() };
    if let Ok(ForkResult::Child) = forked {
        drop(writer);
        serve(reader, program);
    }
    mask.thread_set_mask()?;
    if let ForkResult::Parent { child } = forked? {
        RELAY.store(child.as_raw(), Relaxed);
        let earlier = PIPE.swap(writer.into_raw_fd(), Relaxed);
        // SAFETY: it is -1, or the pipe to an earlier command's relay, which nothing else owns.
        unsafe { libc::close(earlier) };
    }
    Ok(())
}

/// Runs in the relay, until we end.
fn serve(mut signals: PipeReader, program: Pid) -> ! {
    _ = nix::sys::prctl::set_name(c"signal-relay");
    let own = signals.as_raw_fd() as u32;
    // SAFETY: nothing that owns these descriptors is used or dropped, since this never returns.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, own.saturating_sub(1), 0);
        libc::syscall(libc::SYS_close_range, own + 1, u32::MAX, 0);
    }
    let mut bytes = [0; size_of::<libc::siginfo_t>()];
    while signals.read_exact(&mut bytes).is_ok() {
        // SAFETY: the handler wrote a `siginfo_t`, which is plain data.
        let info: libc::siginfo_t = unsafe { std::mem::transmute(bytes) };
        if !take_pending(info.si_signo) && is_for(program, &info) {
            // SAFETY: both calls take only numbers, and a queued signal has a value.
            unsafe {
                match info.si_code {
                    libc::SI_QUEUE => {
                        libc::sigqueue(program.as_raw(), info.si_signo, info.si_value())
                    }
                    _ => libc::kill(program.as_raw(), info.si_signo),
                }
            };
        }
    }
    // SAFETY: it ends the process without running any of the parent's clean-up.
    unsafe { libc::_exit(0) }
}

fn take_pending(signal: c_int) -> bool {
    // SAFETY: all zeros is an empty set, and a time of no length.
    unsafe {
        let (mut set, no_time): (libc::sigset_t, libc::timespec) = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::sigtimedwait(&set, std::ptr::null_mut(), &no_time) == signal
    }
}

/// Whether a signal that reached only us would have gone to the program, and been of use to it.
fn is_for(program: Pid, info: &libc::siginfo_t) -> bool {
    // An alarm outlives `exec` and not `fork`, so we have the one that was set for the program.
    if info.si_code > 0 {
        return info.si_signo == libc::SIGALRM;
    }
    let program = program.as_raw() as u32;
    // SAFETY: a signal from a process has its sender.
    let sender = unsafe { info.si_pid() } as u32;
    let parent = |&pid: &u32| Some(Status::of(pid)?.number("PPid")? as u32);
    let is_from_program = std::iter::successors(Some(sender), parent).any(|pid| pid == program);
    !is_from_program && expects(program, info.si_signo)
}

/// Whether it handles, blocks or waits for the signal. Any other program would only die of it.
fn expects(program: u32, signal: c_int) -> bool {
    let is_listed = |status: Status| {
        (status.signals("SigCgt") | status.signals("SigBlk")) >> (signal - 1) & 1 == 1
    };
    // `sigwait` unblocks what it waits for.
    let wait = std::fs::read_to_string(format!("/proc/{program}/wchan")).unwrap_or_default();
    wait.contains("sigtimedwait") || Status::of(program).is_some_and(is_listed)
}
