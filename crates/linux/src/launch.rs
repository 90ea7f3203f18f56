//! Starts a command, but holds it before its `exec` so that it can be watched from the start.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result, anyhow, bail};
use arcprof_abi::text::Strings;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork, getegid, geteuid};

/// The file that a shell would run for `name`.
pub fn find_program(name: &Path) -> Result<PathBuf> {
    let shown = name.display();
    let has_folder = name.parent() != Some(Path::new(""));
    match which::which(name) {
        Ok(path) => Ok(path),
        Err(_) if !has_folder && name.is_file() => {
            bail!("cannot run {shown}: not found in PATH; write ./{shown}")
        }
        Err(_) if !has_folder => {
            bail!("cannot run {shown}: command not found; check its name and PATH")
        }
        Err(_) if name.is_dir() => {
            bail!("cannot run {shown}: it is a folder; name the program in it")
        }
        Err(_) if name.exists() => bail!("cannot run {shown}: it is not executable; try chmod +x"),
        Err(_) => bail!("cannot run {shown}: file not found; check the path"),
    }
}

/// Whether running `program` changes the user, the group or the capabilities.
pub fn gains_privileges(program: &Path) -> bool {
    let has_capabilities = |path: CString| {
        let name = c"security.capability";
        // SAFETY: both strings end in null, and with no buffer the call only returns a size.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
    };
    let Ok(file) = program.metadata() else { return false };
    (file.mode() & libc::S_ISUID != 0 && file.uid() != geteuid().as_raw())
        || (file.mode() & libc::S_ISGID != 0 && file.gid() != getegid().as_raw())
        || (!geteuid().is_root()
            && CString::new(program.as_os_str().as_bytes()).is_ok_and(has_capabilities))
}

/// The command as one could type it again.
pub fn command_line(command: &[OsString]) -> String {
    let quote = |word: &OsString| {
        let word = word.to_string_lossy();
        let is_plain = !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "_-+=.,/:@%".contains(c));
        if is_plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// The program's own status, or 128 plus the signal that ended it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Following a thread takes descriptors. Call it after the program is forked.
pub fn raise_descriptor_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

/// A child that has not yet run the command. Dropping it ends the child.
pub struct HeldChild {
    pid: Pid,
    program: PathBuf,
    /// Taken when the child is let go.
    gate: Option<PipeWriter>,
    failure: PipeReader,
}

impl HeldChild {
    /// `variables` are appended to our own environment, which is passed on exactly as it is.
    pub fn new(command: &[OsString], variables: &[(OsString, OsString)]) -> Result<Self> {
        let program = find_program(Path::new(command.first().context("no command was given")?))?;
        let own = own_environment().iter().map(|entry| OsStr::from_bytes(entry.to_bytes()).into());
        let added = variables.iter().map(|(name, value)| [&**name, value].join("=".as_ref()));
        let argv = StringList::new(command.iter().cloned())?;
        let envp = StringList::new(own.chain(added))?;
        let path = CString::new(program.clone().into_os_string().into_vec())?;
        let ((mut waiting, gate), (failure, mut reporting)) = (io::pipe()?, io::pipe()?);
        let (mut unready, readying) = io::pipe()?;

        // SAFETY: the child makes only async-signal-safe calls before it execs or exits.
        match unsafe { fork() }.context("cannot start a process")? {
            ForkResult::Parent { child } => {
                drop(readying);
                _ = unready.read_to_end(&mut Vec::new());
                Ok(Self { pid: child, program, gate: Some(gate), failure })
            }
            // SAFETY: the arrays end in null and their strings outlive the call. The closed
            // descriptors are not used or dropped again, since this arm never returns.
            ForkResult::Child => unsafe {
                libc::close(gate.as_raw_fd());
                libc::close(readying.as_raw_fd());
                if waiting.read_exact(&mut [0]).is_ok() {
                    crate::signals::restore_inherited();
                    libc::execvpe(path.as_ptr(), argv.pointers.as_ptr(), envp.pointers.as_ptr());
                    _ = reporting.write_all(&nix::errno::Errno::last_raw().to_ne_bytes());
                }
                libc::_exit(127)
            },
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Lets the child go, and returns once its `exec` has succeeded. The caller must reap it.
    pub fn release(mut self) -> Result<Pid> {
        let gate = self.gate.take();
        gate.expect("only `release` takes the gate")
            .write_all(&[1])
            .context("the new process died early")?;
        let mut code = [0; 4];
        if self.failure.read_exact(&mut code).is_err() {
            return Ok(self.pid);
        }
        let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(code));
        let remedy = if cause.kind() == io::ErrorKind::NotFound {
            "; its interpreter is missing"
        } else {
            ""
        };
        Err(anyhow!("cannot run {}: {cause}{remedy}", self.program.display()))
    }
}

impl Drop for HeldChild {
    fn drop(&mut self) {
        if self.gate.is_some() {
            _ = kill(self.pid, Signal::SIGKILL);
            _ = nix::sys::wait::waitpid(self.pid, None);
        }
    }
}

/// Unlike `std::env::vars_os`, it keeps entries that have no `=`.
pub fn own_environment() -> Strings {
    // SAFETY: arcprof never changes its environment.
    unsafe { Strings::new(libc::environ.cast_const().cast()) }
}

/// Strings as `execve` takes them.
pub struct StringList {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl StringList {
    pub fn new(strings: impl Iterator<Item = OsString>) -> Result<Self> {
        let strings: Vec<_> =
            strings.map(|string| CString::new(string.into_vec())).collect::<Result<_, _>>()?;
        let pointers = strings.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { _strings: strings, pointers })
    }

    pub fn with_strings<T>(&self, work: impl FnOnce(Strings) -> T) -> T {
        // SAFETY: the pointers end in null, and they and their strings outlive `work`.
        work(unsafe { Strings::new(self.pointers.as_ptr()) })
    }
}
