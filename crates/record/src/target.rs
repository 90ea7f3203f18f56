//! Whose work is observed.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use arcprof_linux::launch::command_line;
use arcprof_linux::procfs;
use arcprof_probe::live;

pub enum Target {
    Command(Vec<OsString>),
    /// Processes that run already, with their descendants.
    Processes(Vec<u32>),
    /// Threads that run already, and nothing that they start.
    Threads(Vec<u32>),
    Cgroup(PathBuf),
    Machine,
}

impl Target {
    pub(crate) fn title(&self) -> String {
        let each = |noun, ids: &[u32]| {
            let one = |id: &u32| format!("{} ({noun} {id})", command_line(&procfs::arguments(*id)));
            Vec::from_iter(ids.iter().map(one)).join(", ")
        };
        match self {
            Self::Command(command) => command_line(command),
            Self::Processes(pids) => each("process", pids),
            Self::Threads(tids) => each("thread", tids),
            Self::Cgroup(folder) => format!("cgroup {}", folder.display()),
            Self::Machine => "all processes".into(),
        }
    }

    /// The processes that were named or whose threads were, each once.
    pub fn processes(&self) -> Result<Vec<u32>> {
        let (Self::Processes(ids) | Self::Threads(ids)) = self else { return Ok(Vec::new()) };
        if let (Self::Threads(_), Some(tid)) = (self, ids.iter().find(|&&id| procfs::is_dead(id))) {
            bail!("there is no thread {tid}; find its id with `ps -eL`");
        }
        procfs::running_processes(ids)
    }

    pub(crate) fn to_probe(&self) -> Result<live::Target> {
        match self {
            Self::Command(command) => Ok(live::Target::Command(command.clone())),
            Self::Processes(pids) => Ok(live::Target::Processes(pids.clone())),
            _ => bail!("probes need a command or a process"),
        }
    }
}

pub fn open_cgroup(path: &Path) -> Result<File> {
    let (shown, remedy) = (path.display(), "name a folder under /sys/fs/cgroup");
    let folder =
        File::open(path).map_err(|error| anyhow!("cannot open {shown}: {error}; {remedy}"))?;
    ensure!(path.join("cgroup.procs").exists(), "{shown} is not a cgroup; {remedy}");
    Ok(folder)
}
