//! The options that say whose work to observe, shared by `record`, `top` and `stat`.

use std::ffi::OsString;
use std::path::PathBuf;

use arcprof_record::Target;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Subject {
    /// Processes that are running, with all their threads and descendants
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = id())]
    #[arg(conflicts_with_all = ["tid", "cgroup", "all"])]
    pid: Vec<u32>,

    /// Only these threads, which are running
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', value_parser = id())]
    #[arg(conflicts_with_all = ["cgroup", "all"])]
    tid: Vec<u32>,

    /// All that runs in this cgroup and those below it
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,

    /// All that runs on this machine; beside --cgroup it has no effect
    #[arg(short, long, alias = "all-cpus")]
    all: bool,

    /// The program to run, with its arguments. Beside another target it only says for how long
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

pub fn id() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i32::MAX.into())
}

/// clap's own usage line would run the targets together.
pub fn usage(command: &str) -> String {
    let start = format!("arcprof {command} [OPTIONS]");
    let others = "(-p PID,... | -t TID,... | --cgroup DIR | -a) [-- COMMAND...]";
    format!("{start} -- COMMAND...\n       {start} {others}")
}

impl Subject {
    pub fn target(&self) -> Target {
        match self {
            Self { pid, .. } if !pid.is_empty() => Target::Processes(pid.clone()),
            Self { tid, .. } if !tid.is_empty() => Target::Threads(tid.clone()),
            Self { cgroup: Some(folder), .. } => Target::Cgroup(folder.clone()),
            Self { all: true, .. } => Target::Machine,
            _ => Target::Command(self.command.clone()),
        }
    }

    /// The command, unless it is the target.
    pub fn side_command(&self) -> &[OsString] {
        if matches!(self.target(), Target::Command(_)) { &[] } else { &self.command }
    }
}
