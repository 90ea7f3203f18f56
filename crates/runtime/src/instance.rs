//! This copy of the runtime: how it starts and ends.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use arcprof_abi::link::Link;
use arcprof_abi::live::Pause;

use crate::environment::{self, List};
use crate::modules::Module;
use crate::process::Process;
use crate::threads::Directory;
use crate::{IS_SHARED, discovery, libc, loader, pause, sampler, signal, sys};

#[repr(C)]
pub struct Instance {
    /// Where the fast path begins. Empty before the start and during a pause.
    pub directory: Link<Directory>,
    pub is_paused: AtomicBool,
    pub process: Link<Process>,
    /// The module that it is part of.
    pub home: Link<Module>,
    /// Of that module alone, while one lasts under a recorder.
    pub pause: Link<Pause>,
    pub handler: signal::Handler,
    pub handlers_running: AtomicU32,
    has_begun: AtomicBool,
    has_ended: AtomicBool,
}

pub static THIS: Instance = Instance {
    directory: Link::empty(),
    is_paused: AtomicBool::new(false),
    process: Link::empty(),
    home: Link::empty(),
    pause: Link::empty(),
    handler: sampler::on_signal,
    handlers_running: AtomicU32::new(0),
    has_begun: AtomicBool::new(false),
    has_ended: AtomicBool::new(false),
};

impl Instance {
    pub fn set_paused(&self, is_paused: bool) {
        let is_paused = is_paused || self.has_ended.load(Relaxed);
        self.is_paused.store(is_paused, Relaxed);
        self.directory.set(self.process.get().filter(|_| !is_paused).map(|it| it.directory));
    }

    /// Whether it is linked into a library.
    pub fn may_be_unmapped(&self) -> bool {
        !IS_SHARED && !self.home.get().is_some_and(|home| home.is_executable)
    }
}

/// The lowest priority runs before the module's own constructors, and after its destructors.
#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array.00000"))]
static CONSTRUCTOR: extern "C" fn(c_int, List, List) = on_load;
#[used]
#[cfg_attr(not(test), unsafe(link_section = ".fini_array.00000"))]
static DESTRUCTOR: extern "C" fn() = on_unload;

/// Calls that come before the start, as those of an ifunc resolver do: (site, target, count).
static EARLY_CALLS: [(AtomicUsize, AtomicUsize, AtomicU64); 256] =
    [const { (AtomicUsize::new(0), AtomicUsize::new(0), AtomicU64::new(0)) }; _];
static EARLY_CALLS_LOST: AtomicU64 = AtomicU64::new(0);

/// Where the fast path goes when it finds no record.
pub extern "C" fn count_slowly(site: usize, target: usize) {
    // Other libraries' constructors may run before ours, start threads and make any number of calls.
    match if IS_SHARED { start() } else { THIS.process.get() } {
        Some(process) => process.count_calls(site, target, 1),
        None => keep_early_call(site, target),
    }
}

fn keep_early_call(site: usize, target: usize) {
    for (known_site, known_target, count) in &EARLY_CALLS {
        if known_target.compare_exchange(0, target, Relaxed, Relaxed).is_ok() {
            known_site.store(site, Relaxed);
        }
        if known_target.load(Relaxed) == target && known_site.load(Relaxed) == site {
            count.fetch_add(1, Relaxed);
            return;
        }
    }
    EARLY_CALLS_LOST.fetch_add(1, Relaxed);
}

/// The shared runtime's constructor runs before libc's, which sets `environ`.
extern "C" fn on_load(_: c_int, _: List, initial_environment: List) {
    let environment = Some(libc::environment()).filter(|list| !list.is_null() || !IS_SHARED);
    let Some(process) = start_with(environment.unwrap_or(initial_environment)) else { return };
    for (site, target, count) in &EARLY_CALLS {
        if count.load(Relaxed) > 0 {
            process.count_calls(site.load(Relaxed), target.load(Relaxed), count.swap(0, Relaxed));
        }
    }
    process.lose_calls(EARLY_CALLS_LOST.load(Relaxed));
}

/// Joins or creates the shared state, the first time. `None` while that is under way.
pub fn start() -> Option<&'static Process> {
    // Until libc is ready, only the shared runtime's constructor is given the environment.
    let is_too_early = || IS_SHARED && libc::environment().is_null();
    THIS.process.get().or_else(|| (!is_too_early()).then(|| start_with(libc::environment()))?)
}

fn start_with(list: List) -> Option<&'static Process> {
    if THIS.has_begun.swap(true, Relaxed) {
        return THIS.process.get();
    }
    #[cfg(not(artifact = "object"))]
    crate::shared::find_glibc()?;
    // SAFETY: the list is `environ`, or what glibc's loader has passed to the constructor.
    let (folder, variables) =
        unsafe { (environment::join_recording(list), environment::trusted(list)) };
    let create = || Process::create(folder.map(|folder| folder.to_bytes()), variables).ok();
    let process = discovery::find_process().or_else(create)?;
    sys::IS_CONFINED.set(Some(&process.is_confined));
    let home = loader::containing(on_load as *const () as usize)?;
    THIS.process.set(Some(process));
    process.with(|state| {
        let Ok(module) = state.load(&home) else { return };
        module.instance.set(Some(&THIS));
        THIS.home.set(Some(module));
        if IS_SHARED {
            process.shared_runtime.set(Some(module));
        } else {
            state.watch(module, &THIS);
        }
    });
    THIS.set_paused(THIS.is_paused.load(Relaxed) || process.pause.get().is_some());
    libc::run_in_forked_children(after_fork);
    #[cfg(not(artifact = "object"))]
    crate::shared::install(process);
    Some(process)
}

extern "C" fn after_fork() {
    if let Some(process) = THIS.process.get() {
        process.after_fork();
        pause::after_fork(process);
    }
}

extern "C" fn on_unload() {
    // A function that is registered now runs after the destructors of all the other modules.
    // SAFETY: neither the executable nor the shared runtime is ever unmapped.
    let defer = || unsafe { libc::__cxa_atexit(end, ptr::null_mut(), ptr::null_mut()) } == 0;
    if THIS.may_be_unmapped() || !defer() {
        end(ptr::null_mut());
    }
}

extern "C" fn end(_: *mut c_void) {
    let Some(process) = THIS.process.get() else { return };
    let may_be_unmapped = THIS.may_be_unmapped();
    // A recorder reads the counts after the very last call.
    if process.is_recorded && !may_be_unmapped {
        return;
    }
    pause::end(process, &THIS.pause);
    let had_signals = process.with(|state| {
        THIS.has_ended.store(true, Relaxed);
        THIS.set_paused(true);
        let had_signals = state.sampler.is_handled_by(&THIS);
        let is_ours = |instance: &Instance| ptr::eq(instance, &THIS);
        let ours = process.modules.loaded().filter(|module| {
            module.is_served_by(&THIS) || module.instance.get().is_some_and(is_ours)
        });
        ours.for_each(|module| state.unload(module));

        // The oldest instance is likely to stay longest.
        let heir = process.modules.loaded().filter_map(|module| module.instance.get()).last();
        state.sampler.hand_over(process, &THIS, heir);
        if heir.is_none() && may_be_unmapped {
            discovery::leave_marker(process, state);
        }
        had_signals
    });
    #[cfg(artifact = "object")]
    if may_be_unmapped {
        libc::forget_fork_handler();
    }
    if may_be_unmapped && had_signals == Some(true) {
        sampler::wait_for_handlers(process);
    }
}
