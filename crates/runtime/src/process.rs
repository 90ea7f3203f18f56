//! The state that all instances in a process share, and the lock that guards part of it.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use arcprof_abi::link::Link;
use arcprof_abi::live::{Header, Pause};
use arcprof_abi::text::Strings;

use crate::config::Config;
use crate::live::{Extent, Live};
use crate::memory::{self, Arena};
use crate::modules::{Module, Modules};
use crate::sampler::Sampler;
use crate::sys::{self, Errno, Result, SignalsBlocked};
use crate::text::Text;
use crate::threads::{self, Directory};
use crate::{files, hook};

/// What counting needs, none of which takes the lock. It is never freed: threads may still be
/// counting while the process exits.
pub struct Process {
    pub directory: &'static Directory,
    /// `arcprof record` takes the samples and reads the live file, so only calls are counted.
    pub is_recorded: bool,
    /// Its destructor tells us that a thread has ended.
    pub thread_key: Option<u32>,
    pub arena: Arena,
    pub modules: Modules,
    /// The part of the live file that is being filled.
    pub extent: Link<Extent>,
    pub lost_calls: AtomicU64,
    pub all_samples: AtomicU64,
    pub runtime_samples: AtomicU64,
    /// The module of the preloaded instance. That sees every `dlclose`, so with it callers in
    /// any module can be trusted.
    pub shared_runtime: Link<Module>,
    /// The loader tells us of each module, so an address in none of them is in none at all.
    pub knows_all_modules: AtomicBool,
    pub is_confined: AtomicBool,
    /// 0 in a forked child that has not needed it yet.
    pub pid: AtomicU32,
    /// Of the whole process, while one lasts under a recorder.
    pub pause: Link<Pause>,
    /// What handled each of the two signals before the sampler did.
    pub displaced_handlers: [AtomicUsize; 2],
    /// Whether the lock's holder cannot be interrupted.
    has_blocked_signals: AtomicBool,
    state: UnsafeCell<State>,
}

pub struct State {
    pub process: &'static Process,
    pub config: Config,
    pub live: Live,
    pub sampler: Sampler,
    /// The size of the code whose calls are counted.
    pub profiled_text: usize,
    /// How many searches for unloaded modules have begun.
    pub sweeps: u64,
    pub is_forked: bool,
    /// A gmon file could not be written, so the live file must stay.
    pub has_unwritten_counts: bool,
    pub has_marker: bool,
    has_complained: bool,
    parent: Option<&'static Header>,
    pub scratch: [Text; 2],
}

impl Process {
    /// `folder` is that of the recording, if there is one.
    pub fn create(folder: Option<&[u8]>, environment: Strings) -> Result<&'static Self> {
        const WIPE_ON_FORK: usize = 18;
        let directory = memory::map(size_of::<Directory>())?.cast::<Directory>();
        let process = memory::map(size_of::<Self>())?.cast::<Self>();
        // SAFETY: the pages are new and mapped for ever. Zeros are valid for every field but the
        // references and the options, which are written here.
        unsafe {
            _ = sys::call(sys::MADVISE, [sys::at(directory), size_of::<Directory>(), WIPE_ON_FORK]);
            (*directory).belongs_to_this_process.store(true, Relaxed);
            (&raw mut (*process).directory).write(&*directory);
            (*process).is_recorded = folder.is_some();
            (*process).thread_key = threads::create_key();
            let state = UnsafeCell::raw_get(&raw const (*process).state);
            (&raw mut (*state).process).cast::<*const Self>().write(process);
            (&raw mut (*state).sampler).write(Sampler::default());
            (*state).live.reset();
            (*state).config.read(folder, environment);
            (*state).config.take_identity();
            (*process).pid.store((*state).config.pid, Relaxed);
            Ok(&*process)
        }
    }

    pub fn header(&self) -> Option<&'static Header> {
        self.extent.get().map(|extent| extent.header)
    }

    /// Runs `work` under the lock. `None` if this thread holds it already.
    ///
    /// Under a recorder this makes no system call, since it also runs in `exit`, and `work` must
    /// be something that a signal handler has no reason to jump out of.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.locked(!self.is_recorded, work)
    }

    /// The same, for work that interrupts the program at any point.
    #[inline(always)]
    pub fn with_signals_blocked<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        self.locked(true, work)
    }

    #[inline(always)]
    fn locked<T>(&self, blocks: bool, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        let blocked = self.lock(blocks)?;
        // SAFETY: the lock is ours, and is not taken twice.
        let result = work(unsafe { &mut *self.state.get() });
        self.unlock(blocked);
        Some(result)
    }

    /// Whether we have called the host, through its own `memcpy` or `calloc`. That call is not
    /// the host's to count.
    pub fn is_called_by_runtime(&self) -> bool {
        self.directory.lock.load(Relaxed) == hook::thread_pointer()
            && self.has_blocked_signals.load(Relaxed)
    }

    #[inline(never)]
    fn lock(&self, blocks: bool) -> Option<Option<SignalsBlocked>> {
        let (lock, me) = (&self.directory.lock, hook::thread_pointer());
        (lock.load(Relaxed) != me).then_some(())?;
        let blocked = blocks.then(SignalsBlocked::new).filter(SignalsBlocked::are_blocked);
        let mut attempts = 0u32;
        while lock.compare_exchange_weak(0, me, Acquire, Relaxed).is_err() {
            attempts = attempts.saturating_add(1);
            // Sleeping, not yielding, lets a holder of lower priority finish.
            if attempts > 200 { sys::sleep(20_000) } else { core::hint::spin_loop() }
        }
        self.has_blocked_signals.store(blocked.is_some(), Relaxed);
        if !self.directory.belongs_to_this_process.swap(true, Relaxed) {
            // SAFETY: the lock is ours.
            unsafe { &mut *self.state.get() }.become_child();
        }
        Some(blocked)
    }

    #[inline(never)]
    fn unlock(&self, _until_now: Option<SignalsBlocked>) {
        // SAFETY: the lock is still ours.
        unsafe { &mut *self.state.get() }.report_live_failure();
        self.has_blocked_signals.store(false, Relaxed);
        self.directory.lock.store(0, Release);
    }

    /// Runs in a forked child, once for each instance.
    pub fn after_fork(&self) {
        // Under a recorder it does no harm to do this again, and it saves a system call.
        if self.is_recorded || self.pid.load(Relaxed) != sys::pid() {
            self.directory.wipe();
            self.with(|_| ());
        }
    }

    pub fn lose_calls(&self, calls: u64) {
        self.lost_calls.fetch_add(calls, Relaxed);
        self.header().inspect(|header| _ = header.lost_calls.fetch_add(calls, Relaxed));
    }
}

impl State {
    /// Keeps the modules, and leaves the parent's counts behind.
    fn become_child(&mut self) {
        let process = self.process;
        self.parent = process.header().filter(|_| self.live.has_file()).or(self.parent);
        for total in [&process.lost_calls, &process.all_samples, &process.runtime_samples] {
            total.store(0, Relaxed);
        }
        process.pid.store(0, Relaxed);
        self.live.reset();
        // A recorder adds all processes up, so the child goes on filling its parent's file. That
        // takes no system call, no privilege and no access to the folder.
        if process.is_recorded {
            return;
        }
        process.extent.set(None);
        self.config.take_identity();
        process.pid.store(self.config.pid, Relaxed);
        (self.config.is_child, self.is_forked, self.has_unwritten_counts) = (true, true, false);
        if self.sampler.restart_in_child() {
            _ = self.current_thread();
        }
    }

    fn report_live_failure(&mut self) {
        let Some(error) = self.live.unreported.take() else { return };
        if let (false, Some(parent)) = (self.live.has_file(), self.parent) {
            parent.lost_children.fetch_add(1, Relaxed);
        }
        // A recorder finds out for itself, and the program's output stays its own.
        if !self.process.is_recorded {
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
}
