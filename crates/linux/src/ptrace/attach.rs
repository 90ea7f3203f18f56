//! Getting hold of threads without stopping them, and saying why that was refused.

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::unistd::{geteuid, gettid, getuid};

use super::alarm::SeizingAlarm;
use super::tracee::Tracee;
use crate::procfs::{self, Status};

/// What is wanted besides the threads, processes and programs that a thread starts.
#[derive(Clone, Copy, Default)]
pub struct Follow {
    /// A last stop before it ends.
    pub exit: bool,
    /// It is killed if we end first.
    pub dies_with_us: bool,
    /// Traps will be put in its code.
    pub sets_traps: bool,
    /// Its system calls are watched while it loads libraries, because the loader's hook may come only
    /// after relocation, which runs some of their code.
    pub libraries_before_relocation: bool,
    /// Its seccomp filters are out of force, which takes root.
    pub suspends_seccomp: bool,
    /// A descriptor of ours sends it this signal, which counts as a request to stop.
    pub wake_signal: Option<c_int>,
}

impl Follow {
    fn options(self) -> c_int {
        libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC
            | if self.exit { libc::PTRACE_O_TRACEEXIT } else { 0 }
            | if self.suspends_seccomp { libc::PTRACE_O_SUSPEND_SECCOMP } else { 0 }
            | if self.dies_with_us { libc::PTRACE_O_EXITKILL } else { 0 }
    }
}

impl Tracee {
    /// Returns false if it has ended, or is ours already because its creator was.
    pub(super) fn seize_with(self, options: c_int) -> Result<bool> {
        self.seized(self.command(libc::PTRACE_SEIZE as _, options))
    }

    fn seized(self, outcome: io::Result<()>) -> Result<bool> {
        let Err(error) = outcome else { return Ok(true) };
        match Status::of(self.0) {
            Some(status) if !status.is_dead() && !is_ours(&status) => {
                Err(anyhow!("ptrace was refused: {error}: {}", remedy(&status)))
            }
            _ => Ok(false),
        }
    }

    /// It must be stopped.
    pub fn detach(self) -> io::Result<()> {
        self.detach_with(0)
    }

    /// Delivers `signal` unless that is 0.
    pub fn detach_with(self, signal: c_int) -> io::Result<()> {
        self.command(libc::PTRACE_DETACH as _, signal)
    }

    pub fn follow(self, follow: Follow) -> io::Result<()> {
        self.command(libc::PTRACE_SETOPTIONS as _, follow.options())
    }
}

/// Returns the threads of the process, except those that announce themselves. Call `catch_alarm` first.
pub fn seize_process(pid: u32, follow: Follow) -> Result<Vec<Tracee>> {
    let (mut seized, alarm) = (Vec::new(), SeizingAlarm::start(pid));
    loop {
        let before = seized.len();
        for tracee in procfs::threads(pid).map(Tracee) {
            let seize = || tracee.command(libc::PTRACE_SEIZE as _, follow.options());
            if tracee.seized(alarm.during(seize))? {
                seized.push(tracee);
            }
        }
        if seized.len() == before {
            // An `exec` may have ended some of them, and given one the id of another.
            seized.sort_unstable_by_key(|it| (it.0 != pid, it.0));
            seized.dedup();
            seized.retain(|it| Status::of(it.0).is_some_and(|status| is_ours(&status)));
            ensure!(!seized.is_empty(), "process {pid} has ended, or /proc does not show it");
            return Ok(seized);
        }
        // A thread that was being created as its creator was seized shows up in a moment.
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn is_ours(status: &Status) -> bool {
    status.tracer() == Some(gettid().as_raw() as u32)
}

fn remedy(status: &Status) -> String {
    let is_own = status.field("Uid").split('\t').all(|uid| uid == getuid().to_string());
    let is_child = status.parent() == Some(std::process::id());
    match (status.tracer(), procfs::kernel_setting("yama/ptrace_scope")) {
        (Some(tracer), _) => format!("process {tracer} traces it already; detach that first"),
        _ if !is_own && !geteuid().is_root() => {
            "the process is another user's; run arcprof as root".into()
        }
        (_, Some(3..)) => {
            "kernel.yama.ptrace_scope is 3, which forbids it until the machine is restarted".into()
        }
        (_, Some(scope)) if scope > i64::from(is_child) => format!(
            "kernel.yama.ptrace_scope is {scope}; run `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ => "a sandbox forbids it; in a container, add the capability CAP_SYS_PTRACE".into(),
    }
}
