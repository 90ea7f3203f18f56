//! Gives a setuid program the privileges that the kernel withholds from a traced one.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use arcprof_isa::native::ptrace::{calling, is_64_bit, sp};
use arcprof_linux::procfs::{self, Memory};
use arcprof_linux::ptrace::{Follow, Pace, Tracee};

use crate::inject::Injector;

/// Call it at `Stop::Executed`, and release the thread. Before any of the program's code, it then
/// makes the same `execve` again, with the arguments that the first has put on its stack.
pub fn repeat_exec(tracee: Tracee, follow: Follow) -> Result<()> {
    let (name, mut buffer) = (procfs::auxiliary_value(tracee.0, libc::AT_EXECFN), [0; 4096]);
    let path = CStr::from_bytes_until_nul(Memory::for_reading(tracee.0)?.read(name, &mut buffer))?;
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    let process = Path::new("/proc").join(tracee.to_string());
    let seen = match path.strip_prefix("/") {
        Ok(relative) => process.join("root").join(relative),
        Err(_) => process.join("cwd").join(path),
    };
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino()));
    ensure!(identity(&seen)? == identity(&process.join("exe"))?, "its path leads to another file");
    ensure!(is_64_bit(&tracee.registers()?), "it is a 32-bit program");

    let instruction = Injector::new(tracee, follow)?.instruction;
    // The first call's result would overwrite the number of the second.
    tracee.advance(Pace::ToSyscall)?;
    let registers = tracee.registers()?;
    let ([count], vector) = (tracee.read_words(sp(&registers))?, sp(&registers) + 8);
    let arguments = [name, vector, vector + 8 * (count + 1)];
    Ok(tracee.set_registers(calling(registers, instruction, libc::SYS_execve, &arguments))?)
}
