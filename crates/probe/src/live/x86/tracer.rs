//! Follows the target's threads, and arms each module as it appears.

use std::cell::RefCell;
use std::io::Write;
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use arcprof_linux::launch::HeldChild;
use arcprof_linux::procfs::Region;
use arcprof_linux::ptrace::{Follow, Tracee};
use arcprof_linux::signals;
use arcprof_tracer::{Loader, Mappings};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::Catalog;
use super::hits::Hits;
use super::output::Printer;
use super::space::{Loaded, Space};
use super::uprobe::{self, Uprobes};
use crate::live::{Backend, Options, Target};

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
    pub tracer: arcprof_tracer::Tracer,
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
        arcprof_linux::launch::raise_descriptor_limit();
        // Opened even for ptrace, since that clears what a killed run left behind.
        let uprobes = match (Uprobes::open(), options.backend) {
            (Err(error), Some(Backend::Uprobe)) => {
                bail!("cannot use uprobes: {error:#}; run as root, or use --backend ptrace")
            }
            (_, Some(Backend::Ptrace)) => None,
            (uprobes, _) => uprobes.ok(),
        };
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
            tasks: FxHashMap::default(),
            tracer: arcprof_tracer::Tracer::new(Follow { sets_traps: true, ..Follow::default() })?,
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
        self.tracer
            .seize(self.root.0)
            .with_context(|| format!("cannot trace {}", child.program().display()))?;
        self.tasks.insert(self.root, Task { pid: self.root, space: None });
        child.release().map(drop)
    }

    pub fn attach(&mut self) -> Result<()> {
        let pid = self.root;
        self.has_started = true;
        let threads =
            self.tracer.seize(pid.0).with_context(|| format!("cannot trace process {pid}"))?;
        self.tasks.extend(threads.iter().map(|&tid| (tid, Task { pid, space: None })));
        let any = threads[0];
        let space = Space::open(any)
            .with_context(|| format!("cannot open the memory of process {}", self.root))?;
        let space = Rc::new(RefCell::new(space));
        self.tasks.values_mut().for_each(|task| task.space = Some(space.clone()));
        self.scan(any, &space, Mappings::All(Region::all_of(any.0)))?;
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
            let next = self.tracer.poll();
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
    pub fn scan(&mut self, tid: Tracee, shared: &SharedSpace, mappings: Mappings) -> Result<()> {
        let is_all = matches!(mappings, Mappings::All(_));
        let mut space = shared.borrow_mut();
        let mut regions = match mappings {
            Mappings::All(regions) | Mappings::Added(regions) => regions,
            Mappings::Removed(biases) => {
                space.loaded.retain(|loaded| !biases.contains(&loaded.bias));
                space.forget_unmapped(&[]);
                return Ok(());
            }
        };
        if regions.is_empty() {
            if is_all && !tid.is_dying() {
                (self.warn)(&format!(
                    "the libraries that process {tid} loads are not probed, since it is not dumpable; run arcprof as root"
                ));
            }
            return Ok(());
        }
        // The program's own code comes first, since what is found there is not sought elsewhere.
        regions.sort_by_key(|region| Catalog::is_system_library(&region.path));
        let mut before = FxHashSet::default();
        if is_all {
            space.forget_unmapped(&regions);
            before = std::mem::take(&mut space.loaded);
        }
        let mut new = Vec::new();
        for region in regions.iter().filter(|region| region.inode != 0) {
            let Some(image) = self.catalog.image_of(tid, region) else { continue };
            let bias = region.bias(&self.catalog.images[image].module.binary);
            let loaded = bias.map(|bias| Loaded { image, bias });
            new.extend(loaded.filter(|it| space.loaded.insert(*it) && !before.contains(it)));
        }
        let sharers = self
            .tasks
            .iter()
            .filter(|(_, task)| task.space.as_ref().is_some_and(|it| Rc::ptr_eq(it, shared)));
        let threads: Vec<Tracee> = sharers.map(|(tid, _)| *tid).collect();
        new.into_iter().try_for_each(|loaded| self.arm(&mut space, loaded, &threads))
    }

    fn arm(
        &mut self,
        space: &mut Space,
        Loaded { image, bias }: Loaded,
        threads: &[Tracee],
    ) -> Result<()> {
        if let Some(loader) = Loader::of(&self.catalog.images[image].module.binary, bias) {
            let hook = loader.hook;
            space.loader.get_or_insert(loader);
            match space.set(hook) {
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
