//! Exact instruction counts.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod blocks;
mod catalog;
mod code_map;
mod counter;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
mod cpu;
mod module_table;
mod rehearsal;
mod scope;
mod session;
mod single_step;
mod tally;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Result, ensure};
use arcprof_linux::launch::{HeldChild, command_line};
use arcprof_linux::ptrace::Follow;
use arcprof_linux::{guard, signals};
use arcprof_profile::{Caveat, Ending, Profile};
use arcprof_tracer::Tracer;

use catalog::Catalog;
use counter::Context;
pub use module_table::ModuleTable;
pub use rehearsal::Rehearsal;
pub use scope::Scope;
use session::Session;
pub use session::{Engine, Progress};

pub struct Request<'a> {
    pub command: &'a [OsString],
    pub scope: Scope,
    pub engine: Engine,
    /// Gets a line for each counted instruction. Only single-stepping writes to it.
    pub trace: Option<&'a mut dyn Write>,
    /// Gets what the user should know while the program runs.
    pub warn: &'a dyn Fn(&str),
}

pub struct Outcome {
    /// An error if counting failed, or if a function or module was never loaded.
    pub status: Result<ExitStatus>,
    pub profile: Profile,
    /// How many of the profile's modules, from the first on, had instructions counted.
    pub counted_modules: usize,
    /// Empty unless everything was stepped.
    pub table: ModuleTable,
}

/// Runs a command to its end. After an error its processes stay stopped, and die when we exit.
pub fn count(
    child: HeldChild,
    request: Request,
    progress: &mut dyn FnMut(Progress),
) -> Result<Outcome> {
    // The program cannot go on without us, since its code holds traps.
    let mut tracer = Tracer::new(Follow {
        exit: true,
        dies_with_us: true,
        sets_traps: true,
        libraries_before_relocation: true,
        ..Follow::default()
    })?;
    // Each process that the command starts takes descriptors.
    arcprof_linux::launch::raise_descriptor_limit();
    let started = Instant::now();
    let first = child.pid().into();
    tracer.launch(child)?;

    let scope = request.scope.recorded();
    let catalog = Catalog::new(request.scope);
    let mut context = Context { catalog, tally: Default::default(), trace: request.trace };
    arcprof_collect::note_start(&mut context.tally.run);
    let mut session = Session::new(first, request.engine, context);
    let status = session.run(&mut tracer, progress, request.warn);
    ensure!(!guard::is_abandoned(), "the counts are not saved, since arcprof was killed");
    if status.is_err() {
        session.abandon(&tracer, Caveat::CountingFailed);
    }

    let Context { mut catalog, mut tally, .. } = session.context;
    tally.run.command = command_line(request.command);
    tally.run.wall_ns = started.elapsed().as_nanos() as u64;
    tally.run.scopes.insert(scope);
    tally.run.set_ending(match &status {
        Err(_) => Ending::Unfinished,
        Ok(_) if signals::received().is_some() => Ending::Interrupted,
        Ok(status) => Ending::from(*status),
    });
    catalog.gaps().into_iter().for_each(|gap| tally.run.add_gap(gap));
    if let Some(signal) = signals::received() {
        tally.run.warn(Caveat::Interrupted { signal: signal.to_string() });
    } else if let Ok(Ending::Signaled(signal)) = status.as_ref().map(|&it| Ending::from(it)) {
        tally
            .run
            .warn(Caveat::KilledWhileCounting { signal: arcprof_profile::signal_name(signal) });
    }
    let status = status
        .and_then(|status| catalog.selector.complaint(&mut catalog.files).map_or(Ok(status), Err));
    let table = ModuleTable::new(&tally, &catalog);
    let (profile, counted_modules) = tally.into_profile(&mut catalog);
    Ok(Outcome { status, profile, counted_modules, table })
}

/// Call it before any thread is started. It returns in a new process, which outlives a SIGKILL of
/// this one. `randomize` leaves addresses random, although counts then vary in code that hashes them.
pub fn hold(command: &[OsString], randomize: bool) -> Result<HeldChild> {
    // The child inherits this. Some containers forbid it, which costs only repeatability.
    if !randomize {
        const QUERY: libc::c_ulong = 0xffff_ffff;
        // SAFETY: it touches no memory, and takes effect only at an `exec`.
        unsafe { libc::personality((libc::personality(QUERY) | libc::ADDR_NO_RANDOMIZE) as _) };
    }
    guard::hold_command(command)
}
