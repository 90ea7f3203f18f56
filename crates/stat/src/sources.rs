//! Where each event's count comes from: a perf event, or else the kernel's accounting.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Result, bail};
use arcprof_linux::launch::{find_program, gains_privileges};
use arcprof_linux::procfs;
use arcprof_record::perf::EventKind;
use arcprof_record::{Target, open_cgroup};
use perf_event_open_sys::bindings::PERF_FLAG_PID_CGROUP;

use crate::Options;
use crate::counter::{Counter, Manner, Place, is_forbidden, is_unsupported};

const ACCOUNTED: &str = "Any count shown for them is from the kernel's accounting of processes";

pub enum Source {
    Counter(Counter),
    Accounting,
    Missing,
}

/// One for each event, and notes on those that are not counted as they were asked for. `ids` are
/// the target's processes or threads.
pub fn open(options: &Options, ids: &[u32]) -> Result<(Vec<Source>, Vec<String>)> {
    let target = &options.target;
    let cgroup = if let Target::Cgroup(path) = target { Some(open_cgroup(path)?) } else { None };
    let places = places(options, ids, cgroup.as_ref());
    let inherits = options.inherits && matches!(target, Target::Command(_) | Target::Processes(_));
    let manner = Manner { from_exec: matches!(target, Target::Command(_)), inherits };
    // The kernel takes the counters off a program that gains privileges, and they read 0.
    let is_privileged = match target {
        Target::Command(command) => gains_privileges(&find_program(Path::new(&command[0]))?),
        _ => false,
    };
    // The accounting knows no CPUs, and does not tell a process from its children.
    let has_accounting = inherits || matches!(target, Target::Threads(_));
    let fallback = || if has_accounting { Source::Accounting } else { Source::Missing };
    // A clock's counter runs in both modes, whatever it is told.
    let is_half_clock =
        |kind: &EventKind| kind.is_clock() && (kind.is_user_only() || kind.is_kernel_only());

    let (mut sources, mut refused) = (Vec::new(), Vec::new());
    for event in &options.events {
        let Some(kind) = event.kind().filter(|kind| !is_privileged && !is_half_clock(kind)) else {
            sources.push(fallback());
            continue;
        };
        sources.push(match Counter::open(kind, &places, manner) {
            Ok(counter) => Source::Counter(counter),
            Err(error) if is_forbidden(&error) && has_accounting => {
                refused.push((kind.name(), remedy(kind, target, &error)));
                Source::Accounting
            }
            Err(error) if is_unsupported(&error) && kind.needs_counter() => Source::Missing,
            Err(error) => {
                let remedy = remedy(kind, target, &error);
                bail!("perf_event_open was refused for {}: {error}: {remedy}", kind.name())
            }
        });
    }

    let mut notes = Vec::new();
    if is_privileged {
        let cause = "The program runs with privileges of its own, and so without perf events";
        notes.push(format!("{cause}. {ACCOUNTED}."));
    }
    if let Some((_, remedy)) = refused.first() {
        let names = Vec::from_iter(refused.iter().map(|(name, _)| *name)).join(", ");
        notes.push(format!("Perf events were refused for {names}: {remedy}. {ACCOUNTED}."));
    }
    if sources.iter().any(|it| matches!(it, Source::Counter(counter) if counter.lacks_kernel)) {
        let rights = "root, CAP_PERFMON or kernel.perf_event_paranoid=1";
        notes.push(format!("Events with :u leave out the kernel, which takes {rights}."));
    }
    Ok((sources, notes))
}

/// Threads are listed once, before any has a counter: one that inherited a counter and got its own
/// would count twice.
fn places(options: &Options, ids: &[u32], cgroup: Option<&File>) -> Vec<Place> {
    let on_cpus = |pid, flags| {
        procfs::online_cpus().into_iter().map(|cpu| Place { pid, cpu, flags }).collect()
    };
    match (&options.target, cgroup) {
        (_, Some(folder)) => on_cpus(folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
        (Target::Machine, _) => on_cpus(-1, 0),
        (Target::Processes(_), _) => {
            let ours = [procfs::descendants(std::process::id()), vec![std::process::id()]].concat();
            let parents = ids.iter().filter(|_| options.inherits);
            let others = parents.flat_map(|&pid| procfs::descendants(pid));
            let pids = ids.iter().copied().chain(others.filter(|pid| !ours.contains(pid)));
            pids.flat_map(procfs::threads).map(Place::thread).collect()
        }
        _ => ids.iter().copied().map(Place::thread).collect(),
    }
}

fn remedy(kind: &EventKind, target: &Target, error: &io::Error) -> String {
    let needed = match target {
        Target::Cgroup(_) | Target::Machine => 0,
        _ if kind.happens_only_in_kernel() => 1,
        _ => 2,
    };
    let level = procfs::kernel_setting("perf_event_paranoid");
    let level = level.filter(|&level| level > needed && error.raw_os_error() == Some(libc::EACCES));
    match (target, level) {
        (_, Some(level)) => format!(
            "kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid={needed}`"
        ),
        (Target::Processes(_) | Target::Threads(_), _)
            if error.raw_os_error() == Some(libc::EACCES) =>
        {
            "the process is another user's, or privileged; run arcprof as root".into()
        }
        _ if is_forbidden(error) => {
            "a sandbox forbids them; in a container, add the capability CAP_PERFMON".into()
        }
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            "it takes a descriptor for each thread and event; raise `ulimit -Hn`".into()
        }
        (Target::Cgroup(_), _) => {
            "name a folder of the cgroup2 hierarchy, or of the one with the perf_event controller"
                .into()
        }
        _ => "try another event with -e".into(),
    }
}
