//! Gives each address space of the command a counter, and passes the tracer's news on to it.

use std::cell::RefCell;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use arcprof_collect::images::Images;
use arcprof_isa::native::ARCHITECTURE;
use arcprof_linux::launch::command_line;
use arcprof_linux::ptrace::{Event, Pace, Tracee};
use arcprof_linux::{guard, procfs, signals};
use arcprof_profile::{Caveat, Ending, Gap, Thread};
use arcprof_symbols::Binary;
use arcprof_tracer::{AddressSpace, Change, Client, End, Origin, Resume, Stop, Tracer};
use rustc_hash::FxHashMap;

use crate::blocks::{Translations, block_counter};
use crate::catalog::{Catalog, EXECUTABLE, NEEDS_ROOT};
use crate::counter::{Context, Counter};
use crate::single_step::Stepper;
use crate::tally::{ThreadCounts, ThreadIndex};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A wait prefers the same thread every time, so one that spins and stops at once would starve those
/// that it waits for. A poll serves them all.
const WAITS_A_POLL: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    /// Runs a copy of the scope that counts its own basic blocks.
    Blocks,
    /// Stops after each instruction of the scope, or with `everything` of the whole program.
    SingleStep { everything: bool },
}

/// Reported once a second.
pub struct Progress {
    pub instructions: u64,
    /// The functions and modules that have not been loaded so far.
    pub missing: Vec<String>,
    /// The command has ended, and only processes that it started are left.
    pub has_ended: bool,
}

type SharedCounter = Rc<RefCell<Box<dyn Counter>>>;

pub struct Session<'a> {
    pub context: Context<'a>,
    engine: Engine,
    /// A thread is missing before the first `exec`, in a program for another processor, and while
    /// it exits.
    counted: FxHashMap<Tracee, (SharedCounter, ThreadIndex)>,
    /// The names of the processes that the command has started.
    children: FxHashMap<Tracee, String>,
    first: Tracee,
    has_checked_names: bool,
    translations: Translations,
}

impl<'a> Session<'a> {
    pub fn new(first: Tracee, engine: Engine, context: Context<'a>) -> Self {
        let (counted, children, has_checked_names, translations) = Default::default();
        Self { context, engine, counted, children, first, has_checked_names, translations }
    }

    /// Runs until every process has ended, and gives the status of the first.
    pub fn run(
        &mut self,
        tracer: &mut Tracer,
        progress: &mut dyn FnMut(Progress),
        warn: &dyn Fn(&str),
    ) -> Result<ExitStatus> {
        let (mut last_report, mut waits) = (Instant::now(), 0u64);
        loop {
            tracer.wait(self)?;
            waits += 1;
            if waits.is_multiple_of(WAITS_A_POLL) {
                tracer.poll(self)?;
            }
            let is_due = last_report.elapsed() >= PROGRESS_INTERVAL;
            if let Some(exit) = tracer.root_exit()
                && (tracer.is_empty() || (is_due && signals::received().is_some()))
            {
                self.abandon(tracer, Caveat::ProcessesEnded);
                return Ok(exit.status);
            }
            if is_due {
                match guard::is_abandoned() {
                    true => self.context.trace = None,
                    false => self.check_names(tracer, warn),
                }
                progress(self.progress(tracer));
                last_report = Instant::now();
            }
        }
    }

    /// Spares the user a long run with a wrong name. It waits for a report, so that a wrapper such as
    /// `env` has had time to start the real program.
    fn check_names(&mut self, tracer: &Tracer, warn: &dyn Fn(&str)) {
        let mut spaces = self.counted.keys().filter_map(|&tracee| tracer.space_of(tracee));
        if !self.has_checked_names && !spaces.any(|space| space.is_loading()) {
            self.has_checked_names = true;
            let Catalog { selector, files, .. } = &mut self.context.catalog;
            selector.suspicions(files).for_each(|suspicion| warn(&suspicion));
        }
    }

    fn progress(&self, tracer: &Tracer) -> Progress {
        let uncollected =
            self.counted.iter().map(|(&it, (counter, _))| counter.borrow().uncollected(it));
        Progress {
            instructions: self.context.tally.instructions + uncollected.sum::<u64>(),
            missing: self.context.catalog.selector.missing().cloned().collect(),
            has_ended: tracer.root_exit().is_some(),
        }
    }

    /// Takes the counts of the threads that are left.
    pub fn abandon(&mut self, tracer: &Tracer, caveat: Caveat) {
        for tracee in tracer.threads() {
            self.context.tally.run.warn(caveat.clone());
            _ = self.stop_counting(tracee, true);
        }
    }

    fn start_child(&mut self, tracer: &mut Tracer, parent: Tracee, child: Tracee) -> Result<()> {
        let Some((mut counter, _)) = self.counted.get(&parent).cloned() else { return Ok(()) };
        if !matches!(tracer.peek_event(child)?, Event::Woken | Event::Suspended) {
            return Ok(());
        }
        if !tracer.shares_space(parent, child) {
            let copy = counter.borrow().fork(child, space_of(tracer, child)?)?;
            counter = Rc::new(RefCell::new(copy));
        }
        self.start_counting(tracer, child, counter)
    }

    fn enter_program(&mut self, tracer: &Tracer, tracee: Tracee) -> Result<()> {
        tracee.advance(Pace::ToSyscall)?;
        let Context { catalog, tally, .. } = &mut self.context;
        tracee.withheld_privileges().into_iter().for_each(|warning| tally.run.warn(warning));
        if let Some(obstacle) = obstacle(tracee) {
            let (name, is_first) = (tracee.status()?.name(), catalog.files.is_empty());
            ensure!(!is_first, "{name} {obstacle}, so it cannot be stepped; try `arcprof record`");
            tally.run.add_gap(Gap::Program { name, obstacle });
            return Ok(());
        }
        let space = space_of(tracer, tracee)?;
        let counter = match self.engine {
            Engine::Blocks => block_counter(tracer, tracee, space, self.translations.clone())?,
            Engine::SingleStep { everything } => Box::new(Stepper::new(space, everything)),
        };
        self.start_counting(tracer, tracee, Rc::new(RefCell::new(counter)))
    }

    fn start_counting(
        &mut self,
        tracer: &Tracer,
        tracee: Tracee,
        counter: SharedCounter,
    ) -> Result<()> {
        let name = |tracee: Tracee| tracee.status().map(|status| status.name());
        let pid = tracer.pid_of(tracee);
        let thread = Thread {
            pid,
            tid: tracee.0,
            name: name(tracee)?,
            process_name: name(Tracee(pid))?,
            command_line: command_line(&procfs::arguments(pid)).into(),
        };
        if pid == tracee.0 && tracee != self.first {
            self.children.insert(tracee, thread.process_name.clone());
        }
        let threads = &mut self.context.tally.threads;
        threads.push(ThreadCounts { thread, ..ThreadCounts::default() });
        counter.borrow_mut().add_thread(tracee, threads.len() - 1)?;
        self.counted.insert(tracee, (counter, threads.len() - 1));
        Ok(())
    }

    /// After `exec`, the thread's name is no longer that of the code that was counted.
    fn stop_counting(&mut self, tracee: Tracee, with_last_name: bool) -> Result<()> {
        let Some((counter, index)) = self.counted.remove(&tracee) else { return Ok(()) };
        if with_last_name && let Ok(status) = tracee.status() {
            self.context.tally.threads[index].thread.name = status.name();
        }
        counter.borrow_mut().remove_thread(tracee, &mut self.context)
    }
}

impl Client for Session<'_> {
    fn images(&mut self) -> Option<&mut Images> {
        Some(&mut self.context.catalog.images)
    }

    fn thread_ended(&mut self, tracee: Tracee, end: End) -> Result<()> {
        if let (Some(name), End::Exited(status)) = (self.children.remove(&tracee), end)
            && !status.success()
            // Whether the writer in a pipeline gets it is a matter of timing.
            && status.signal() != Some(libc::SIGPIPE)
        {
            self.context.tally.run.failed_children.insert((name, Ending::from(status)));
        }
        self.stop_counting(tracee, false)
    }

    fn thread_started(&mut self, tracer: &mut Tracer, tracee: Tracee, from: Origin) -> Result<()> {
        match from {
            Origin::Spawned { parent } => self.start_child(tracer, parent, tracee),
            Origin::Executed | Origin::Seized => self.enter_program(tracer, tracee),
        }
    }

    fn breakpoint(
        &mut self,
        tracer: &Tracer,
        tracee: Tracee,
        _: &libc::user_regs_struct,
    ) -> Result<()> {
        // The thread has come back to the scope, and is stepped from here on.
        if self.engine != Engine::Blocks {
            space_of(tracer, tracee)?.breakpoints.remove_all()?;
        }
        Ok(())
    }

    fn modules_changed(&mut self, tracer: &Tracer, tracee: Tracee, change: &Change) -> Result<()> {
        let Some((counter, _)) = self.counted.get(&tracee) else { return Ok(()) };
        let (Context { catalog, tally, .. }, entry) =
            (&mut self.context, space_of(tracer, tracee)?.entry);
        if let Some(program) = change.new.iter().find(|module| module.text.contains(&entry))
            && catalog.add(program)? != EXECUTABLE
            && catalog.selector.is_in_executable()
        {
            let program = catalog.binary(EXECUTABLE).describe().name().into();
            tally.run.warn(Caveat::RangeInOneProgram { program });
        }
        catalog.note(tracee, change)?;
        counter.borrow_mut().modules_changed(tracee, change, &mut self.context)
    }

    fn stopped(&mut self, tracer: &mut Tracer, tracee: Tracee, stop: Stop) -> Result<Resume> {
        if let Stop::Exiting = stop {
            self.stop_counting(tracee, true)?;
        }
        match self.counted.get(&tracee) {
            Some((counter, _)) => {
                counter.borrow_mut().stopped(tracer, tracee, stop, &mut self.context)
            }
            None => Ok(Resume::as_untraced(stop)),
        }
    }
}

fn space_of(tracer: &Tracer, tracee: Tracee) -> Result<Rc<AddressSpace>> {
    let space = tracer.space_of(tracee).cloned();
    space.with_context(|| format!("cannot open the memory of process {tracee}; {NEEDS_ROOT}"))
}

/// Why the program that a process has just started cannot be counted.
fn obstacle(tracee: Tracee) -> Option<String> {
    match Binary::open(format!("/proc/{}/exe", tracee.0).as_ref()) {
        Ok(program) if program.architecture() == ARCHITECTURE => None,
        Ok(_) => Some(format!("is not built for {}", std::env::consts::ARCH)),
        Err(_) => Some("is not readable".into()),
    }
}
