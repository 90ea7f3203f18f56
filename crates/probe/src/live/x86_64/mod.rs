//! Live probing on x86-64.
//!
//! The target is always under ptrace, which tells of each thread, child and library before it runs.
//! A module's sites then become either uprobes bound to those threads, or breakpoints.

mod calls;
mod catalog;
mod hits;
mod machine;
mod output;
mod prober;
mod summary;
mod uprobe;

use std::time::Duration;

use anyhow::{Context, Result};
use arcprof_collect::downloads;
use arcprof_linux::launch::{exit_code, raise_descriptor_limit};
use arcprof_linux::ptrace::{Follow, Tracee};
use arcprof_linux::{guard, procfs, signals};
use arcprof_symbols::{Binary, debuginfod};
use arcprof_tracer::Tracer;

use super::{Options, Streams, Target};
use crate::{Module, Spec};

use prober::Prober;

/// Probes until the target ends, or until a signal if it was attached to. Returns the exit status.
pub fn run(options: &Options, streams: Streams) -> Result<u8> {
    let Streams { hits, summary, warn } = streams;
    let (pid, child, arrivals) = match &options.target {
        Target::Command(command) => {
            let child = guard::hold_command(command)?;
            let arrivals = await_debug_files(options, downloads::files_of_command(command), warn);
            (child.pid().as_raw() as u32, Some(child), arrivals)
        }
        Target::Process(pid) => {
            let pid = procfs::running_process(*pid)?;
            guard::before_attaching()?;
            (pid, None, await_debug_files(options, downloads::files_of_process(pid), warn))
        }
    };
    raise_descriptor_limit();
    let is_attached = child.is_none();
    let prober = &mut Prober::new(options, hits, warn)?;
    let tracer = &mut Tracer::new(Follow { sets_traps: true, ..Follow::default() })?;
    let started = match child {
        Some(child) => tracer.launch(child),
        None => attach(tracer, prober, pid, warn),
    };
    let outcome = started.and_then(|()| follow(tracer, prober, is_attached));

    let command = Some(Tracee(pid)).filter(|_| !is_attached);
    finish(tracer, prober, command, warn);
    let status = tracer.root_exit().filter(|_| !is_attached).map_or(0, |it| exit_code(it.status));
    // Until we end, threads still stop for us.
    downloads::finish_while(warn, &mut || {
        if !tracer.poll(&mut ()).unwrap_or(false) {
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    for module in prober.catalog.searched_without_debug_information() {
        if debuginfod::has_arrived(module.binary.build_id(), arrivals) {
            warn(&format!(
                "the debug file of {} came from the server too late to be used; run this again",
                module.name()
            ));
        }
    }
    outcome?;
    prober.hits.printer.error.take().map_or(Ok(()), Err).context("some hits are lost")?;
    _ = summary::write_summary(&prober.catalog, &prober.hits, summary);
    match prober.catalog.failure(true) {
        Some(failure) if status == 0 => return Err(failure),
        Some(failure) => warn(&format!("{failure:#}")),
        None => {}
    }
    Ok(status)
}

fn attach(tracer: &mut Tracer, prober: &mut Prober, pid: u32, warn: &dyn Fn(&str)) -> Result<()> {
    tracer.seize(pid, prober).with_context(|| format!("cannot trace process {pid}"))?;
    prober.catalog.failure(false).map_or(Ok(()), Err)?;
    if let Some(missing) = prober.catalog.failure(true) {
        warn(&format!("{missing:#}\nWaiting for a library or child that has it."));
    }
    warn(&format!("probing process {pid}; press Ctrl-C to stop"));
    Ok(())
}

/// Runs until the target ends, or until we must stop.
fn follow(tracer: &mut Tracer, prober: &mut Prober, is_attached: bool) -> Result<()> {
    while tracer.root_exit().is_none()
        && !tracer.is_empty()
        && !(is_attached && signals::received().is_some())
        && !guard::is_abandoned()
        && prober.hits.printer.error.is_none()
    {
        if !prober.uprobes.as_ref().is_some_and(|uprobes| uprobes.is_active()) {
            tracer.wait(prober)?;
        } else if let (had_stops, Some(uprobes)) = (tracer.poll(prober)?, &mut prober.uprobes)
            && !uprobes.deliver(&prober.catalog, &mut prober.hits, false)
            && !had_stops
        {
            uprobes.sleep()?;
        }
        prober.hits.printer.flush_if_due();
    }
    prober.failure.take().map_or(Ok(()), Err)
}

/// Removes every probe, and waits for the command if there is one.
fn finish(tracer: &mut Tracer, prober: &mut Prober, command: Option<Tracee>, warn: &dyn Fn(&str)) {
    let running = command.filter(|_| tracer.root_exit().is_none() && !tracer.is_empty());
    running.filter(|_| !prober.has_started).inspect(|command| command.send(libc::SIGKILL));
    if tracer.root_exit().is_some() && tracer.threads().any(|it| !procfs::is_dead(it.0)) {
        warn("the process has ended; children that outlive it are no longer probed");
    }
    tracer.detach(prober);
    if let Some(uprobes) = prober.uprobes.take() {
        uprobes.close(&prober.catalog, &mut prober.hits);
    }
    if prober.catalog.is_complete() && prober.has_started || !prober.hits.counts.is_empty() {
        prober.hits.printer.flush();
    }
    while running.is_some()
        && tracer.root_exit().is_none()
        && !guard::is_abandoned()
        && tracer.wait(&mut ()).is_ok()
    {}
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
