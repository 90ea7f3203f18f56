//! Live probing on x86-64.
//!
//! The target is always under ptrace, which tells of each thread, child and library before it runs.
//! A module's sites then become either uprobes bound to those threads, or breakpoints.

mod calls;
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
use arcprof_collect::downloads;
use arcprof_linux::launch::HeldChild;
use arcprof_linux::ptrace::Tracee;
use arcprof_linux::{procfs, signals};
use arcprof_symbols::{Binary, debuginfod};

use super::{Options, Streams, Target};
use crate::{Module, Spec};

use tracer::Tracer;

/// Probes until the target ends, or until a signal if it was attached to. Returns the exit status.
pub fn run(options: &Options, streams: Streams) -> Result<u8> {
    let Streams { hits, summary, warn } = streams;
    let arrivals;
    let (mut tracer, started) = match &options.target {
        Target::Command(command) => {
            arrivals = await_debug_files(options, downloads::files_of_command(command), warn);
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
            arrivals = await_debug_files(options, downloads::files_of_process(pid), warn);
            let mut tracer = Tracer::new(options, Tracee(pid), hits, warn)?;
            let started = tracer.attach();
            (tracer, started)
        }
    };
    let outcome = started.and_then(|()| tracer.follow());
    let (status, flushed) = tracer.finish();
    downloads::finish_while(warn, &mut || tracer.linger());
    for module in tracer.catalog.searched_without_debug_information() {
        if debuginfod::has_arrived(module.binary.build_id(), arrivals) {
            warn(&format!(
                "the debug file of {} came from the server too late to be used; run this again",
                module.name()
            ));
        }
    }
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

/// Nothing may wait for a server once the target is held, so this is the time to get what the
/// specifications need. Returns how many files have come.
fn await_debug_files(
    options: &Options,
    files: impl Iterator<Item = Binary>,
    warn: &dyn Fn(&str),
) -> usize {
    downloads::begin();
    let mut missing: Vec<&Spec> = options.specs.iter().collect();
    let suffices = |binary| {
        let Ok(module) = Module::new(binary, &options.search) else { return false };
        missing.retain(|spec| {
            let is_found = module.resolve(spec).is_ok_and(|it| !it.sites.is_empty());
            !(is_found && (module.symbols.debug.is_some() || spec.arguments.is_empty()))
        });
        missing.is_empty()
    };
    let named = options.binaries.iter().filter_map(|path| Binary::open(path).ok());
    downloads::wait_unless(
        named.chain(files.take_while(|_| options.binaries.is_empty())),
        suffices,
        warn,
    );
    debuginfod::arrivals()
}
