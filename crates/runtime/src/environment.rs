//! Takes the recorder's variables out of the environment, so that the program sees only its own.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use arcprof_abi::elf::SHARED_NOTE;
use arcprof_abi::preload::Recording;
use arcprof_abi::text::Strings;

use crate::text::Text;
use crate::{IS_SHARED, instance, libc, loader};

pub type List = *const *const c_char;

struct Inherited {
    is_set: AtomicBool,
    runtime_and_folder: UnsafeCell<[Text; 2]>,
    harmless_filters: AtomicU32,
}

// SAFETY: the texts are written once, before `is_set`, and only read after it.
unsafe impl Sync for Inherited {}

static INHERITED: Inherited = Inherited {
    is_set: AtomicBool::new(false),
    runtime_and_folder: UnsafeCell::new([Text::EMPTY; 2]),
    harmless_filters: AtomicU32::new(0),
};

/// The recording whose variables this instance has taken.
pub fn recording() -> Option<Recording<'static>> {
    INHERITED.is_set.load(Acquire).then_some(())?;
    // SAFETY: they are never written again.
    let [runtime, folder] = unsafe { &*INHERITED.runtime_and_folder.get() };
    Some(Recording {
        runtime: runtime.as_path().ok()?,
        folder: folder.as_path().ok()?,
        harmless_filters: INHERITED.harmless_filters.load(Relaxed),
    })
}

/// The variables in `list`. A setuid process has none.
///
/// # Safety
/// `list` must be null or the environment.
pub unsafe fn trusted(list: List) -> Strings {
    const AT_SECURE: usize = 23;
    // SAFETY: the caller's promise.
    if libc::auxiliary(AT_SECURE) == 0 { unsafe { Strings::new(list) } } else { Strings::EMPTY }
}

/// The folder of the recording that this process is part of. Only `instance::start` calls it.
///
/// # Safety
/// `list` must be null or the environment.
pub unsafe fn join_recording(list: List) -> Option<&'static CStr> {
    // The shared runtime may be of another release than this object, and may not have started yet.
    let mut ask = None;
    if !IS_SHARED {
        loader::each(|object| {
            ask = object.own_note(SHARED_NOTE).or(ask);
            false
        });
    }
    let Some(ask) = ask else {
        // SAFETY: the caller's promise.
        unsafe { take_variables(list) };
        return recording().map(|recording| recording.folder);
    };
    // SAFETY: the note leads to a `folder_for_other_instances`, which gives null or a lasting string.
    unsafe {
        let folder = core::mem::transmute::<usize, extern "C" fn() -> *const c_char>(ask)();
        (!folder.is_null()).then(|| CStr::from_ptr(folder))
    }
}

pub extern "C" fn folder_for_other_instances() -> *const c_char {
    instance::start();
    recording().map_or(ptr::null(), |recording| recording.folder.as_ptr())
}

unsafe fn take_variables(list: List) -> Option<()> {
    const AT_IGNORE: usize = 1;
    // SAFETY: the caller's promise.
    let entries = || unsafe { trusted(list) }.iter();
    let mut pairs = entries().zip(entries().skip(1)).enumerate();
    let (index, ours, recording) = pairs.find_map(|(index, pair)| {
        Some((index, [pair.0, pair.1], Recording::of_variables(pair.into())?))
    })?;
    // Another copy of the shared runtime may have been preloaded by hand; one is as good as the other.
    // SAFETY: `is_set` is still false, since an instance starts once.
    let [runtime, folder] = unsafe { &mut *INHERITED.runtime_and_folder.get() };
    runtime.set(recording.runtime.to_bytes());
    folder.set(recording.folder.to_bytes());
    INHERITED.harmless_filters.store(recording.harmless_filters, Relaxed);
    INHERITED.is_set.store(true, Release);

    let ours = ours.map(|entry| (entry.as_ptr(), entry.count_bytes()));
    let end = entries().count();
    // SAFETY: the list and its strings are writable, and `index + 2 <= end`. The two freed slots
    // become the list's end and a harmless first entry of the auxiliary vector, for those who
    // look for that after the list.
    unsafe {
        let list = list.cast_mut();
        (index + 2..=end).for_each(|from| list.add(from - 2).write_volatile(*list.add(from)));
        list.add(end - 1).write(ptr::without_provenance(AT_IGNORE));
        // They would still show in /proc/self/environ.
        ours.into_iter().for_each(|(entry, length)| entry.cast_mut().write_bytes(0, length));
    }
    Some(())
}

#[cfg(not(artifact = "object"))]
pub fn allow_one_more_filter() {
    INHERITED.harmless_filters.fetch_add(1, Relaxed);
}
