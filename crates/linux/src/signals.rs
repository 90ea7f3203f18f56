//! Keeps arcprof alive through Ctrl-C and the like, so that it can finish the profile.

mod relay;

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Pid;

static CHILD: AtomicI32 = AtomicI32::new(0);
static WORKER: AtomicI32 = AtomicI32::new(0);
static CLOSED_WITH_CHILD: Mutex<Option<OwnedFd>> = Mutex::new(None);
static RECEIVED: AtomicI32 = AtomicI32::new(0);
static REQUESTS: AtomicU32 = AtomicU32::new(0);
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, so what we inherited is noted earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(is_ignored(Signal::SIGPIPE), Relaxed);
    }
    note
};

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as c_int, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Undoes, in a child that is about to exec, what Rust did to our signals.
pub fn restore_inherited() {
    if !PIPE_WAS_IGNORED.load(Relaxed) {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
}

/// From now on a request to end does not kill us: it is noted, and passed on to `child`. Blocking
/// calls fail with `EINTR` when one arrives. Call this after the child is forked, since a child
/// would inherit the change to signals that were ignored. No other signal that can be caught kills
/// us either.
pub fn catch_endings(child: Option<Pid>) {
    CHILD.store(child.map_or(0, Pid::as_raw), Relaxed);
    relay::start(child);
    let action = SigAction::new(
        SigHandler::SigAction(note_and_forward),
        SaFlags::SA_SIGINFO,
        SigSet::empty(),
    );
    // SAFETY: the handler only touches atomics, and calls `kill` and `write`. The other two run none of our code.
    unsafe {
        for signal in relay::ENDINGS {
            // Under `nohup`, a hang-up must stay without effect.
            if signal != Signal::SIGHUP || !is_ignored(signal) {
                _ = sigaction(signal, &action);
            }
        }
        // The child's status must not be discarded, and a size limit must be an error, not a death.
        if is_ignored(Signal::SIGCHLD) {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Stops passing signals on. Call it when the child is reaped, since its id may be used again.
pub fn forget_child() {
    CHILD.store(0, Relaxed);
    relay::stop();
    _ = CLOSED_WITH_CHILD.lock().map(|mut kept| kept.take());
}

/// Requests to end are passed on to the process that does our work, too.
pub(crate) fn forward_to_worker(worker: Pid) {
    WORKER.store(worker.as_raw(), Relaxed);
    received().inspect(|&signal| _ = nix::sys::signal::kill(worker, signal));
}

/// In that process: the one that passes signals on hears of `forget_child` by the closing of this.
pub(crate) fn close_with_child(descriptor: OwnedFd) {
    _ = CLOSED_WITH_CHILD.lock().map(|mut kept| kept.replace(descriptor));
}

/// The last request to end, if there was one.
pub fn received() -> Option<Signal> {
    Signal::try_from(RECEIVED.load(Relaxed)).ok()
}

/// How many requests to end there have been.
pub fn requests() -> u32 {
    REQUESTS.load(Relaxed)
}

extern "C" fn note_and_forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    RECEIVED.store(signal, Relaxed);
    REQUESTS.fetch_add(1, Relaxed);
    let (child, worker, errno) = (CHILD.load(Relaxed), WORKER.load(Relaxed), Errno::last_raw());
    // SAFETY: the kernel passes a valid `siginfo_t`, and `kill` is async-signal-safe.
    unsafe {
        // First, so that it knows why the child ends. With a child, it shares our terminal.
        if worker != 0 && (child == 0 || (*info).si_code != libc::SI_KERNEL) {
            libc::kill(worker, signal);
        }
        // Without a relay, only the terminal and the child itself are known to have reached it.
        let is_sent_to_us = (*info).si_code != libc::SI_KERNEL && (*info).si_pid() != child;
        if child != 0 && !relay::hand_over(&*info) && is_sent_to_us {
            libc::kill(child, signal);
        }
    }
    Errno::set_raw(errno);
}

/// Tells when a child or a traced thread has stopped or ended. The kernel may hand SIGCHLD to any
/// of our threads, so only a handler is sure to see it.
#[derive(Clone, Copy)]
pub struct ChildAlarm(&'static EventFd);

static CHILD_ALARM: OnceLock<EventFd> = OnceLock::new();

impl ChildAlarm {
    pub fn new() -> nix::Result<Self> {
        extern "C" fn ring(_: c_int) {
            let errno = Errno::last_raw();
            CHILD_ALARM.get().map(|alarm| alarm.write(1));
            Errno::set_raw(errno);
        }
        let new = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let alarm = CHILD_ALARM.get_or_init(|| new);
        let action =
            SigAction::new(SigHandler::Handler(ring), SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler only reads an atomic and calls `write`.
        unsafe { sigaction(Signal::SIGCHLD, &action) }?;
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        // The child may have ended already.
        alarm.write(1)?;
        Ok(Self(alarm))
    }

    /// Readable while it rings.
    pub fn descriptor(self) -> BorrowedFd<'static> {
        self.0.as_fd()
    }

    /// Silences it, and returns whether it rang.
    pub fn take(self) -> bool {
        self.0.read().is_ok()
    }
}
