//! Follows a command's threads and processes, and passes their stops to the counters.

use std::cell::RefCell;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use anyhow::{Result, ensure};
use arcprof_linux::launch::command_line;
use arcprof_linux::ptrace::{Event, Pace, Tracee};
use arcprof_linux::{procfs, signals};
use arcprof_profile::{Caveat, Ending, Gap, Thread};
use arcprof_symbols::Binary;
use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, EXECUTABLE};
use crate::counter::{Context, Counter, Stop};
use crate::single_step::Stepper;
use crate::space::AddressSpace;
use crate::tally::{ThreadIndex, ThreadTally};
use crate::ticker::Ticker;
use crate::{Engine, Progress, cpu};

type SharedCounter = Rc<RefCell<Box<dyn Counter>>>;

#[derive(Default)]
struct Task {
    /// `None` before the first `exec`, in a program for another processor, and while it exits.
    counting: Option<(SharedCounter, ThreadIndex)>,
    has_started: bool,
    syscall: i64,
    /// Only the first thread of a process has it.
    process_name: Option<String>,
}

pub struct Session<'a> {
    pub context: Context<'a>,
    engine: Engine,
    first: Tracee,
    status: Option<ExitStatus>,
    tasks: FxHashMap<Tracee, Task>,
    has_checked_names: bool,
    translations: cpu::Translations,
}

impl<'a> Session<'a> {
    pub fn new(first: Tracee, engine: Engine, context: Context<'a>) -> Self {
        let tasks = FxHashMap::from_iter([(first, Task { has_started: true, ..Task::default() })]);
        let (status, has_checked_names, translations) = Default::default();
        Self { context, engine, first, status, tasks, has_checked_names, translations }
    }

    /// Runs until every process has ended, and gives the status of the first.
    pub fn run(
        &mut self,
        progress: &mut dyn FnMut(Progress),
        warn: &dyn Fn(&str),
    ) -> Result<ExitStatus> {
        let ticker = Ticker::start()?;
        loop {
            if let Some((tracee, event)) = self.context.tracer.wait()? {
                unless_killed(tracee, self.handle(tracee, event))?;
            }
            let has_ticked = ticker.has_ticked();
            if let Some(status) = self.status
                && (self.tasks.is_empty() || (has_ticked && signals::received().is_some()))
            {
                self.abandon(Caveat::ProcessesEnded);
                return Ok(status);
            }
            if has_ticked {
                self.check_names(warn);
                progress(self.progress());
            }
        }
    }

    /// Spares the user a long run with a wrong name. It waits for a tick, so that a wrapper such as
    /// `env` has had time to start the real program.
    fn check_names(&mut self, warn: &dyn Fn(&str)) {
        let mut counters = self.tasks.values().filter_map(|task| task.counting.as_ref());
        if !self.has_checked_names && !counters.any(|(it, _)| it.borrow().space().is_loading()) {
            self.has_checked_names = true;
            let Catalog { selector, files, .. } = &mut self.context.catalog;
            selector.suspicions(files).for_each(|suspicion| warn(&suspicion));
        }
    }

    fn progress(&self) -> Progress {
        let uncollected = self.tasks.iter().filter_map(|(&tracee, task)| {
            Some(task.counting.as_ref()?.0.borrow().uncollected(tracee))
        });
        Progress {
            instructions: self.context.tally.instructions + uncollected.sum::<u64>(),
            missing: self.context.catalog.selector.missing().cloned().collect(),
            has_ended: self.status.is_some(),
        }
    }

    /// Takes the counts of the threads that are left.
    pub fn abandon(&mut self, caveat: Caveat) {
        for tracee in self.tasks.keys().copied().collect::<Vec<_>>() {
            self.context.tally.run.warn(caveat.clone());
            _ = self.stop_counting(tracee);
        }
    }

    fn handle(&mut self, tracee: Tracee, event: Event) -> Result<()> {
        let Some(task) = self.tasks.get_mut(&tracee) else {
            self.context.tracer.pass_on(tracee, event);
            return Ok(());
        };
        let stop = match event {
            Event::Ended(status) => return self.bury(tracee, status),
            Event::Exiting => {
                self.stop_counting(tracee)?;
                self.context.tracer.pass_on(tracee, event);
                return Ok(());
            }
            Event::Suspended | Event::Woken if !task.has_started => {
                task.has_started = true;
                Stop::Started
            }
            Event::Suspended | Event::Internal { .. } | Event::Handled => {
                self.context.tracer.pass_on(tracee, event);
                return Ok(());
            }
            Event::Woken => Stop::Woken,
            Event::Signal(signal) => Stop::Signal(signal),
            Event::Syscall => match tracee.syscall_info()? {
                info if info.is_entry() => {
                    task.syscall = info.value;
                    Stop::SyscallEntry
                }
                info => Stop::SyscallExit { number: task.syscall, result: info.value },
            },
            Event::Spawned => {
                self.adopt(tracee)?;
                Stop::Spawned
            }
            Event::Executed => {
                self.enter_program(tracee)?;
                Stop::Executed
            }
        };
        let Some((counter, _)) = &self.tasks[&tracee].counting else {
            self.context.tracer.pass_on(tracee, event);
            return Ok(());
        };
        counter.borrow_mut().handle(tracee, stop, &mut self.context)
    }

    fn bury(&mut self, tracee: Tracee, status: ExitStatus) -> Result<()> {
        self.stop_counting(tracee)?;
        let name = self.tasks.remove(&tracee).and_then(|task| task.process_name);
        if tracee == self.first && self.status.is_none() {
            signals::forget_child();
            self.status = Some(status);
        } else if let Some(name) = name
            && !status.success()
            // Whether the writer in a pipeline gets it is a matter of timing.
            && status.signal() != Some(libc::SIGPIPE)
        {
            self.context.tally.run.failed_children.insert((name, Ending::from(status)));
        }
        Ok(())
    }

    fn adopt(&mut self, parent: Tracee) -> Result<()> {
        if let Some(child) = parent.child() {
            self.tasks.insert(child, Task::default());
            unless_killed(child, self.start_child(parent, child))?;
        }
        Ok(())
    }

    fn start_child(&mut self, parent: Tracee, child: Tracee) -> Result<()> {
        let first_event = self.context.tracer.wait_for(child)?;
        if let Some((counter, _)) = self.tasks[&parent].counting.clone()
            && matches!(first_event, Event::Woken | Event::Suspended)
        {
            let counter = match shares_memory(parent, child)? {
                true => counter,
                false => Rc::new(RefCell::new(counter.borrow().fork(child)?)),
            };
            self.start_counting(child, counter)?;
        }
        self.context.tracer.postpone(child, first_event);
        Ok(())
    }

    fn enter_program(&mut self, tracee: Tracee) -> Result<()> {
        // A thread that calls `exec` takes over the id of its process.
        let former = tracee.other()?;
        for old in [former, tracee] {
            self.stop_counting_as(old, false)?;
        }
        self.tasks.remove(&former);
        self.tasks.insert(tracee, Task { has_started: true, ..Task::default() });
        tracee.advance(Pace::ToSyscall)?;

        let Context { catalog, tally, .. } = &mut self.context;
        if let Some(warning) = tracee.withheld_privileges() {
            tally.run.warn(warning);
        }
        let is_first = catalog.files.is_empty();
        if let Some(obstacle) = obstacle(tracee) {
            let name = tracee.status()?.field("Name").to_owned();
            ensure!(!is_first, "{name} {obstacle}, so it cannot be stepped; try `arcprof record`");
            tally.run.add_gap(Gap::Program { name, obstacle });
            return Ok(());
        }
        if catalog.open_program(tracee)? != EXECUTABLE && catalog.selector.is_in_executable() {
            tally.run.warn(Caveat::RangeInOneProgram {
                program: catalog.binary(EXECUTABLE).describe().name().into(),
            });
        }
        let space = AddressSpace::new(tracee, catalog)?;
        let counter = match self.engine {
            Engine::Blocks => {
                cpu::block_counter(tracee, space, self.translations.clone(), &mut self.context)?
            }
            Engine::SingleStep { everything } => Box::new(Stepper::new(space, everything)),
        };
        self.start_counting(tracee, Rc::new(RefCell::new(counter)))
    }

    fn start_counting(&mut self, tracee: Tracee, counter: SharedCounter) -> Result<()> {
        let name = |tracee: Tracee| tracee.status().map(|status| status.field("Name").to_owned());
        let pid = tracee.status()?.pid().unwrap_or(tracee.0);
        let thread = Thread {
            pid,
            tid: tracee.0,
            name: name(tracee)?,
            process_name: name(Tracee(pid))?,
            command_line: command_line(&procfs::arguments(pid)).into(),
        };
        let process_name = (pid == tracee.0).then(|| thread.process_name.clone());
        let threads = &mut self.context.tally.threads;
        threads.push(ThreadTally { thread, ..ThreadTally::default() });
        counter.borrow_mut().add_thread(tracee, threads.len() - 1)?;
        let task = self.tasks.entry(tracee).or_default();
        (task.counting, task.process_name) = (Some((counter, threads.len() - 1)), process_name);
        Ok(())
    }

    fn stop_counting(&mut self, tracee: Tracee) -> Result<()> {
        self.stop_counting_as(tracee, true)
    }

    /// After `exec`, the thread's name is no longer that of the code that was counted.
    fn stop_counting_as(&mut self, tracee: Tracee, with_last_name: bool) -> Result<()> {
        let counting = self.tasks.get_mut(&tracee).and_then(|task| task.counting.take());
        let Some((counter, index)) = counting else { return Ok(()) };
        if with_last_name && let Ok(status) = tracee.status() {
            self.context.tally.threads[index].thread.name = status.field("Name").into();
        }
        counter.borrow_mut().remove_thread(tracee, &mut self.context.tally)
    }
}

/// Why the program that a process has just started cannot be counted.
fn obstacle(tracee: Tracee) -> Option<String> {
    match Binary::open(format!("/proc/{}/exe", tracee.0).as_ref()) {
        Ok(program) if program.architecture() == cpu::ARCHITECTURE => None,
        Ok(_) => Some(format!("is not built for {}", std::env::consts::ARCH)),
        Err(_) => Some("is not readable".into()),
    }
}

fn shares_memory(parent: Tracee, child: Tracee) -> Result<bool> {
    Ok(child.status()?.pid() != Some(child.0)
        || parent.clone_flags().is_ok_and(|flags| flags & libc::CLONE_VM != 0))
}

/// A thread can be killed at any moment. Its end is then reported in the usual way.
fn unless_killed(tracee: Tracee, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| {
        let code = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        if code == Some(libc::ESRCH) || tracee.is_dying() { Ok(()) } else { Err(error) }
    })
}
