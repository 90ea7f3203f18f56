//! Where this process's files go, decided once, before the host can change folder or environment.

use arcprof_abi::text::{self, Strings};

use crate::files;
use crate::modules::Module;
use crate::sys;
use crate::text::Text;

pub const SAMPLES_PER_SECOND: u32 = 1000;

pub struct Config {
    /// The absolute path that every file name extends.
    stem: Text,
    has_prefix: bool,
    /// Another process of this run has a claim to `gmon.out`.
    pub is_child: bool,
    pub pid: u32,
    /// Tells this process image from all others, whatever their ids.
    pub token: u64,
}

impl Config {
    /// `folder` is that of the recording, if there is one.
    pub fn read(&mut self, folder: Option<&[u8]>, environment: Strings) {
        let prefix = environment.values(b"GMON_OUT_PREFIX=").find(|value| !value.is_empty());
        self.has_prefix = prefix.is_some();
        match (folder, prefix) {
            (Some(folder), _) => self.stem.set(folder).push(b"/gmon.out"),
            (None, Some(prefix @ [b'/', ..])) => self.stem.set(prefix),
            (None, prefix) => {
                self.stem.set_to_working_folder().push(b"/").push(prefix.unwrap_or(b"gmon.out"))
            }
        };
    }

    pub fn take_identity(&mut self) {
        const REAL_TIME: usize = 0;
        self.pid = sys::pid();
        self.token =
            text::hash(&sys::clock_ns(REAL_TIME).unwrap_or(0).to_ne_bytes()) ^ u64::from(self.pid);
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
