//! The signal that the sampler's timers raise: one of the two that glibc keeps for itself.
//!
//! glibc lets no program block, wait for or handle those. So ours is never pending when a wait
//! such as `ppoll` begins, and no host sees it. glibc's own handlers ignore a timer's signal, and
//! we pass them all others.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use crate::hook;
use crate::process::Process;
use crate::sys::{self, at};

/// From 2.34 on, glibc installs its handler at the first `pthread_cancel`, over ours.
const CANCEL: i32 = 32;
/// The same at the first `pthread_create`, after which this one is the safer.
const SET_ID: i32 = 33;
const DEFAULT: usize = 0;
const IGNORE: usize = 1;
const HAS_RESTORER: usize = 0x0400_0000;

pub type Handler = extern "C" fn(c_int, &TimerSignal, *const u8);

/// The start of `siginfo_t`, as timers fill it in.
#[repr(C)]
pub struct TimerSignal {
    head: [c_int; 2],
    pub code: c_int,
    padding: c_int,
    timer: c_int,
    pub overrun: c_int,
    pub value: usize,
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

impl Action {
    /// A runtime of another release blocks all signals in its handler, as we do, and may be unloaded.
    fn is_glibcs(&self) -> bool {
        self.handler > IGNORE && self.mask == 0
    }
}

#[inline(never)]
fn exchange(signal: i32, new: Option<&Action>) -> Option<Action> {
    let mut old = Action::default();
    let arguments = [signal as usize, new.map_or(0, |new| at(new)), at(&raw mut old), 8];
    // SAFETY: both are laid out as the kernel's, and a handler in `new` is a `Handler`.
    unsafe { sys::call(sys::SIGACTION, arguments) }.ok().map(|_| old)
}

/// A signal that we handle.
#[derive(Clone, Copy)]
pub struct Claim {
    pub signal: i32,
    handler: usize,
    displaced: Action,
}

impl Claim {
    /// The signal that is best now, unless that is the one that `current` still has.
    pub fn better_than(current: Option<Self>, handler: Handler, process: &Process) -> Option<Self> {
        let action = |signal| Some((signal, exchange(signal, None)?));
        let (cancel, set_id) = (action(CANCEL)?, action(SET_ID)?);
        let (signal, displaced) = match current.filter(Self::is_in_force) {
            _ if set_id.1.is_glibcs() => set_id,
            Some(_) => return None,
            None => [cancel, set_id]
                .into_iter()
                .find(|(_, it)| it.handler <= IGNORE || it.is_glibcs())?,
        };
        process.displaced_handlers.get(signal as usize % 2)?.store(displaced.handler, Relaxed);
        let claim = Self { signal, handler: handler as usize, displaced };
        claim.install().map(|_| claim)
    }

    fn install(&self) -> Option<Action> {
        const WITH_INFO_ON_SIGNAL_STACK_RESTARTING: usize = 4 | 0x0800_0000 | 0x1000_0000;
        // A thread may stay in glibc's handler while we are unloaded, so it returns to glibc.
        let theirs =
            Some(self.displaced.restorer).filter(|_| self.displaced.flags & HAS_RESTORER != 0);
        let restorer = theirs.or(hook::signal_return());
        let action = Action {
            handler: self.handler,
            flags: WITH_INFO_ON_SIGNAL_STACK_RESTARTING | restorer.map_or(0, |_| HAS_RESTORER),
            restorer: restorer.unwrap_or(0),
            mask: u64::MAX,
        };
        exchange(self.signal, Some(&action))
    }

    fn is_in_force(&self) -> bool {
        exchange(self.signal, None).is_some_and(|action| action.handler == self.handler)
    }

    pub fn hand_over(&mut self, handler: Handler) {
        if self.is_in_force() {
            self.handler = handler as usize;
            self.install();
        }
    }

    /// Call it once no timer raises the signal.
    #[inline(never)]
    pub fn release(&self) {
        if !self.is_in_force() {
            return;
        }
        // Ignoring a signal discards those that are pending, which would otherwise be fatal.
        if self.displaced.handler == DEFAULT {
            exchange(self.signal, Some(&Action { handler: IGNORE, ..Action::default() }));
        }
        let replaced = exchange(self.signal, Some(&self.displaced));
        // Another thread has just had glibc install its handler.
        replaced.filter(Action::is_glibcs).map(|glibcs| exchange(self.signal, Some(&glibcs)));
    }
}

/// What would have handled a signal that is not ours.
pub fn displaced_handler(process: &Process, signal: i32) -> Option<Handler> {
    match process.displaced_handlers.get(signal as usize % 2)?.load(Relaxed) {
        IGNORE => None,
        DEFAULT => {
            exchange(signal, Some(&Action::default()));
            let arguments = [sys::pid() as usize, sys::tid() as usize, signal as usize];
            // SAFETY: it takes no pointers.
            _ = unsafe { sys::call(sys::TGKILL, arguments) };
            None
        }
        // SAFETY: it is glibc's handler, which takes a `siginfo_t`.
        handler => Some(unsafe { core::mem::transmute::<usize, Handler>(handler) }),
    }
}
