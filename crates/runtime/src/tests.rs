//! The runtime's tables, memory and file names, driven directly.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use arcprof_abi::live::RETIRED;
use arcprof_abi::text::Strings;

use crate::live::{LEAST_ROOM, MOST_ROOM};
use crate::memory::{CACHE_LINE, GRANULE};
use crate::process::Process;
use crate::sys::Errno;
use crate::text::Text;
use crate::threads::Key;

/// A process under a recorder, with this much room in a live file in the folder.
fn recorded(room: usize) -> (&'static Process, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().as_os_str().as_bytes();
    let process = Process::create(Some(path), Strings::EMPTY).unwrap();
    assert!(process.with(|state| state.reserve(room)).unwrap().is_ok());
    (process, folder)
}

fn key(number: usize) -> Key {
    Key { site: 0x1000 + 5 * number, target: 0x9000 + number % 7, site_module: 1, target_module: 1 }
}

/// The counts by site, over all threads.
fn counts(process: &Process) -> BTreeMap<usize, u64> {
    let mut counts = BTreeMap::new();
    for record in process.directory.records().filter(|record| record.count.load(Relaxed) > 0) {
        *counts.entry(Key::of(record).site).or_default() += record.count.load(Relaxed);
    }
    counts
}

#[test]
fn a_table_keeps_one_record_for_each_key_while_it_grows() {
    let (process, _folder) = recorded(MOST_ROOM);
    let thread = process.thread().unwrap();
    let record = |number| std::ptr::from_ref(thread.record(key(number), process).unwrap());
    let first: Vec<_> = (0..5000).map(record).collect();
    assert!((0..5000).map(record).eq(first));
    assert!(thread.mask.load(Relaxed) >= 5000);
    assert_eq!(process.directory.records().filter(|it| Key::of(it).site != 0).count(), 5000);
}

#[test]
fn a_retired_record_comes_back_only_for_its_own_modules() {
    let (process, _folder) = recorded(LEAST_ROOM);
    let record = |key| process.thread().unwrap().record(key, process).unwrap();
    let old = record(key(1));
    old.target.fetch_or(RETIRED, Relaxed);
    assert!(!std::ptr::eq(record(Key { target_module: 2, ..key(1) }), old));
    assert_ne!(old.target.load(Relaxed) & RETIRED, 0);
    assert!(std::ptr::eq(record(key(1)), old));
    assert_eq!(old.target.load(Relaxed), key(1).target);
}

#[test]
fn threads_lose_no_count_while_the_live_file_grows() {
    let (process, folder) = recorded(LEAST_ROOM);
    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let before = file.metadata().unwrap().len();
    // The threads share a process as they do in the runtime, which no type tells the compiler.
    let address = std::ptr::from_ref(process).expose_provenance();
    let count = || {
        // SAFETY: it is never freed, and counting is made for many threads.
        let process = unsafe { &*std::ptr::with_exposed_provenance::<Process>(address) };
        let thread = process.thread().unwrap();
        for number in 0..20_000 {
            let record = process.with_room(&|| thread.record(key(number), process)).unwrap();
            record.count.fetch_add(number as u64 + 1, Relaxed);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count)));
    let expected = (0..20_000).map(|number| (key(number).site, 4 * (number as u64 + 1)));
    assert!(counts(process).into_iter().eq(expected));
    assert!(file.metadata().unwrap().len() > before);
}

#[test]
fn the_table_of_an_ended_thread_passes_on_with_its_counts() {
    let (process, _folder) = recorded(LEAST_ROOM);
    let ended = process.thread().unwrap();
    ended.record(key(1), process).unwrap().count.store(7, Relaxed);
    ended.owner.store(0, Relaxed);
    assert!(process.directory.current().is_none());
    let next = process.thread().unwrap();
    assert_eq!(next.record(key(1), process).unwrap().count.load(Relaxed), 7);
    assert_eq!(process.directory.threads().count(), 1);
}

#[test]
fn the_arena_gives_zeroed_aligned_bytes_only_once() {
    let (process, _folder) = recorded(LEAST_ROOM);
    for size in [0, 1, 63, 65, GRANULE, 3, 40 * GRANULE, 1] {
        let bytes: &mut [u8] = process.arena.slice(size).unwrap();
        assert!(bytes.as_ptr().addr().is_multiple_of(CACHE_LINE) && bytes.len() == size);
        assert!(bytes.iter().all(|&byte| byte == 0));
        bytes.fill(0xff);
    }
}

#[test]
fn files_are_named_by_the_recording_or_else_by_the_prefix() {
    let live_path = |folder: Option<&[u8]>, variable: &CStr| {
        let list = [variable.as_ptr(), std::ptr::null()];
        // SAFETY: the list ends in null, and outlives its use.
        let process = Process::create(folder, unsafe { Strings::new(list.as_ptr()) }).unwrap();
        let mut path = Text::EMPTY;
        process.with(|state| state.config.live_path(&mut path, 41, 2));
        String::from_utf8(path.bytes().into()).unwrap()
    };
    let here = std::env::current_dir().unwrap().display().to_string();
    assert_eq!(live_path(Some(b"/run"), c"GMON_OUT_PREFIX=/x"), "/run/gmon.out.41.2.live");
    assert_eq!(live_path(None, c"GMON_OUT_PREFIX=/x/é"), "/x/é.41.2.live");
    assert_eq!(live_path(None, c"GMON_OUT_PREFIX=x"), format!("{here}/x.41.2.live"));
    assert_eq!(live_path(None, c"GMON_OUT_PREFIX="), format!("{here}/gmon.out.41.2.live"));
}

#[test]
fn a_path_that_is_too_long_is_an_error_and_not_a_shorter_path() {
    let mut text = Text::EMPTY;
    assert_eq!(text.set(&[b'a'; 4095]).as_path().unwrap().count_bytes(), 4095);
    assert!(text.push(b"b").as_path() == Err(Errno::NAME_TOO_LONG));
    assert_eq!(text.set(b"a").push_ordinal(1).push_ordinal(12).as_path().unwrap(), c"a.12");
}
