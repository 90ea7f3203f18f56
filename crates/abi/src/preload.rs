//! How the runtime gets into a program of a recording.
//!
//! Nothing is inherited. The recorder decides for the command, and the runtime for each `exec` after
//! it. If the program is to have the runtime, two variables are appended to its environment, and the
//! runtime takes them out again before the program's own code runs.

use core::ffi::CStr;

use crate::program::{Obstacle, Program};
use crate::sys::{self, Errno, File};
use crate::text::{self, Strings};

/// Its value is the number of seccomp filters that are known to be harmless, a colon, and the folder.
const RECORDING: &[u8] = b"ARCPROF_RECORDING=";
/// The loader heeds the last one, and `getenv` finds the first.
const PRELOAD: &[u8] = b"LD_PRELOAD=";
const LOADER_REPORTS: [&[u8]; 3] = [b"LD_TRACE_LOADED_OBJECTS=", b"LD_DEBUG=", b"LD_AUDIT="];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recording<'a> {
    /// Empty in a program that has only the linked runtime.
    pub runtime: &'a CStr,
    /// Where the live files go.
    pub folder: &'a CStr,
    /// How many seccomp filters a process may have before it counts as confined.
    pub harmless_filters: u32,
}

/// What a program is to be given.
pub struct Variables<'a> {
    recording: Recording<'a>,
    /// What is preloaded ahead of the runtime. `None` if the runtime is linked in instead.
    ahead: Option<&'a [u8]>,
}

impl<'a> Recording<'a> {
    /// Reads the last two entries of an environment, if they are what [`Variables`] wrote.
    pub fn of_variables([first, second]: [&'a CStr; 2]) -> Option<Self> {
        let tail = |entry: &'a CStr, start: usize| {
            let rest = entry.to_bytes_with_nul().get(start..).filter(|rest| !rest.is_empty())?;
            // SAFETY: the end of a C string is one too.
            Some(unsafe { CStr::from_bytes_with_nul_unchecked(rest) })
        };
        let filters = second.to_bytes().strip_prefix(RECORDING)?;
        let folder =
            tail(second, RECORDING.len() + filters.iter().position(|&it| it == b':')? + 1)?;
        let runtime = match first.to_bytes().strip_prefix(PRELOAD) {
            Some(list) => {
                let start = list.iter().rposition(|&byte| byte == b':').map_or(0, |at| at + 1);
                tail(first, PRELOAD.len() + start)?
            }
            None => (first.to_bytes() == RECORDING).then_some(c"")?,
        };
        Some(Self { runtime, folder, harmless_filters: text::number(filters, 10) as u32 })
    }

    /// Whether this thread has a seccomp filter that we know nothing about.
    pub fn is_confined(&self) -> bool {
        crate::seccomp::filters_in_force() > self.harmless_filters
    }

    /// `None` if the program has no use for the runtime, or belongs to a recording of its own.
    pub fn variables_for(
        self,
        program: &'a Program,
        environment: Strings,
    ) -> Result<Option<Variables<'a>>, Obstacle> {
        let last = |name| environment.values(name).last().filter(|value| !value.is_empty());
        let theirs = last(PRELOAD);
        let ahead = match program.obstacle {
            None => Some(theirs.or(program.sanitizer()).unwrap_or_default()),
            Some(_) if program.has_runtime => None,
            Some(obstacle) => return Err(obstacle),
        };
        if last(RECORDING).is_some() || !(program.may_want_runtime || theirs.is_some()) {
            return Ok(None);
        }
        if ahead.is_some() && LOADER_REPORTS.into_iter().any(|name| last(name).is_some()) {
            return Err(Obstacle::LoaderReports);
        }
        if !self.can_write_folder() || (ahead.is_some() && !self.can_load_runtime()) {
            return Err(Obstacle::OutOfReach);
        }
        Ok(Some(Variables { recording: self, ahead }))
    }

    /// Like the program after its `exec`, `faccessat` has no capabilities unless it is root's.
    fn can_access(path: &CStr, mode: usize) -> bool {
        // SAFETY: the path ends in a NUL.
        unsafe { sys::call(sys::FACCESSAT, [sys::AT_FDCWD, sys::at(path), mode]) }.is_ok()
    }

    fn can_write_folder(&self) -> bool {
        const WRITE_AND_SEARCH: usize = 3;
        const READ_WRITE: usize = 2;
        // Landlock shows only when a file is opened. Not every file system has nameless files.
        let trial = || File::open(sys::AT_FDCWD, self.folder, sys::O_TMPFILE | READ_WRITE, 0o600);
        Self::can_access(self.folder, WRITE_AND_SEARCH)
            && !matches!(trial(), Err(Errno::DENIED | Errno::NO_SPACE))
    }

    fn can_load_runtime(&self) -> bool {
        const READ: usize = 4;
        const NO_EXEC: u64 = 8;
        let Ok(file) = File::for_reading(self.runtime) else { return false };
        let mut file_system = [0u64; 15];
        // SAFETY: `struct statfs` is no larger.
        let known = unsafe { sys::call(sys::FSTATFS, [file.0, sys::at(&raw mut file_system)]) };
        let mount_flags = file_system[10];
        known.is_ok() && mount_flags & NO_EXEC == 0 && Self::can_access(self.runtime, READ)
    }
}

impl Variables<'_> {
    /// Gives `put` the two entries, each ended by a NUL. There are always two, because that many
    /// can be taken out without cutting off the auxiliary vector, which follows them.
    pub fn write(&self, put: &mut dyn FnMut(&[u8])) {
        match self.ahead {
            Some(ahead) => {
                let colon: &[u8] = if ahead.is_empty() { b"" } else { b":" };
                for part in [PRELOAD, ahead, colon, self.recording.runtime.to_bytes()] {
                    put(part);
                }
            }
            None => put(RECORDING),
        }
        put(b"\0");
        put(RECORDING);
        text::write_number(self.recording.harmless_filters.into(), put);
        put(b":");
        put(self.recording.folder.to_bytes_with_nul());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_read_back_as_they_were_written() {
        let recording =
            Recording { runtime: c"/lib/r.so", folder: c"/tmp/a:b c", harmless_filters: 12 };
        for (ahead, first, runtime) in [
            (Some(&b""[..]), c"LD_PRELOAD=/lib/r.so", recording.runtime),
            (Some(b"a.so:b.so c.so"), c"LD_PRELOAD=a.so:b.so c.so:/lib/r.so", recording.runtime),
            (None, c"ARCPROF_RECORDING=", c""),
        ] {
            let mut bytes = Vec::new();
            Variables { recording, ahead }.write(&mut |part| bytes.extend(part));
            let entries = bytes.split_inclusive(|&byte| byte == 0);
            let entries: Vec<_> =
                entries.map(|it| CStr::from_bytes_with_nul(it).unwrap()).collect();
            assert_eq!(entries[0], first);
            assert_eq!(
                Recording::of_variables(entries.try_into().unwrap()),
                Some(Recording { runtime, ..recording })
            );
        }
        assert_eq!(Recording::of_variables([c"A=1", c"ARCPROF_RECORDING=0:/tmp"]), None);
        assert_eq!(Recording::of_variables([c"LD_PRELOAD=/lib/r.so", c"A=1"]), None);
    }
}
