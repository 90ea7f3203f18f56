//! Pausing and resuming. A recorder takes its samples from outside, so it is told the times.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use arcprof_abi::link::Link;
use arcprof_abi::live::{Namespaces, PAUSE_SITE, Pause};

use crate::instance::THIS;
use crate::process::Process;
use crate::{libc, sys};

pub fn set(process: &Process, is_paused: bool) {
    // A child of `_Fork` or `clone` has run no fork handler, and would speak for its parent.
    if process.is_recorded && !process.directory.belongs_to_this_process.load(Relaxed) {
        process.with(|_| ());
    }
    after_fork(process);
    let is_whole_process = process.is_recorded && !THIS.may_be_unmapped();
    if is_whole_process {
        let instances = process.modules.loaded().filter_map(|module| module.instance.get());
        instances.for_each(|instance| instance.set_paused(is_paused));
    } else {
        THIS.set_paused(is_paused);
    }
    let slot = if is_whole_process { &process.pause } else { &THIS.pause };
    match is_paused {
        true if process.is_recorded => _ = begin(process, slot),
        _ => end(process, slot),
    }
}

/// A forked child is paused if its parent was, and has to say so itself.
pub fn after_fork(process: &Process) {
    for slot in [&process.pause, &THIS.pause] {
        if slot.get().is_some_and(|pause| pause.pid.load(Relaxed) != own_pid(process)) {
            slot.set(None);
            begin(process, slot);
        }
    }
}

/// Runs `exec` with the pause ended, since the next program knows nothing of it.
#[cfg(not(artifact = "object"))]
pub fn lifted<T>(process: &Process, exec: impl FnOnce() -> T) -> T {
    // After `vfork` the pause is the parent's.
    let is_ours = process.pause.get().is_some_and(|it| it.pid.load(Relaxed) == sys::pid().into());
    if is_ours {
        end(process, &process.pause);
    }
    let failure = exec();
    if is_ours {
        begin(process, &process.pause);
    }
    failure
}

/// 0 if it is unknown, or if the live file would give it or our times another meaning.
fn own_pid(process: &Process) -> u64 {
    const FOREIGN: u32 = u32::MAX;
    if process.pid.load(Relaxed) == 0 {
        let is_foreign = process.header().is_some_and(|header| {
            let (theirs, ours) = (header.namespaces, Namespaces::of_this_process());
            theirs.pid_inode != 0 && ours.pid_inode != 0 && theirs != ours
        });
        process.pid.store(if is_foreign { FOREIGN } else { sys::pid() }, Relaxed);
    }
    Some(process.pid.load(Relaxed)).filter(|&pid| pid != FOREIGN).unwrap_or(0).into()
}

fn begin(process: &Process, slot: &Link<Pause>) -> Option<()> {
    slot.get().is_none().then_some(())?;
    let (start, thread) = (now_ns(process), process.thread()?);
    let record = process.with_room(&|| thread.unused_record(process))?;
    // SAFETY: a pause is laid out like a record, and both hold only atomics.
    let pause = unsafe { &*ptr::from_ref(record).cast::<Pause>() };
    pause.site.store(PAUSE_SITE, Relaxed);
    pause.pid.store(own_pid(process), Relaxed);
    if ptr::eq(slot, &THIS.pause) {
        pause.module.store(THIS.home.get()?.number, Relaxed);
    }
    slot.replace(None, Some(pause)).then(|| pause.start_ns.store(start, Release))
}

pub fn end(process: &Process, slot: &Link<Pause>) {
    if let Some(pause) = slot.get().filter(|pause| slot.replace(Some(pause), None)) {
        pause.end_ns.store(now_ns(process), Release);
    }
}

/// The coarse clock never needs a system call, nor the cycle counter, which strict seccomp forbids.
fn now_ns(process: &Process) -> u64 {
    const MONOTONIC: i32 = 1;
    const MONOTONIC_COARSE: i32 = 6;
    let clock = if process.is_confined.load(Relaxed) { MONOTONIC_COARSE } else { MONOTONIC };
    let mut time = [0; 2];
    // SAFETY: it writes a `timespec`, which is two words.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time[0] * 1_000_000_000 + time[1]
}
