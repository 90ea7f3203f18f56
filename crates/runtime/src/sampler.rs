//! Sampling without a recorder: each thread that runs profiled code gets a timer on its own CPU clock.
//!
//! Such a timer is fair between threads, fires only while its thread runs, so that it interrupts
//! no system call, and does not outlast an exec. `setitimer` has none of these properties.

use core::ffi::c_int;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::config::SAMPLES_PER_SECOND;
use crate::instance::{Instance, THIS};
use crate::process::Process;
use crate::sys::{self, SignalAction, SignalSet, at};
use crate::threads::{Thread, Threads};
use crate::{files, hook};

/// It is ignored by default, so a host that resets all its handlers is not killed by our timers.
const SIGURG: i32 = 23;
/// Tried when the host handles SIGURG. Valgrind and qemu keep the highest ones for themselves.
const REAL_TIME_SIGNALS: Range<i32> = 48..61;
const DEFAULT: usize = 0;
const IGNORE: usize = 1;
/// Marks our timers' signals.
const COOKIE: usize = usize::from_ne_bytes(*b"arcprof\0");
/// Timers fire at the kernel's tick, with a count of the periods missed. Many more than a tick's
/// worth means that the signal was blocked, and that the time was spent somewhere else.
const MOST_PERIODS: u64 = 50;

#[derive(Default)]
pub struct Sampler {
    /// 0 while there is no sampling.
    signal: i32,
    /// The instance whose handler is installed.
    handler: Option<&'static Instance>,
    /// The CPU time of the process while it was meant to be sampled.
    pub cpu_ns: u64,
    clock_was: Option<u64>,
    pub all_samples: u64,
    pub runtime_samples: u64,
    /// Where the preloaded instance is.
    pub runtime_text: Range<usize>,
}

/// The start of `siginfo_t`, as timers fill it in.
#[repr(C)]
pub struct TimerSignal {
    head: [c_int; 2],
    code: c_int,
    padding: c_int,
    timer: c_int,
    overrun: c_int,
    value: usize,
}

pub type Handler = extern "C" fn(c_int, &TimerSignal, *const u8);

impl Sampler {
    pub fn start(&mut self, instance: &'static Instance, threads: &Threads) {
        if self.clock_was.is_some() {
            return;
        }
        self.clock_was = sys::clock_ns(sys::PROCESS_CPU_CLOCK);
        let mut candidates = [SIGURG].into_iter().chain(REAL_TIME_SIGNALS.rev());
        if let Some(signal) = candidates.find(|&signal| installed(signal) == Some(DEFAULT)) {
            install(signal, instance.handler as usize);
            (self.signal, self.handler) = (signal, Some(instance));
            threads
                .all()
                .filter(|thread| thread.is_running())
                .for_each(|thread| self.create_timer(thread));
        }
    }

    pub fn stop(&mut self, threads: &Threads) {
        self.read_clock();
        threads.all().for_each(delete_timer);
        if self.is_still_ours() {
            // Ignoring a signal discards those that are pending.
            install(self.signal, IGNORE);
            install(self.signal, DEFAULT);
        }
        (self.signal, self.handler, self.clock_was) = (0, None, None);
    }

    /// Makes sure that signals no longer go to the code of `leaving`.
    pub fn hand_over(
        &mut self,
        leaving: &Instance,
        heir: Option<&'static Instance>,
        threads: &Threads,
    ) {
        match (self.handler, heir) {
            (Some(current), Some(heir)) if ptr::eq(current, leaving) => {
                if self.is_still_ours() {
                    install(self.signal, heir.handler as usize);
                }
                self.handler = Some(heir);
            }
            (Some(current), None) if ptr::eq(current, leaving) => self.stop(threads),
            _ => {}
        }
    }

    pub fn is_handled_by(&self, instance: &Instance) -> bool {
        self.handler.is_some_and(|handler| ptr::eq(handler, instance))
    }

    /// The host may have installed a handler of its own since.
    fn is_still_ours(&self) -> bool {
        self.handler
            .is_some_and(|instance| installed(self.signal) == Some(instance.handler as usize))
    }

    /// A child inherits the handler but no timers. Returns whether it needs one.
    pub fn restart_in_child(&mut self) -> bool {
        (self.cpu_ns, self.all_samples, self.runtime_samples) = (0, 0, 0);
        self.clock_was = self.clock_was.map(|_| 0);
        self.signal != 0
    }

    /// A thread that blocks the signal is left out, since `sigwait` or `ppoll` would see it.
    pub fn include_current(&self, thread: &Thread, blocked: SignalSet) {
        if self.signal != 0
            && thread.timer.get().is_none()
            && !blocked.contains(self.signal)
            && self.is_still_ours()
        {
            self.create_timer(thread);
        }
    }

    fn create_timer(&self, thread: &Thread) {
        const TO_THREAD: usize = 4;
        let tid = thread.tid.load(Relaxed);
        let event = [COOKIE, self.signal as usize | TO_THREAD << 32, tid as usize, 0, 0, 0, 0, 0];
        let period = 1_000_000_000 / u64::from(SAMPLES_PER_SECOND);
        let mut timer: c_int = 0;
        // SAFETY: the arrays are laid out as `sigevent` and `itimerspec`, and `timer` is written.
        unsafe {
            if sys::call(
                sys::TIMER_CREATE,
                [sys::thread_cpu_clock(tid), at(&event), at(&raw mut timer)],
            )
            .is_ok()
            {
                thread.timer.set(Some(timer));
                _ = sys::call(sys::TIMER_SETTIME, [timer as usize, 0, at(&[0, period, 0, period])]);
            }
        }
    }

    pub fn read_clock(&mut self) {
        if let (Some(was), Some(now)) = (self.clock_was, sys::clock_ns(sys::PROCESS_CPU_CLOCK)) {
            (self.cpu_ns, self.clock_was) = (self.cpu_ns + now.saturating_sub(was), Some(now));
        }
    }
}

pub fn delete_timer(thread: &Thread) {
    // SAFETY: the timer is ours.
    thread.timer.take().map(|timer| unsafe { sys::call(sys::TIMER_DELETE, [timer as usize]) });
}

fn installed(signal: i32) -> Option<usize> {
    let mut action = SignalAction { handler: 0, mask: [0; 16], flags: 0, restorer: 0 };
    // SAFETY: it only fills in `action`.
    (unsafe { sys::sigaction(signal, None, Some(&mut action)) } == 0).then_some(action.handler)
}

fn install(signal: i32, handler: usize) {
    const WITH_INFO_ON_SIGNAL_STACK_RESTARTING: c_int = 4 | 0x0800_0000 | 0x1000_0000;
    let flags = if handler > IGNORE { WITH_INFO_ON_SIGNAL_STACK_RESTARTING } else { 0 };
    // SAFETY: the handler is a `Handler`, or one of the two constants.
    unsafe {
        sys::sigaction(
            signal,
            Some(&SignalAction { handler, mask: [u64::MAX; 16], flags, restorer: 0 }),
            None,
        )
    };
}

pub extern "C" fn on_signal(signal: c_int, info: &TimerSignal, context: *const u8) {
    const FROM_TIMER: c_int = -2;
    THIS.handlers_running.fetch_add(1, SeqCst);
    if info.code == FROM_TIMER && info.value == COOKIE {
        // SAFETY: the kernel passes a `ucontext_t`, which has the program counter there.
        let address = unsafe { context.add(hook::PC_IN_CONTEXT).cast::<usize>().read() };
        if let Some(process) = THIS.process.get() {
            take_sample(process, address, 1 + info.overrun.max(0) as u64);
        }
    } else if signal != SIGURG {
        // Without us, this signal would have ended the process.
        install(signal, DEFAULT);
        // SAFETY: it takes no pointers.
        _ = unsafe {
            sys::call(sys::TGKILL, [sys::pid() as usize, sys::tid() as usize, signal as usize])
        };
    }
    THIS.handlers_running.fetch_sub(1, SeqCst);
}

fn take_sample(process: &Process, address: usize, periods: u64) {
    process.with(|state| {
        let samples = if periods <= MOST_PERIODS { periods } else { 0 };
        state.sampler.all_samples += samples;
        if state.sampler.runtime_text.contains(&address) {
            state.sampler.runtime_samples += samples;
        }
        state.sampler.read_clock();
        state.add_samples(address, samples);
        state.publish_totals();
    });
}

/// Waits until no thread can be inside this instance's handler, which is about to be unmapped and
/// is no longer installed. The count misses the handler's first and last instructions, so each
/// thread must also be seen asleep or running on, before and after.
pub fn wait_for_handlers(process: &Process) {
    let mut patience = 20_000;
    let mut wait_until = |is_done: &dyn Fn() -> bool| {
        while patience > 0 && !is_done() {
            patience -= 1;
            sys::sleep(100_000);
        }
    };
    for _ in 0..2 {
        let threads = process.with(|state| state.threads.all()).into_iter().flatten();
        for tid in threads
            .filter(|thread| thread.is_running())
            .map(|thread| thread.tid.load(Relaxed))
            .filter(|&tid| tid != sys::tid())
        {
            let clock = || sys::clock_ns(sys::thread_cpu_clock(tid));
            let has_run_on = clock().map(|now| now + 50_000);
            let status =
                || process.with(|state| files::task_status(tid, &mut state.scratch[0])).flatten();
            wait_until(&|| clock() > has_run_on || !matches!(status(), Some((b'R' | b'D', _))));
        }
        wait_until(&|| THIS.handlers_running.load(SeqCst) == 0);
    }
}
