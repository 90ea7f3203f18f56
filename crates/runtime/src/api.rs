//! The C interface: glibc's from `<sys/gmon.h>`, and ours from `arcprof.h`.
//!
//! Under `arcprof record` only pausing and resuming have an effect: the recorder has the files.

use core::ffi::c_int;

use crate::instance::{self, THIS};
use crate::process::State;
use crate::{IS_SHARED, loader, pause};

// With default visibility, glibc's functions would silently win in a library.
#[cfg(artifact = "object")]
core::arch::global_asm!(
    ".hidden monstartup, __monstartup, _mcleanup, moncontrol, __moncontrol",
    ".hidden arcprof_pause, arcprof_resume, arcprof_snapshot",
);

fn standalone<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    instance::start().filter(|process| !process.is_recorded)?.with(work)
}

fn start_range(low: usize, high: usize, afresh: bool) {
    if let Some(object) = loader::intersecting(low..high) {
        standalone(|state| {
            state.watch_range(&object, low..high, &THIS, afresh);
            THIS.set_paused(false);
        });
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn monstartup(low: usize, high: usize) {
    start_range(low, high, true);
}

/// What the start-up code of a `-pg` executable calls.
#[unsafe(no_mangle)]
pub extern "C" fn __monstartup(low: usize, high: usize) {
    start_range(low, high, false);
}

/// `_mcleanup`, given its return address.
pub extern "C" fn clean_up(caller: usize) {
    standalone(|state| {
        let served = || state.process.modules.watched().filter(|module| module.is_served_by(&THIS));
        let (calling, served) = (served().find(|module| module.holds(caller)), served());
        let is_in_library = THIS.may_be_unmapped();
        match calling {
            Some(module) if IS_SHARED => state.stop(module),
            // Probably `exit`, after which destructors still run; the files are written again then.
            None if !is_in_library => served
                .filter(|module| module.range().is_some())
                .for_each(|module| _ = state.write(module)),
            _ => served.for_each(|module| state.stop(module)),
        }
    });
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn moncontrol(is_on: c_int) {
    instance::start().inspect(|process| pause::set(process, is_on == 0));
}

#[unsafe(no_mangle)]
pub extern "C" fn __moncontrol(is_on: c_int) {
    moncontrol(is_on);
}

#[unsafe(no_mangle)]
pub extern "C" fn arcprof_pause() {
    moncontrol(0);
}

#[unsafe(no_mangle)]
pub extern "C" fn arcprof_resume() {
    moncontrol(1);
}

#[unsafe(no_mangle)]
pub extern "C" fn arcprof_snapshot() -> c_int {
    let failures = standalone(|state| {
        state.process.modules.watched().filter(|module| !state.write(module)).count()
    });
    if failures == Some(0) { 0 } else { -1 }
}
