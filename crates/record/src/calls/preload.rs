//! Gets the runtime into the command. From there on the runtime passes itself on, by the same rules.

use std::ffi::{CString, OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arcprof_abi::preload::Recording;
use arcprof_abi::program::{Obstacle, Program};
use arcprof_abi::text::Strings;
use arcprof_abi::{seccomp, sys};
use arcprof_linux::launch::{StringList, own_environment};

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

pub fn inspect(program: &Path) -> Program {
    Program::inspect(sys::AT_FDCWD, &c_path(program), Strings::EMPTY)
}

/// What is to be appended to the environment of `command`, whose file is `program`.
pub(super) fn variables(
    runtime: &Path,
    folder: &Path,
    program: &Path,
    command: &[OsString],
) -> Vec<(OsString, OsString)> {
    let Ok(arguments) = StringList::new(command.iter().cloned()) else { return Vec::new() };
    let mut inspected =
        arguments.with_strings(|it| Program::inspect(sys::AT_FDCWD, &c_path(program), it));
    if inspected.obstacle == Some(Obstacle::OtherFormat) && is_text(program) {
        // This is what runs a script without a `#!` line.
        inspected = inspect("/bin/sh".as_ref());
    }
    let (runtime, folder) = (&c_path(runtime), &c_path(folder));
    let recording = Recording { runtime, folder, harmless_filters: seccomp::filters_in_force() };
    let mut bytes = Vec::new();
    if let Ok(Some(variables)) = recording.variables_for(&inspected, own_environment()) {
        variables.write(&mut |part| bytes.extend(part));
    }
    let pair = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    bytes.split(|&byte| byte == 0).filter_map(pair).collect()
}

fn is_text(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(80).read_to_end(&mut head));
    read.is_ok() && !head.contains(&0)
}
