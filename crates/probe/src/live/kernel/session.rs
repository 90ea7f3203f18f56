//! One run of `probe --kernel`.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_linux::launch::{exit_code, find_program};
use arcprof_linux::perf::Scope;
use arcprof_linux::side_command::SideCommand;
use arcprof_linux::{procfs, signals};

use super::kprobes::Kprobes;
use crate::kernel::running::KernelFiles;
use crate::live::conclusion::conclude;
use crate::live::hits::Hits;
use crate::live::options::{Backend, Options, Streams, Target};
use crate::live::output::Output;

/// Hits are printed this often. A thread of the backlog empties the rings as they fill.
const INTERVAL: Duration = Duration::from_millis(20);

/// Probes until the target ends or the time is up, or until a signal if there is no command.
/// Returns the exit status.
pub fn run_in_kernel(options: &Options, files: &KernelFiles, streams: Streams) -> Result<u8> {
    let Streams { hits, figures, sites, warn } = streams;
    let (command, pids): (&[OsString], _) = match &options.target {
        Target::Command(command) | Target::Machine(command) => (command, Vec::new()),
        Target::Processes(ids) => (&[], procfs::running_processes(ids)?),
    };
    let mut child = (!command.is_empty()).then(|| SideCommand::hold(command)).transpose()?;
    let pid = child.as_ref().map(SideCommand::pid);
    let mut kprobes = Kprobes::define(options, files, || signals::catch_endings(pid), &*warn)?;
    let mut hits = Hits::new(Output::new(options, hits), options.choice.clone());
    match (&options.target, pid) {
        (Target::Command(_), Some(pid)) => {
            kprobes.watch_command(pid.as_raw() as u32, &find_program(Path::new(&command[0]))?)?
        }
        (Target::Processes(_), _) => {
            kprobes.watch_processes(&pids)?;
            let pids = Vec::from_iter(pids.iter().map(u32::to_string)).join(", ");
            warn(&format!("probing the kernel in process {pids}; press Ctrl-C to stop"));
        }
        _ => {
            kprobes.watch(Scope::Machine)?;
            if child.is_none() {
                warn("probing the kernel in all processes; press Ctrl-C to stop");
            }
        }
    }
    child.iter().try_for_each(SideCommand::release)?;

    let began = Instant::now();
    while hits.sink.printer.error.is_none() {
        let left = options.duration.map_or(INTERVAL, |it| it.saturating_sub(began.elapsed()));
        let has_ended = match &mut child {
            Some(child) => child.wait(left.min(INTERVAL)).is_some(),
            None => {
                std::thread::sleep(left.min(INTERVAL));
                signals::received().is_some()
                    || (!pids.is_empty() && pids.iter().all(|&pid| procfs::has_ended(pid)))
            }
        };
        if has_ended || left <= INTERVAL && options.duration.is_some() {
            break;
        }
        kprobes.deliver(&mut hits);
        hits.sink.printer.flush_if_due();
    }

    let probed = Vec::from_iter(kprobes.sites().cloned());
    let misses = kprobes.finish(&mut hits);
    hits.sink.printer.flush();
    let probed = Vec::from_iter(probed.iter().map(|site| (&**site, vec![Backend::Kprobe])));
    let reported = conclude(&mut hits, &probed, options, sites, &*warn).and_then(|summary| {
        let Some(mut profile) = summary else {
            misses.notes().for_each(|it| warn(&it));
            return Ok(());
        };
        profile.run.caveats = misses.explain(std::mem::take(&mut profile.run.caveats)).collect();
        figures(profile)
    });
    let Some(mut child) = child else { return reported.map(|()| 0) };
    if child.finished().is_none() && reported.is_ok() {
        warn("probing has ended; waiting for the program to end too");
    }
    let finished = std::iter::repeat_with(|| child.wait(INTERVAL)).flatten().next();
    reported.map(|()| finished.map_or(0, |it| exit_code(it.status)))
}
