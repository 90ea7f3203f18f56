//! Nothing is lost: not a file, a profile, a recorder or the samples of a moment.

mod debuginfod;
mod files;
mod network;
mod push;
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod windows;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use support::Sandbox;

/// A command that runs a program and writes the file `out`.
const RUNNERS: &[&str] = &[
    "record -q -o out",
    "record -q --no-perf -o out",
    "top --batch -n 1 --interval 1000 -o out",
    #[cfg(target_arch = "x86_64")]
    "step -q -o out",
    #[cfg(target_arch = "x86_64")]
    "probe main -o out",
];

/// Starts a script in a process group of its own. Its program says `ready`, and then runs until its
/// input is closed.
fn started(sandbox: &Sandbox, script: &str) -> Child {
    let mut command = sandbox.command(&format!("exec {script}"));
    let mut child =
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    await_line(&mut child, "ready");
    child
}

#[track_caller]
fn await_line(child: &mut Child, wanted: &str) {
    let mut lines = BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with(wanted)), "it never said {wanted}");
}
