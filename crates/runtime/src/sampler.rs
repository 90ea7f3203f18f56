//! Sampling without a recorder: each thread that runs profiled code gets a timer on its own CPU clock.
//!
//! Such a timer is fair between threads, fires only while its thread runs, so that it interrupts
//! no system call, and does not outlast an exec. `setitimer` has none of these properties.

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::config::SAMPLES_PER_SECOND;
use crate::instance::{Instance, THIS};
use crate::process::Process;
use crate::signal::{self, Claim, TimerSignal};
use crate::sys::{self, at};
use crate::threads::Thread;
use crate::{files, hook};

#[derive(Default)]
pub struct Sampler {
    claim: Option<Claim>,
    /// The one before. It is kept, since under qemu-user its signals may be on their way to other
    /// threads, where ignoring them does not discard them.
    former: Option<Claim>,
    /// The instance whose handler is used. `None` while there is no sampling.
    handler: Option<&'static Instance>,
    /// The CPU time of the process while it was meant to be sampled.
    pub cpu_ns: u64,
    clock_was: Option<u64>,
}

impl Sampler {
    pub fn start(&mut self, process: &Process, instance: &'static Instance) {
        if self.handler.is_none() {
            self.clock_was = sys::clock_ns(sys::PROCESS_CPU_CLOCK);
            self.handler = Some(instance);
            self.claim_signal(process);
        }
    }

    pub fn stop(&mut self, process: &Process) {
        self.read_clock();
        process.directory.threads().for_each(delete_timer);
        self.claim.take().inspect(Claim::release);
        self.former.take().inspect(Claim::release);
        (self.handler, self.clock_was) = (None, None);
    }

    /// Moves all timers to another signal, if glibc has taken ours or has readied a safer one.
    fn claim_signal(&mut self, process: &Process) {
        let Some(instance) = self.handler else { return };
        let Some(new) = Claim::better_than(self.claim, instance.handler, process) else { return };
        let old = self.claim.replace(new);
        for thread in process.directory.threads() {
            delete_timer(thread);
            if thread.is_running() {
                self.create_timer(process, thread);
            }
        }
        if old.is_some_and(|old| old.signal != new.signal) {
            self.former = old;
        }
    }

    /// Makes sure that signals no longer go to the code of `leaving`.
    pub fn hand_over(
        &mut self,
        process: &Process,
        leaving: &Instance,
        heir: Option<&'static Instance>,
    ) {
        match heir {
            _ if !self.is_handled_by(leaving) => {}
            Some(heir) => {
                self.claim.iter_mut().for_each(|claim| claim.hand_over(heir.handler));
                self.former.take().inspect(Claim::release);
                self.handler = Some(heir);
            }
            None => self.stop(process),
        }
    }

    pub fn is_handled_by(&self, instance: &Instance) -> bool {
        self.handler.is_some_and(|handler| ptr::eq(handler, instance))
    }

    /// A child inherits the handler but no timers. Returns whether it needs one.
    pub fn restart_in_child(&mut self) -> bool {
        (self.cpu_ns, self.clock_was) = (0, self.clock_was.map(|_| 0));
        self.handler.is_some()
    }

    pub fn include(&mut self, process: &Process, thread: &Thread) {
        self.claim_signal(process);
        self.create_timer(process, thread);
    }

    fn create_timer(&self, process: &Process, thread: &Thread) {
        const TO_THREAD: usize = 4;
        let (Some(claim), None) = (self.claim, thread.timer.get()) else { return };
        let tid = thread.tid.load(Relaxed);
        let event =
            [at(process), claim.signal as usize | TO_THREAD << 32, tid as usize, 0, 0, 0, 0, 0];
        let period = 1_000_000_000 / u64::from(SAMPLES_PER_SECOND);
        let mut timer: c_int = 0;
        let arguments = [sys::thread_cpu_clock(tid), at(&event), at(&raw mut timer)];
        // SAFETY: the arrays are laid out as `sigevent` and `itimerspec`, and `timer` is written.
        unsafe {
            if sys::call(sys::TIMER_CREATE, arguments).is_ok() {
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

/// Like counting, it makes no system call.
pub extern "C" fn on_signal(signal: c_int, info: &TimerSignal, context: *const u8) {
    const FROM_TIMER: c_int = -2;
    let Some(process) = THIS.process.get() else { return };
    if info.code != FROM_TIMER || info.value != at(process) {
        if let Some(handler) = signal::displaced_handler(process, signal) {
            handler(signal, info, context);
        }
        return;
    }
    THIS.handlers_running.fetch_add(1, SeqCst);
    // SAFETY: the kernel passes a `ucontext_t`, which has the program counter there.
    let address = unsafe { context.add(hook::PC_IN_CONTEXT).cast::<usize>().read() };
    // Timers fire at the kernel's tick, with a count of the periods missed.
    take_sample(process, address, 1 + info.overrun.max(0) as u64);
    THIS.handlers_running.fetch_sub(1, SeqCst);
}

fn take_sample(process: &Process, address: usize, samples: u64) {
    let is_in_runtime = process.shared_runtime.get().is_some_and(|module| module.holds(address));
    let in_runtime = if is_in_runtime { samples } else { 0 };
    let all = process.all_samples.fetch_add(samples, Relaxed) + samples;
    let runtime = process.runtime_samples.fetch_add(in_runtime, Relaxed) + in_runtime;
    process.add_samples(address, samples);
    if let Some(header) = process.header() {
        header.all_samples.fetch_max(all, Relaxed);
        header.runtime_samples.fetch_max(runtime, Relaxed);
    }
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
        for tid in process
            .directory
            .threads()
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
