//! Gets the program's signals to it, once each: requests to end, and those such as SIGUSR1 that mean
//! nothing to us.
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
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp};

use crate::procfs::{self, Status};
use crate::ptrace::signal_bit;

pub const ENDINGS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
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
            action.sa_sigaction = survive as *const () as usize;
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

extern "C" fn survive(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid `siginfo_t`, and the calls are async-signal-safe.
    unsafe {
        if FAULTS.contains(&signal) && (*info).si_code > 0 {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        hand_over(&*info);
    }
    Errno::set_raw(errno);
}

/// For a handler. Returns whether there is a relay to take the signal.
pub fn hand_over(info: &libc::siginfo_t) -> bool {
    // SAFETY: `write` is async-signal-safe, and reads no more than `info`.
    unsafe { libc::write(PIPE.load(Relaxed), (&raw const *info).cast(), size_of_val(info)) > 0 }
}

fn spawn(program: Pid) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child takes no lock but the allocator's, which the C library's `fork` resets.
    let forked = unsafe { fork() };
    if let Ok(ForkResult::Child) = forked {
        drop(writer);
        become_relay(Relay { signals: reader, program });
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

struct Relay {
    signals: PipeReader,
    program: Pid,
}

/// The main thread leaves the work to another and ends, so that the process shows no command line
/// and no program. Otherwise `kill $(pidof arcprof)` would signal it too, and look like a signal to
/// the group.
fn become_relay(relay: Relay) -> ! {
    extern "C" fn run(relay: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box that `become_relay` has given up.
        unsafe { Box::from_raw(relay.cast::<Relay>()) }.serve()
    }
    _ = nix::sys::prctl::set_name(c"signal-relay");
    let own = relay.signals.as_raw_fd() as u32;
    let relay = Box::into_raw(Box::new(relay)).cast();
    // SAFETY: nothing that owns these descriptors is used or dropped, since this never returns. The
    // C library's `fork` has reset the locks that `pthread_create` takes.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, own.saturating_sub(1), 0);
        libc::syscall(libc::SYS_close_range, own + 1, u32::MAX, 0);
        libc::pthread_create(&mut 0, std::ptr::null(), run, relay);
        loop {
            libc::syscall(libc::SYS_exit, 0);
        }
    }
}

impl Relay {
    /// Until arcprof ends.
    fn serve(mut self) -> ! {
        let mut bytes = [0; size_of::<libc::siginfo_t>()];
        while self.signals.read_exact(&mut bytes).is_ok() {
            // SAFETY: the handler wrote a `siginfo_t`, which is plain data.
            let info: libc::siginfo_t = unsafe { std::mem::transmute(bytes) };
            let Some(target) = self.target_of(&info) else { continue };
            // SAFETY: both calls take only numbers, and a queued signal has a value.
            unsafe {
                match info.si_code {
                    libc::SI_QUEUE if target > 0 => {
                        libc::sigqueue(target, info.si_signo, info.si_value())
                    }
                    _ => libc::kill(target, info.si_signo),
                }
            };
        }
        // SAFETY: it ends the process without running any of the parent's clean-up.
        unsafe { libc::_exit(0) }
    }

    /// Who is still to get the signal, as `kill` names a process or a group.
    fn target_of(&self, info: &libc::siginfo_t) -> Option<i32> {
        let (program, sender) = (self.program.as_raw(), sender_of(info));
        let is_ending = ENDINGS.iter().any(|&ending| ending as c_int == info.si_signo);
        // A request to end must not be lost to one that another has sent to our children.
        let is_pending = take_pending(info.si_signo).is_some_and(|it| !is_ending || it == sender);
        let is_from_key = info.si_code == libc::SI_KERNEL
            && matches!(info.si_signo, libc::SIGINT | libc::SIGQUIT);
        let is_wanted = if is_ending { sender != program } else { is_for(program as u32, info) };
        match getpgid(Some(self.program)).ok().filter(|_| is_wanted)? {
            _ if !is_pending && !is_from_key => Some(program),
            group if group == getpgrp() => None,
            // As `timeout` does. Without us it would have led the group that was meant.
            group if group == self.program => Some(-program),
            _ => Some(program),
        }
    }
}

/// 0 for the terminal.
fn sender_of(info: &libc::siginfo_t) -> i32 {
    // SAFETY: the field is plain data, whatever has sent the signal.
    unsafe { info.si_pid() }
}

/// Returns its sender.
fn take_pending(signal: c_int) -> Option<i32> {
    // SAFETY: all zeros is an empty set, a valid `siginfo_t`, and a time of no length.
    unsafe {
        let (mut set, mut info, no_time) = std::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        (libc::sigtimedwait(&set, &mut info, &no_time) == signal).then(|| sender_of(&info))
    }
}

/// Whether a signal that has not reached the program would have, and been of use to it.
fn is_for(program: u32, info: &libc::siginfo_t) -> bool {
    // An alarm outlives `exec` and not `fork`, so we have the one that was set for the program.
    if info.si_code > 0 {
        return info.si_signo == libc::SIGALRM;
    }
    let is_from_program = procfs::lineage(sender_of(info) as u32).any(|pid| pid == program);
    !is_from_program && expects(program, info.si_signo)
}

/// Whether it handles, blocks or waits for the signal. Any other program would only die of it.
fn expects(program: u32, signal: c_int) -> bool {
    let is_listed = |status: Status| {
        (status.signals("SigCgt") | status.signals("SigBlk")) & signal_bit(signal) != 0
    };
    // `sigwait` unblocks what it waits for.
    let wait = std::fs::read_to_string(format!("/proc/{program}/wchan")).unwrap_or_default();
    wait.contains("sigtimedwait") || Status::of(program).is_some_and(is_listed)
}
