//! Follows the target's threads, and arms each module as it appears.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use arcprof_record::launch::HeldChild;
use arcprof_record::procfs::Region;
use arcprof_record::ptrace::{self, Event, Follow, Tracee, seize_process};
use arcprof_record::signals;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::hits::Hits;
use super::output::Printer;
use super::space::{Loaded, Space};
use super::uprobe::{self, Uprobes};
use crate::live::{Backend, Options, Target};

/// glibc's and musl's loaders call this for debuggers.
const LOADER_HOOK: &str = "_dl_debug_state";

pub type SharedSpace = Rc<RefCell<Space>>;

#[derive(Clone)]
pub struct Task {
    pub pid: Tracee,
    /// `None` until the command has been executed, or if its memory is closed to us.
    pub space: Option<SharedSpace>,
}

pub struct Tracer<'a> {
    pub options: &'a Options,
    pub warn: &'a dyn Fn(&str),
    pub catalog: Catalog<'a>,
    pub hits: Hits<'a>,
    pub uprobes: Option<Uprobes>,
    pub root: Tracee,
    pub root_status: Option<ExitStatus>,
    /// Whether the command has got as far as its own code.
    pub has_started: bool,
    pub is_detaching: bool,
    pub tasks: FxHashMap<Tracee, Task>,
    /// New threads that reported before their creators did.
    pub early: FxHashMap<Tracee, Event>,
    pub postponed: VecDeque<(Tracee, Event)>,
    child_signals: SignalFd,
}

impl<'a> Tracer<'a> {
    /// Changes our signal mask and limits, so a command must have been forked already.
    pub fn new(
        options: &'a Options,
        root: Tracee,
        out: &'a mut dyn Write,
        warn: &'a dyn Fn(&str),
    ) -> Result<Self> {
        let mask = SigSet::from(Signal::SIGCHLD);
        mask.thread_block()?;
        arcprof_record::raise_descriptor_limit();
        // Opened even for ptrace, since that clears what a killed run left behind.
        let uprobes = match (Uprobes::open(), options.backend) {
            (Err(error), Some(Backend::Uprobe)) => {
                bail!("cannot use uprobes: {error:#}; run as root, or use --backend ptrace")
            }
            (_, Some(Backend::Ptrace)) => None,
            (uprobes, _) => uprobes.ok(),
        };
        let (tasks, early, postponed) = Default::default();
        Ok(Self {
            options,
            warn,
            catalog: Catalog::new(options, warn)?,
            hits: Hits::new(Printer::new(out, options.json)),
            uprobes,
            root,
            root_status: None,
            has_started: false,
            is_detaching: false,
            tasks,
            early,
            postponed,
            child_signals: SignalFd::with_flags(
                &mask,
                SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
            )?,
        })
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.options.target, Target::Process(_))
    }

    pub fn launch(&mut self, child: HeldChild) -> Result<()> {
        self.root
            .seize(Follow::default())
            .with_context(|| format!("cannot trace {}", child.program().display()))?;
        self.tasks.insert(self.root, Task { pid: self.root, space: None });
        child.release().map(drop)
    }

    pub fn attach(&mut self) -> Result<()> {
        let (pid, mut any) = (self.root, self.root);
        self.has_started = true;
        seize_process(pid.0, Follow::default(), |tid| {
            any = if self.tasks.is_empty() { tid } else { any };
            self.tasks.insert(tid, Task { pid, space: None });
        })
        .with_context(|| format!("cannot trace process {pid}"))?;
        let space = Space::open(any)
            .with_context(|| format!("cannot open the memory of process {}", self.root))?;
        let space = Rc::new(RefCell::new(space));
        self.tasks.values_mut().for_each(|task| task.space = Some(space.clone()));
        self.scan(any, &space)?;
        self.catalog.failure(false).map_or(Ok(()), Err)?;
        if let Some(missing) = self.catalog.failure(true) {
            (self.warn)(&format!("{missing:#}\nWaiting for a library or child that has it."));
        }
        (self.warn)(&format!("probing process {}; press Ctrl-C to stop", self.root));
        Ok(())
    }

    /// Runs until the target ends, or until we must stop.
    pub fn follow(&mut self) -> Result<()> {
        let is_over = |this: &Self| {
            let was_asked = this.is_attached() && signals::received().is_some();
            this.root_status.is_some()
                || this.tasks.is_empty()
                || was_asked
                || this.hits.printer.error.is_some()
        };
        while !is_over(self) {
            let next = self.postponed.pop_front().or_else(ptrace::poll);
            // What uprobes saw came before any stop that is reported now.
            let is_busy = self
                .uprobes
                .as_mut()
                .is_some_and(|it| it.deliver(&self.catalog, &mut self.hits, next.is_some()));
            match next {
                Some((tid, stop)) => self.handle(tid, stop)?,
                None if is_busy => {}
                None => self.sleep(),
            }
            self.hits.printer.flush_if_due();
        }
        Ok(())
    }

    pub fn sleep(&mut self) {
        uprobe::wait_for_either(self.uprobes.as_mut(), self.child_signals.as_fd());
        _ = self.child_signals.read_signal();
    }

    /// Brings the probes of a space up to date with what is mapped in it.
    pub fn scan(&mut self, tid: Tracee, shared: &SharedSpace) -> Result<()> {
        let mut regions = Region::all_of(tid.0);
        if regions.is_empty() {
            if !tid.is_dying() {
                (self.warn)(&format!(
                    "the libraries that process {tid} loads are not probed, since it is not dumpable; run arcprof as root"
                ));
            }
            return Ok(());
        }
        // The program's own code comes first, since what is found there is not sought elsewhere.
        regions.sort_by_key(|region| Catalog::is_system_library(&region.path));
        let mut space = shared.borrow_mut();
        space.forget_unmapped(&regions);
        let mut mapped = Vec::new();
        for region in regions.iter().filter(|region| region.inode != 0) {
            let Some(image) = self.catalog.image_of(tid, region) else { continue };
            let bias = region.bias(&self.catalog.images[image].module.binary);
            let loaded = bias.map(|bias| Loaded { image, bias });
            mapped.extend(loaded.filter(|loaded| !mapped.contains(loaded)));
        }
        let known = std::mem::replace(&mut space.loaded, mapped.clone());
        let sharers = self
            .tasks
            .iter()
            .filter(|(_, task)| task.space.as_ref().is_some_and(|it| Rc::ptr_eq(it, shared)));
        let threads: Vec<Tracee> = sharers.map(|(tid, _)| *tid).collect();
        mapped
            .into_iter()
            .filter(|loaded| !known.contains(loaded))
            .try_for_each(|loaded| self.arm(&mut space, loaded, &threads))
    }

    fn arm(
        &mut self,
        space: &mut Space,
        Loaded { image, bias }: Loaded,
        threads: &[Tracee],
    ) -> Result<()> {
        let module = &self.catalog.images[image].module;
        for hook in
            module.symbols.table.symbols().iter().filter(|symbol| symbol.name == LOADER_HOOK)
        {
            match space.set(hook.start.0.wrapping_add(bias)) {
                Ok(breakpoint) => breakpoint.is_loader = true,
                Err(reason) => (self.warn)(&format!(
                    "libraries that are loaded later will be missed: {reason}"
                )),
            }
        }
        let traps = self.catalog.images[image].traps.clone();
        if traps.is_empty() || self.try_uprobes(image, threads)? {
            return Ok(());
        }
        for index in traps {
            let address = self.catalog.traps[index].address;
            match space.set(address.wrapping_add(bias)) {
                Ok(breakpoint) => breakpoint.trap = Some((index, bias)),
                Err(reason) => (self.warn)(&format!(
                    "{} is not probed: {reason}",
                    self.catalog.images[image].module.label(address)
                )),
            }
        }
        Ok(())
    }

    /// Binds the image's uprobes to `threads`. False if it takes breakpoints instead.
    fn try_uprobes(&mut self, image: usize, threads: &[Tracee]) -> Result<bool> {
        let is_forced = self.options.backend == Some(Backend::Uprobe);
        let chosen = self.catalog.images[image].backend;
        let is_open = chosen.is_none() && self.uprobes.is_some();
        let planned = is_open.then(|| uprobe::plan_image(&self.catalog, image)).transpose();
        let harm = planned.as_ref().err().copied();
        if let Some(harm) = harm.filter(|_| is_forced) {
            let name = self.catalog.images[image].module.name();
            (self.warn)(&format!("{name} is probed with ptrace: {harm}"));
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
            _ => Backend::Ptrace,
        };
        if let (Some(uprobes), Backend::Ptrace) = (&mut self.uprobes, backend) {
            uprobes.abandon(image);
        }
        self.catalog.images[image].backend = Some(backend);
        Ok(backend == Backend::Uprobe)
    }
}
