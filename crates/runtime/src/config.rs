//! Where this process's files go, decided once, before the host can change folder or environment.

use core::ffi::CStr;

use crate::files;
use crate::modules::Module;
use crate::sys;
use crate::text::{self, Text};

pub const SAMPLES_PER_SECOND: u32 = 1000;

pub struct Config {
    /// The absolute path that every file name extends.
    stem: Text,
    has_prefix: bool,
    /// `arcprof record` takes the samples and reads the live file, so only calls are counted.
    pub is_recorded: bool,
    /// Another process of this run has a claim to `gmon.out`.
    pub is_child: bool,
    pub pid: u32,
    /// Tells this process image from all others, whatever their ids.
    pub token: u64,
}

impl Config {
    pub fn read(&mut self) {
        let (folder, prefix) = (variable(b"ARCPROF_LIVE_DIR="), variable(b"GMON_OUT_PREFIX="));
        (self.is_recorded, self.has_prefix) = (folder.is_some(), prefix.is_some());
        match (folder, prefix) {
            (Some(folder), _) => self.stem.set(folder).push(b"/gmon.out"),
            (None, Some(prefix @ [b'/', ..])) => self.stem.set(prefix),
            (None, prefix) => {
                self.stem.set_to_working_folder().push(b"/").push(prefix.unwrap_or(b"gmon.out"))
            }
        };
        self.take_identity();
    }

    pub fn take_identity(&mut self) {
        const REAL_TIME: usize = 0;
        self.pid = sys::pid();
        self.token =
            text::hash(&sys::clock_ns(REAL_TIME).unwrap_or(0).to_ne_bytes()) ^ u64::from(self.pid);
    }

    pub fn frequency(&self) -> u32 {
        if self.is_recorded { 0 } else { SAMPLES_PER_SECOND }
    }

    /// A program that a profiled one has started knows that only by its ancestor's live file.
    pub fn look_for_profiled_ancestor(&mut self, scratch: &mut Text) {
        let mut id = self.pid;
        while let (false, Some((_, parent @ 1..))) =
            (self.is_child, files::task_status(id, scratch))
        {
            id = parent;
            self.live_path(scratch, parent, 1);
            self.is_child = files::exists(scratch);
        }
    }

    fn with_pid<'a>(&self, path: &'a mut Text, pid: u32) -> &'a mut Text {
        path.set(self.stem.bytes()).push(b".").push_number(pid.into())
    }

    pub fn live_path(&self, path: &mut Text, pid: u32, ordinal: u32) {
        self.with_pid(path, pid).push_ordinal(ordinal).push(b".live");
    }

    pub fn temporary_path(&self, path: &mut Text) {
        self.with_pid(path, self.pid).push(b".tmp");
    }

    pub fn gmon_path(&self, path: &mut Text, module: &Module) {
        match module.is_executable {
            true if self.has_prefix || self.is_child => self.with_pid(path, self.pid),
            true => path.set(self.stem.bytes()),
            false => self
                .with_pid(path, self.pid)
                .push(b".")
                .push(module.file_name())
                .push_ordinal(module.ordinal),
        };
    }
}

/// The value of a variable that is set and not empty. A setuid process has none.
fn variable(name_and_sign: &[u8]) -> Option<&'static [u8]> {
    const AT_SECURE: u64 = 23;
    // SAFETY: `environ` is null, or a list of C strings that ends in null. Callers copy the value at once.
    unsafe {
        let entries = Some(sys::environ)
            .filter(|entries| !entries.is_null() && sys::getauxval(AT_SECURE) == 0)?;
        let mut entries =
            (0..).map(|index| *entries.add(index)).take_while(|entry| !entry.is_null());
        entries
            .find_map(|entry| CStr::from_ptr(entry).to_bytes().strip_prefix(name_and_sign))
            .filter(|value| !value.is_empty())
    }
}
