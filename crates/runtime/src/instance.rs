//! This copy of the runtime: how it starts and ends.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crate::counting::count_calls;
use crate::memory::Link;
use crate::process::Process;
use crate::threads::Directory;
use crate::{IS_SHARED, discovery, loader, sampler, sys};

#[repr(C)]
pub struct Instance {
    /// Where the fast path begins. Empty before the start and during a pause.
    pub directory: Link<Directory>,
    pub is_paused: AtomicBool,
    pub process: Link<Process>,
    pub handler: sampler::Handler,
    pub handlers_running: AtomicU32,
    pub is_in_executable: AtomicBool,
    has_begun: AtomicBool,
    has_ended: AtomicBool,
}

pub static THIS: Instance = Instance {
    directory: Link::empty(),
    is_paused: AtomicBool::new(false),
    process: Link::empty(),
    handler: sampler::on_signal,
    handlers_running: AtomicU32::new(0),
    is_in_executable: AtomicBool::new(false),
    has_begun: AtomicBool::new(false),
    has_ended: AtomicBool::new(false),
};

/// The lowest priority runs before the module's own constructors, and after its destructors.
#[used]
#[unsafe(link_section = ".init_array.00000")]
static CONSTRUCTOR: extern "C" fn() = on_load;
#[used]
#[unsafe(link_section = ".fini_array.00000")]
static DESTRUCTOR: extern "C" fn() = on_unload;

/// Calls that come before the start, as those of an ifunc resolver do: (site, target, count).
static EARLY_CALLS: [(AtomicUsize, AtomicUsize, AtomicU64); 256] =
    [const { (AtomicUsize::new(0), AtomicUsize::new(0), AtomicU64::new(0)) }; _];
static EARLY_CALLS_LOST: AtomicU64 = AtomicU64::new(0);

/// Where the fast path goes when it finds no record.
pub extern "C" fn count_slowly(site: usize, target: usize) {
    // Other libraries' constructors run before ours, and may start threads and make any number of calls.
    let process =
        THIS.process.get().or_else(|| (IS_SHARED && is_libc_ready()).then(start).flatten());
    match process {
        Some(process) => count_calls(process, site, target, 1),
        None => keep_early_call(site, target),
    }
}

fn is_libc_ready() -> bool {
    // SAFETY: the first read is of our own static. It holds its link-time value until this module
    // is relocated, and only after that can libc's variable be reached.
    unsafe {
        ptr::read_volatile(&CONSTRUCTOR) as usize == on_load as *const () as usize
            && !sys::environ.is_null()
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

extern "C" fn on_load() {
    let Some(process) = start() else { return };
    for (site, target, count) in &EARLY_CALLS {
        if count.load(Relaxed) > 0 {
            count_calls(process, site.load(Relaxed), target.load(Relaxed), count.swap(0, Relaxed));
        }
    }
    process.with(|state| {
        state.lost_calls += EARLY_CALLS_LOST.load(Relaxed);
        state.publish_totals();
    });
}

/// Joins or creates the shared state, the first time. `None` while that is under way.
pub fn start() -> Option<&'static Process> {
    if THIS.has_begun.swap(true, Relaxed) {
        return THIS.process.get();
    }
    let process = discovery::find_process().or_else(|| Process::create().ok())?;
    let home = loader::containing(on_load as *const () as usize)?;
    THIS.is_in_executable.store(home.is_executable(), Relaxed);
    THIS.process.set(Some(process));
    process.with(|state| {
        let Ok(module) = state.load(&home) else { return };
        module.instance.set(Some(&THIS));
        if IS_SHARED {
            state.sees_unloading = true;
            state.sampler.runtime_text =
                module.text.start + module.bias..module.text.end + module.bias;
        } else {
            state.watch(module, &THIS);
        }
    });
    set_paused(THIS.is_paused.load(Relaxed));
    // SAFETY: libc forgets the handler when this module is unloaded.
    unsafe { sys::pthread_atfork(None, None, Some(after_fork)) };
    Some(process)
}

extern "C" fn after_fork() {
    THIS.process.get().map(Process::after_fork);
}

pub fn set_paused(is_paused: bool) {
    let is_paused = is_paused || THIS.has_ended.load(Relaxed);
    THIS.is_paused.store(is_paused, Relaxed);
    THIS.directory.set(THIS.process.get().filter(|_| !is_paused).map(|process| process.directory));
}

extern "C" fn on_unload() {
    let is_exiting = IS_SHARED || THIS.is_in_executable.load(Relaxed);
    // A function that is registered now runs after the destructors of all the other modules.
    // SAFETY: neither the executable nor the shared runtime is ever unmapped.
    if !is_exiting || unsafe { sys::__cxa_atexit(end, ptr::null_mut(), ptr::null_mut()) } != 0 {
        end(ptr::null_mut());
    }
}

extern "C" fn end(_: *mut c_void) {
    let Some(process) = THIS.process.get() else { return };
    let may_be_unmapped = !IS_SHARED && !THIS.is_in_executable.load(Relaxed);
    let had_signals = process.with(|state| {
        // A recorder reads the counts after the very last call.
        if state.config.is_recorded && !may_be_unmapped {
            return false;
        }
        THIS.has_ended.store(true, Relaxed);
        set_paused(true);
        let had_signals = state.sampler.is_handled_by(&THIS);
        let is_ours = |instance: &Instance| ptr::eq(instance, &THIS);
        let ours = state.modules.loaded().filter(|module| {
            module.is_served_by(&THIS) || module.instance.get().is_some_and(is_ours)
        });
        ours.for_each(|module| state.unload(module));

        // The oldest instance is likely to stay longest.
        let heir = state.modules.loaded().filter_map(|module| module.instance.get()).last();
        state.sampler.hand_over(&THIS, heir, &state.threads);
        if heir.is_none() && may_be_unmapped {
            discovery::leave_signpost(process, state);
        }
        had_signals
    });
    if may_be_unmapped && had_signals == Some(true) {
        sampler::wait_for_handlers(process);
    }
}
