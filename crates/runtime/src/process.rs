//! The state that all instances in a process share, and the lock that guards it.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::config::Config;
use crate::layout::Header;
use crate::live::Live;
use crate::memory::{self, Arena};
use crate::modules::Modules;
use crate::sampler::Sampler;
use crate::sys::{self, Errno, Result, SignalSet};
use crate::text::Text;
use crate::threads::{Directory, Threads};
use crate::{files, hook};

/// It is never freed: threads may still be counting while the process exits.
pub struct Process {
    pub directory: &'static Directory,
    state: UnsafeCell<State>,
}

pub struct State {
    pub directory: &'static Directory,
    pub config: Config,
    pub arena: Arena,
    pub live: Live,
    pub modules: Modules,
    pub threads: Threads,
    pub sampler: Sampler,
    pub lost_calls: u64,
    /// The preloaded instance sees every `dlclose`, so callers in any module can be trusted.
    pub sees_unloading: bool,
    pub is_forked: bool,
    /// A gmon file could not be written, so the live file must stay.
    pub has_unwritten_counts: bool,
    pub has_signpost: bool,
    has_complained: bool,
    parent: Option<&'static Header>,
    pub scratch: [Text; 2],
    /// The thread's blocked signals before it took the lock.
    pub blocked_before: SignalSet,
}

impl Process {
    pub fn create() -> Result<&'static Self> {
        const WIPE_ON_FORK: usize = 18;
        let directory = memory::map(size_of::<Directory>())?.cast::<Directory>();
        let process = memory::map(size_of::<Self>())?.cast::<Self>();
        // SAFETY: the pages are new and mapped for ever. Zeros are valid for every field but the
        // two references, which are written first, and the options, which are set next.
        let process = unsafe {
            _ = sys::call(sys::MADVISE, [sys::at(directory), size_of::<Directory>(), WIPE_ON_FORK]);
            (&raw mut (*process).directory).write(&*directory);
            (&raw mut (*UnsafeCell::raw_get(&raw const (*process).state)).directory)
                .write(&*directory);
            &*process
        };
        process.directory.belongs_to_this_process.store(true, Relaxed);
        process.with(|state| {
            state.config.read();
            state.live.reset();
            state.threads.start();
            state.sampler = Sampler::default();
        });
        Ok(process)
    }

    /// Runs `work` under the lock, with signals blocked, so that a handler that is itself profiled
    /// cannot come in between. `None` if this thread holds the lock: then we have called the host,
    /// through its own `memcpy` or `calloc`, and that call is not the host's to count.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        let state = self.lock()?;
        // SAFETY: the lock is ours, and is not taken twice.
        let result = work(unsafe { &mut *state });
        self.unlock();
        Some(result)
    }

    #[inline(never)]
    fn lock(&self) -> Option<*mut State> {
        let (lock, me) = (&self.directory.lock, hook::thread_pointer());
        (lock.load(Relaxed) != me).then_some(())?;
        let blocked_before = SignalSet::ALL.block();
        let mut attempts = 0u32;
        while lock.compare_exchange_weak(0, me, Acquire, Relaxed).is_err() {
            attempts += 1;
            // Sleeping, not yielding, lets a holder of lower priority finish.
            if attempts > 200 { sys::sleep(20_000) } else { core::hint::spin_loop() }
        }
        // SAFETY: the lock is ours.
        let state = unsafe { &mut *self.state.get() };
        state.blocked_before = blocked_before;
        if !self.directory.belongs_to_this_process.swap(true, Relaxed) {
            state.become_child();
        }
        Some(self.state.get())
    }

    #[inline(never)]
    fn unlock(&self) {
        // SAFETY: the lock is still ours.
        let state = unsafe { &mut *self.state.get() };
        state.report_live_failure();
        let blocked_before = state.blocked_before;
        self.directory.lock.store(0, Release);
        blocked_before.block();
    }

    /// Runs in a forked child, once for each instance.
    pub fn after_fork(&self) {
        // SAFETY: the child has no other thread.
        if unsafe { (*self.state.get()).config.pid } != sys::pid() {
            self.directory.wipe();
            self.with(|_| ());
        }
    }
}

impl State {
    /// Keeps the modules, and leaves the parent's counts behind.
    fn become_child(&mut self) {
        self.parent = self.live.header_in_file().or(self.parent);
        self.config.take_identity();
        (self.config.is_child, self.is_forked) = (true, true);
        (self.lost_calls, self.has_unwritten_counts) = (0, false);
        self.live.reset();
        self.arena.abandon();
        self.threads.forget_all();
        self.modules.all().for_each(|module| module.is_in_live_file.set(false));
        if self.sampler.restart_in_child() {
            _ = self.current_thread();
        }
    }

    fn report_live_failure(&mut self) {
        let Some(error) = self.live.unreported.take() else { return };
        let has_file = self.live.header_in_file().is_some();
        if let (false, Some(parent)) = (has_file, self.parent) {
            parent.lost_children.fetch_add(1, Relaxed);
        }
        // The recorder learns of it from a header, and the program's output stays its own.
        if !(self.config.is_recorded && (has_file || self.parent.is_some())) {
            self.scratch[0].set(self.live.path.bytes());
            self.complain(error);
        }
    }

    /// Says, once in a process, that the file named in `scratch[0]` could not be written.
    pub fn complain(&mut self, error: Errno) {
        if !core::mem::replace(&mut self.has_complained, true) {
            let [path, message] = &mut self.scratch;
            files::complain(path, error, message);
        }
    }

    /// Copies the totals to where a reader finds them after a crash.
    pub fn publish_totals(&self) {
        if let Some(header) = self.live.header() {
            header.cpu_ns.store(self.sampler.cpu_ns, Relaxed);
            header.all_samples.store(self.sampler.all_samples, Relaxed);
            header.runtime_samples.store(self.sampler.runtime_samples, Relaxed);
            header.lost_calls.store(self.lost_calls, Relaxed);
        }
    }
}
