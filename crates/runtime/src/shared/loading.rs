//! Follows the modules that come and go, so that all is ready before their first call.
//!
//! The loader calls an empty function around each change, for debuggers. We make that jump here.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use arcprof_abi::elf::LINKED_NOTE;

use super::code;
use super::link_map::{self, LinkMap, Next};
use crate::hook::HOOKS;
use crate::instance::THIS;
use crate::loader::{self, LoadedObject};
use crate::modules::Status;
use crate::process::Process;

/// How many modules each namespace had when the loader last called. It only appends or removes.
static MODULE_COUNTS: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; _];
/// Until there is profiled code, a process is spared the list of modules and the live file.
static HAS_PROFILED_CODE: AtomicBool = AtomicBool::new(false);
/// It cannot be, if a debugger has a breakpoint there or code may not be changed.
static IS_HOOKED: AtomicBool = AtomicBool::new(false);
static ARE_HOOKS_REDIRECTED: AtomicBool = AtomicBool::new(false);
static NEXT_DLCLOSE: Next = Next::new();

pub fn install(process: &Process) {
    NEXT_DLCLOSE.address(b"dlclose");
    let hook = link_map::namespaces().next().and_then(|main| code::empty_function(main.hook));
    let is_hooked = hook.is_some_and(|hook| code::redirect(hook, on_change as *const () as usize));
    IS_HOOKED.store(is_hooked, Relaxed);
    survey(process);
    if !is_hooked {
        link_map::libc().map(redirect_hooks);
    }
}

extern "C" fn on_change() {
    if link_map::namespaces().all(|namespace| namespace.is_consistent()) {
        THIS.process.get().map(survey);
        // Most processes never get here, and are spared the change.
        if HAS_PROFILED_CODE.load(Relaxed) && !ARE_HOOKS_REDIRECTED.swap(true, Relaxed) {
            link_map::libc().map(redirect_hooks);
        }
    }
}

/// Visits each module of all namespaces, from the first that `skipped` does not cover.
fn each(skipped: &[usize], visit: &mut dyn FnMut(&LinkMap, &LoadedObject)) {
    for (index, (namespace, &skipped)) in link_map::namespaces().zip(skipped).enumerate() {
        let mut maps = namespace.modules();
        if index > 0 {
            maps.skip(skipped).for_each(|map| _ = map.as_loaded_object().map(|it| visit(map, &it)));
            continue;
        }
        // The loader's two lists are in the same order.
        let mut position = 0;
        loader::each(|object| {
            maps.next().filter(|_| position >= skipped).inspect(|map| visit(map, object));
            position += 1;
            false
        });
    }
}

fn has_counted_code(map: &LinkMap) -> bool {
    map.imports(&|name| HOOKS.iter().any(|(hook, _)| *hook == name))
}

fn survey(process: &Process) {
    let (mut known, mut has_shrunk) = ([0; MODULE_COUNTS.len()], false);
    for ((namespace, count), known) in link_map::namespaces().zip(&MODULE_COUNTS).zip(&mut known) {
        let now = namespace.modules().count();
        *known = count.swap(now, Relaxed);
        has_shrunk |= now < *known;
    }
    if has_shrunk {
        sweep(process, &|visit| each(&[0; MODULE_COUNTS.len()], &mut |_, object| visit(object)));
    }
    if !HAS_PROFILED_CODE.load(Relaxed) {
        each(&known, &mut |map, object| {
            if has_counted_code(map) || object.own_note(LINKED_NOTE).is_some() {
                HAS_PROFILED_CODE.store(true, Relaxed);
            }
        });
        if !HAS_PROFILED_CODE.load(Relaxed) {
            return;
        }
        known.fill(0);
    }
    let mut knows_all = IS_HOOKED.load(Relaxed);
    each(&known, &mut |map, object| {
        if map.is_libc() && !link_map::libc().is_some_and(|main| core::ptr::eq(main, map)) {
            redirect_hooks(map);
        }
        let module = process.with(|state| {
            let module = state.load(object).ok()?;
            if module.status() == Status::Idle && has_counted_code(map) {
                state.watch(module, &THIS);
            }
            Some(module)
        });
        knows_all &= module.flatten().is_some();
    });
    process.knows_all_modules.store(knows_all, Relaxed);
}

/// A plugin that is loaded with `RTLD_DEEPBIND` or `dlmopen` finds libc's hooks ahead of ours.
fn redirect_hooks(libc: &LinkMap) {
    for (name, ours) in HOOKS {
        libc.function(name).map(|theirs| code::redirect(theirs, ours as usize));
    }
}

type Visitor<'a> = &'a mut dyn FnMut(&LoadedObject);

/// Finishes the modules that `list` no longer gives, before another takes their addresses.
fn sweep(process: &Process, list: &dyn Fn(Visitor)) {
    let modules = || process.modules.loaded().filter(|module| module.instance.get().is_none());
    if modules().next().is_none() {
        return;
    }
    let begun = process.with(|state| {
        state.sweeps += 1;
        state.sweeps
    });
    let Some(sweep) = begun else { return };
    list(&mut |object| {
        if let Some(module) = modules().find(|module| module.is(object)) {
            process.with(|_| module.last_seen.update(|seen| seen.max(sweep)));
        }
    });
    process.with(|state| {
        modules().filter(|it| it.last_seen.get() < sweep).for_each(|gone| state.unload(gone));
    });
}

/// Notices the modules that go, where the loader does not tell us.
///
/// # Safety
/// As for libc's `dlclose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    type Close = unsafe extern "C" fn(*mut c_void) -> c_int;
    let Some(next) = NEXT_DLCLOSE.address(b"dlclose") else { return -1 };
    // SAFETY: the next `dlclose` has this type, and the handle is the caller's promise.
    let result = unsafe { core::mem::transmute::<usize, Close>(next)(handle) };
    if let Some(process) = THIS.process.get().filter(|_| !IS_HOOKED.load(Relaxed)) {
        sweep(process, &|visit| {
            loader::each(|object| {
                visit(object);
                false
            })
        });
    }
    result
}
