//! Live probing on x86-64.
//!
//! The target is always under ptrace, which tells of each thread, child and library before it runs.
//! A module's sites then become either uprobes bound to those threads, or breakpoints.

mod catalog;
mod detach;
mod guard;
mod hits;
mod machine;
mod output;
mod space;
mod step;
mod stops;
mod tracer;
mod uprobe;

use anyhow::Result;
use arcprof_record::launch::HeldChild;
use arcprof_record::ptrace::Tracee;
use arcprof_record::{procfs, signals};

use super::{Options, Streams, Target};
use tracer::Tracer;

/// Probes until the target ends, or until a signal if it was attached to. Returns the exit status.
pub fn run(options: &Options, streams: Streams) -> Result<u8> {
    let Streams { hits, summary, warn } = streams;
    let (mut tracer, started) = match &options.target {
        Target::Command(command) => {
            let child = HeldChild::new(command, &[])?;
            let mut tracer = Tracer::new(options, child.pid().into(), hits, warn)?;
            signals::catch_endings(Some(child.pid()));
            let started = tracer.launch(child);
            (tracer, started)
        }
        Target::Process(pid) => {
            let pid = procfs::running_process(*pid)?;
            if let Some(status) = guard::work_in_child()? {
                return Ok(status);
            }
            let mut tracer = Tracer::new(options, Tracee(pid), hits, warn)?;
            let started = tracer.attach();
            (tracer, started)
        }
    };
    let outcome = started.and_then(|()| tracer.follow());
    let (status, flushed) = tracer.finish();
    outcome.and(flushed)?;
    _ = output::write_summary(&tracer.catalog, &tracer.hits, summary);
    match tracer.catalog.failure(true) {
        Some(failure) if status == 0 => Err(failure),
        Some(failure) => {
            warn(&format!("{failure:#}"));
            Ok(status)
        }
        None => Ok(status),
    }
}
