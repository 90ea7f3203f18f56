//! Arms each module as it appears, and turns breakpoints into hits.

use std::io::Write;
use std::rc::Rc;

use anyhow::{Error, Result, bail, ensure};
use arcprof_collect::images::Images;
use arcprof_linux::ptrace::Tracee;
use arcprof_linux::{now_ns, procfs};
use arcprof_tracer::{AddressSpace, Change, Client, End, LoadedModule, Origin, Tracer};

use super::catalog::Catalog;
use super::hits::{Hits, Moment};
use super::machine::Stopped;
use super::output::Printer;
use super::uprobe::{self, Uprobes};
use crate::live::{Backend, Options};
use crate::value::expr::Machine;

pub struct Prober<'a> {
    options: &'a Options,
    warn: &'a dyn Fn(&str),
    pub catalog: Catalog<'a>,
    pub hits: Hits<'a>,
    pub uprobes: Option<Uprobes>,
    /// Whether the target has got as far as its own code.
    pub has_started: bool,
    /// Why the command was killed before that.
    pub failure: Option<Error>,
    /// Modules some of whose code has been moved to other pages, such as huge ones.
    partial: Vec<Rc<LoadedModule>>,
}

impl<'a> Prober<'a> {
    pub fn new(
        options: &'a Options,
        out: &'a mut dyn Write,
        warn: &'a dyn Fn(&str),
    ) -> Result<Self> {
        // Opened even for ptrace, since that clears what a killed run left behind.
        let uprobes = match (Uprobes::open(), options.backend) {
            (Err(error), Some(Backend::Uprobe)) => {
                bail!("cannot use uprobes: {error:#}; run as root, or use --backend ptrace")
            }
            (_, Some(Backend::Ptrace)) => None,
            (uprobes, _) => uprobes.inspect_err(|cause| log::debug!("no uprobes: {cause:#}")).ok(),
        };
        Ok(Self {
            options,
            warn,
            catalog: Catalog::new(options, warn)?,
            hits: Hits::new(Printer::new(out, options.json)),
            uprobes,
            has_started: false,
            failure: None,
            partial: Vec::new(),
        })
    }

    /// What uprobes saw came before the stop that is being handled.
    fn catch_up(&mut self) {
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.deliver(&self.catalog, &mut self.hits, true);
        }
    }

    fn arm(&mut self, tracer: &Tracer, thread: Tracee, module: &LoadedModule) -> Result<()> {
        let Some(space) = tracer.space_of(thread) else { return Ok(()) };
        if let Some(Err(reason)) = module.loader_hook.map(|hook| space.breakpoints.insert(hook)) {
            (self.warn)(&format!("libraries that are loaded later will be missed: {reason}"));
        }
        let image = self.catalog.open(thread, module);
        let Some(image) = image.filter(|&it| !self.catalog.images[it].traps.is_empty()) else {
            return Ok(());
        };
        let threads = tracer.threads().filter(|&other| tracer.shares_space(thread, other));
        if self.try_uprobes(image, &Vec::from_iter(threads))? {
            return Ok(());
        }
        let image = &self.catalog.images[image];
        for trap in &self.catalog.traps[image.traps.clone()] {
            if let Err(reason) = space.breakpoints.insert(trap.address.wrapping_add(module.bias)) {
                (self.warn)(&format!(
                    "{} is not probed: {reason}",
                    image.module.label(trap.address)
                ));
            }
        }
        Ok(())
    }

    /// The trap that has a breakpoint at this address, and the bias of its module.
    fn trap_at(&self, space: &AddressSpace, address: u64) -> Option<(usize, u64)> {
        let partial = || self.partial.iter().find(|it| it.text.contains(&address)).cloned();
        let module = space.module_at(address).or_else(partial)?;
        let image = self.catalog.image_of(&module)?;
        (self.catalog.images[image].backend == Some(Backend::Ptrace)).then_some(())?;
        Some((self.catalog.trap_at(image, module.link_address(address))?, module.bias))
    }

    /// Binds the image's uprobes to `threads`. False if it takes breakpoints instead.
    fn try_uprobes(&mut self, image: usize, threads: &[Tracee]) -> Result<bool> {
        let is_forced = self.options.backend == Some(Backend::Uprobe);
        let chosen = self.catalog.images[image].backend;
        let is_open = chosen.is_none() && self.uprobes.is_some();
        let planned = is_open.then(|| uprobe::plan_image(&self.catalog, image)).transpose();
        let harm = planned.as_ref().err().copied();
        if let Some(harm) = harm {
            let name = self.catalog.images[image].module.name();
            let note = format!("{name} is probed with ptrace: {harm}");
            if is_forced { (self.warn)(&note) } else { log::debug!("{note}") }
        }
        let attempt = |uprobes: &mut Uprobes| {
            if let Ok(Some(probes)) = planned {
                uprobes.define(&self.catalog, image, probes, &|obstacle| {
                    ensure!(is_forced, "{obstacle}");
                    (self.warn)(&format!("{obstacle}; --backend ptrace has no such limit"));
                    Ok(())
                })?;
            }
            threads.iter().try_for_each(|tid| uprobes.bind(*tid, image))
        };
        let outcome = self
            .uprobes
            .as_mut()
            .filter(|_| chosen != Some(Backend::Ptrace) && harm.is_none())
            .map(attempt);
        let backend = match outcome {
            Some(Ok(())) => Backend::Uprobe,
            Some(Err(error)) if is_forced || chosen.is_some() => {
                bail!(
                    "cannot put uprobes in {}: {error:#}; use --backend ptrace",
                    self.catalog.images[image].module.name()
                )
            }
            Some(Err(cause)) => {
                log::debug!(
                    "{} gets breakpoints: {cause:#}",
                    self.catalog.images[image].module.name()
                );
                Backend::Ptrace
            }
            None => Backend::Ptrace,
        };
        if let (Some(uprobes), Backend::Ptrace) = (&mut self.uprobes, backend) {
            uprobes.abandon(image);
        }
        self.catalog.images[image].backend = Some(backend);
        Ok(backend == Backend::Uprobe)
    }
}

impl Client for Prober<'_> {
    fn images(&mut self) -> Option<&mut Images> {
        Some(&mut self.catalog.files)
    }

    fn thread_ended(&mut self, thread: Tracee, end: End) -> Result<()> {
        self.catch_up();
        // A thread keeps its events in a new program.
        if let Some(uprobes) = self.uprobes.as_mut().filter(|_| end != End::Executed) {
            uprobes.unbind(thread, &self.catalog, &mut self.hits);
        }
        self.hits.forget(thread);
        Ok(())
    }

    fn thread_started(&mut self, tracer: &mut Tracer, thread: Tracee, from: Origin) -> Result<()> {
        let is_closed = tracer.space_of(thread).is_none() && !procfs::is_dead(thread.0);
        let (is_process, mut fate) = (tracer.pid_of(thread) == thread.0, "is not probed");
        match from {
            Origin::Seized => {
                self.has_started = true;
                ensure!(!is_closed, "its memory cannot be opened; run arcprof as root");
            }
            Origin::Executed => {
                _ = thread.withheld_privileges().map(|it| (self.warn)(&it.to_string()))
            }
            Origin::Spawned { parent } => {
                fate = "is not probed, and will die if it meets a breakpoint that it inherited";
                self.catch_up();
                if is_process {
                    self.hits.forked(parent, thread);
                }
                if let Some(Err(error)) = self.uprobes.as_mut().map(|it| it.inherit(parent, thread))
                {
                    (self.warn)(&format!("the hits of thread {thread} are lost: {error:#}"));
                }
            }
        }
        if is_closed && is_process {
            (self.warn)(&format!(
                "process {thread} {fate}, since its memory cannot be opened; run arcprof as root"
            ));
        }
        Ok(())
    }

    fn breakpoint(
        &mut self,
        tracer: &Tracer,
        tid: Tracee,
        registers: &libc::user_regs_struct,
    ) -> Result<()> {
        let moment = Moment { pid: Tracee(tracer.pid_of(tid)), tid, time_ns: now_ns() };
        let Some(space) = tracer.space_of(tid) else { return Ok(()) };
        self.catch_up();
        let machine = Stopped::new(tid, *registers, &space.memory);
        // A `catch` block may jump to where a call would have returned. Only a return leaves that
        // address just below the stack pointer.
        if machine.load(registers.rsp.wrapping_sub(8), 8) == Ok(registers.rip) {
            self.hits.returned(&self.catalog, None, moment, &machine);
        }
        if let Some(trap) = self.trap_at(space, registers.rip) {
            // The stack is left alone, so that exceptions and backtraces see it as it is.
            self.hits.trapped(&self.catalog, trap, moment, &machine, &mut |frame| {
                let address = machine.load(frame.wrapping_sub(8), 8).ok()?;
                space.breakpoints.insert(address).ok().map(|()| address)
            });
        }
        if registers.rip == space.entry && !self.has_started {
            self.failure = self.catalog.failure(false);
            self.has_started = self.failure.is_none();
            self.failure.iter().for_each(|_| tid.send(libc::SIGKILL));
        }
        Ok(())
    }

    fn modules_changed(&mut self, tracer: &Tracer, thread: Tracee, change: &Change) -> Result<()> {
        let Some(space) = tracer.space_of(thread) else { return Ok(()) };
        if change.is_hidden {
            (self.warn)(&format!(
                "the libraries that process {thread} loads are not probed, since it is not dumpable; run arcprof as root"
            ));
        }
        change.unreadable.iter().for_each(|region| self.catalog.warn_of_unreadable(thread, region));
        let mut new = change.new.clone();
        for part in &change.partial {
            // Otherwise it is a copy, whose other addresses hold something else.
            if space.modules().iter().all(|whole| whole.region.inode != part.region.inode) {
                self.partial.retain(|known| known.text != part.text);
                self.partial.push(part.clone());
                new.push(part.clone());
            }
        }
        // The program's own code comes first, since what is found there is not sought elsewhere.
        new.sort_by_key(|module| Catalog::is_system_library(module.binary.path()));
        new.iter().try_for_each(|module| self.arm(tracer, thread, module))?;
        // What is still missing is sought again at the entry point, when the libraries are loaded.
        if !self.has_started && new.iter().any(|module| module.text.contains(&space.entry)) {
            self.has_started =
                self.catalog.is_complete() || space.breakpoints.insert(space.entry).is_err();
        }
        Ok(())
    }
}
