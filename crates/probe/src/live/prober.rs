//! Gives the sites that have no patch uprobes or breakpoints, and turns breakpoints into hits.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arcprof_collect::ThisMachine;
use arcprof_collect::images::{ImageId, Images};
use arcprof_isa::native::ptrace::{pc, sp};
use arcprof_linux::procfs::Region;
use arcprof_linux::ptrace::Tracee;
use arcprof_linux::{Task, now_ns, procfs};
use arcprof_patcher::{CallScope, HitReader, Patcher};
use arcprof_tracer::{AddressSpace, Change, Client, End, LoadedModule, Origin, Tracer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::CallerState;
use super::catalog::Catalog;
use super::hit::Outcome;
use super::hits::{Hits, Seen};
use super::machine::{Stopped, caller_at};
use super::output::Output;
use super::patch::{Decoder, Placement, check_clock};
use super::sites::Action;
use super::uprobe::{self, Uprobes};
use crate::live::options::{Backend, Options, Target, Warn};

pub struct Patches {
    pub patcher: Rc<Patcher>,
    pub rings: HitReader,
    decoder: Decoder,
}

pub struct Prober<'a> {
    options: &'a Options,
    warn: Warn,
    pub placement: Arc<Placement>,
    pub hits: Hits<Output<'a>>,
    pub patches: Option<Patches>,
    pub uprobes: Option<Uprobes>,
    /// Every file that has been mapped under the tracer, and which of the catalog's images it is.
    files: Images,
    images: FxHashMap<ImageId, Option<usize>>,
    /// For an image that uprobes were considered for, whether it has them.
    has_uprobes: FxHashMap<usize, bool>,
    /// The actions that have had a breakpoint.
    trapped: BTreeSet<usize>,
    /// By path and inode, the unreadable files of which the user has been told.
    unreadable: FxHashSet<(PathBuf, u64)>,
    /// Modules some of whose code has been moved to other pages, such as huge ones.
    partial: Vec<Rc<LoadedModule>>,
    /// The link-time addresses of the semaphores that are ours to raise, by image.
    semaphores: FxHashMap<usize, BTreeSet<u64>>,
}

impl<'a> Prober<'a> {
    pub fn new(options: &'a Options, out: &'a mut dyn Write, warn: Warn) -> Result<Self> {
        // Opened for any back end, since that clears what a killed run left behind.
        let uprobes =
            Some(Uprobes::open()).filter(|_| options.backend == Backend::Uprobe).transpose();
        let uprobes = uprobes.map_err(|error| {
            anyhow::anyhow!("cannot use uprobes: {error:#}; run as root, or use --backend patch or --backend ptrace")
        })?;
        let placement = Arc::new(Placement::new(options, warn.clone())?);
        let may_patch = options.backend == Backend::Patch
            && check_clock()
                .inspect_err(|cause| warn(&format!("everything is probed with ptrace: {cause}")))
                .is_ok();
        let patches = may_patch.then(|| {
            let is_attaching = matches!(options.target, Target::Processes(_));
            let patcher = Patcher::new(
                CallScope::default(),
                Some(placement.clone()),
                options.search.clone(),
                is_attaching,
            )?;
            anyhow::Ok(Patches {
                rings: patcher.hit_reader(),
                patcher: patcher.into(),
                decoder: Decoder::new(placement.clone()),
            })
        });
        let (patches, mut output) = (patches.transpose()?, Output::new(options, out));
        patches
            .iter()
            .for_each(|it| it.patcher.explain_trampolines(&mut output.stacks.collector.images));
        let (images, has_uprobes, trapped, unreadable, partial, semaphores) = Default::default();
        Ok(Self {
            options,
            warn,
            placement,
            hits: Hits::new(output, options.choice.clone()),
            patches,
            uprobes,
            files: Images::new(Box::new(ThisMachine), options.search.clone()),
            images,
            has_uprobes,
            trapped,
            unreadable,
            partial,
            semaphores,
        })
    }

    /// What patches and uprobes saw came before the stop that is being handled.
    pub fn catch_up(&mut self) {
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.deliver(&mut self.hits, true);
        }
        if let Some(Patches { rings, decoder, .. }) = &mut self.patches {
            decoder.drain(rings, &mut self.hits);
        }
    }

    /// Those that have served the action, which is of that image.
    pub fn backends_of(&self, action: usize, image: usize) -> Vec<Backend> {
        let has_hits = self.patches.as_ref().is_some_and(|it| it.decoder.has_heard_of(action));
        let is_patched =
            has_hits || (self.placement.is_placed(action) && !self.trapped.contains(&action));
        let served = [
            (Backend::Patch, is_patched),
            (Backend::Uprobe, self.has_uprobes.get(&image) == Some(&true)),
            (Backend::Ptrace, self.trapped.contains(&action)),
        ];
        served.into_iter().filter(|&(_, has)| has).map(|(backend, _)| backend).collect()
    }

    /// Gives a traced process all the breakpoints that it needs.
    pub fn arm_all(&mut self, tracer: &Tracer, thread: Tracee) -> Result<()> {
        tracer.find_modules(thread, self)?;
        let modules = tracer.space_of(thread).map(|space| space.modules()).unwrap_or_default();
        modules.iter().try_for_each(|module| self.arm(tracer, thread, module))
    }

    fn arm(&mut self, tracer: &Tracer, thread: Tracee, module: &LoadedModule) -> Result<()> {
        let Some(space) = tracer.space_of(thread) else { return Ok(()) };
        if let Some(Err(reason)) = module.loader_hook.map(|hook| space.breakpoints.insert(hook)) {
            (self.warn)(&format!("libraries that are loaded later will be missed: {reason}"));
        }
        let placement = self.placement.clone();
        let mut catalog = placement.catalog.lock();
        let image =
            *self.images.entry(module.image).or_insert_with(|| catalog.open(&module.binary));
        let Some(image) = image.filter(|&it| !catalog.images[it].actions.is_empty()) else {
            return Ok(());
        };
        let has_uprobes = self.try_uprobes(&catalog, image, module, (tracer, thread))?;
        let is_patched = placement.is_patched(image, module.bias, &space.memory);
        for number in catalog.images[image].actions.clone() {
            let action = &catalog.actions[number];
            if (is_patched && placement.is_placed(number))
                || (has_uprobes && !matches!(action, Action::Start { .. }))
            {
                continue;
            }
            let name = || catalog.images[image].module.label(action.address());
            match (
                space.breakpoints.insert(action.address().wrapping_add(module.bias)),
                action.site(),
            ) {
                (Err(reason), _) => (self.warn)(&format!("{} is not probed: {reason}", name())),
                (Ok(()), Some(live)) => {
                    if let Some(cause) =
                        placement.latest_cause().filter(|_| !is_patched && self.patches.is_some())
                    {
                        (self.warn)(&format!(
                            "{} is probed with ptrace: {cause}",
                            live.module_name
                        ));
                    }
                    self.trapped.insert(number);
                    live.site
                        .semaphore
                        .inspect(|&it| _ = self.semaphores.entry(image).or_default().insert(it));
                }
                (Ok(()), None) => {}
            }
        }
        self.set_semaphores(space, true);
        Ok(())
    }

    /// A library's are mapped after its code, so this is done again at each change.
    pub fn set_semaphores(&self, space: &AddressSpace, is_raised: bool) {
        let [old, new] = [!is_raised, is_raised].map(|it| u16::from(it).to_le_bytes());
        let modules = if self.semaphores.is_empty() { Vec::new() } else { space.modules() };
        for module in modules {
            let own =
                self.images.get(&module.image).and_then(|&image| self.semaphores.get(&image?));
            for address in own.into_iter().flatten().map(|it| it.wrapping_add(module.bias)) {
                if space.memory.array(address).is_ok_and(|found| found == old) {
                    _ = space.memory.write(address, &new);
                }
            }
        }
    }

    /// The actions that have their breakpoints at this address, and the bias of their module.
    fn actions_at(&self, space: &AddressSpace, address: u64) -> Option<(Vec<Action>, u64)> {
        let partial = || self.partial.iter().find(|it| it.text.contains(&address)).cloned();
        let module = space.module_at(address).or_else(partial)?;
        let (image, catalog) = ((*self.images.get(&module.image)?)?, self.placement.catalog.lock());
        let is_served = |number: usize| match catalog.actions[number] {
            _ if self.placement.is_placed(number) => {
                self.placement.is_patched(image, module.bias, &space.memory)
            }
            Action::Start { .. } => false,
            _ => self.has_uprobes.get(&image) == Some(&true),
        };
        let numbers =
            catalog.actions_at(image, module.link_address(address)).filter(|&it| !is_served(it));
        Some((numbers.map(|number| catalog.actions[number].clone()).collect(), module.bias))
    }

    /// Binds the image's uprobes to the threads of a space. False if it takes breakpoints instead.
    fn try_uprobes(
        &mut self,
        catalog: &Catalog,
        image: usize,
        module: &LoadedModule,
        (tracer, thread): (&Tracer, Tracee),
    ) -> Result<bool> {
        let Some(uprobes) = &mut self.uprobes else { return Ok(false) };
        let name = catalog.images[image].module.name();
        let failure =
            || format!("cannot put uprobes in {name}; use --backend patch or --backend ptrace");
        if !self.has_uprobes.contains_key(&image) {
            let planned = uprobe::plan_image(catalog, image, self.options.stacks);
            self.has_uprobes.insert(image, planned.is_ok());
            match planned {
                Ok(probes) => {
                    let (_, file) = module
                        .region
                        .open(thread.0)
                        .context("its file was replaced")
                        .with_context(failure)?;
                    uprobes
                        .define((&catalog.images[image].module, &file), image, probes, &*self.warn)
                        .with_context(failure)?
                }
                Err(harm) => (self.warn)(&format!("{name} is probed with ptrace: {harm}")),
            }
        }
        let has_uprobes = self.has_uprobes[&image];
        let mut threads =
            tracer.threads().filter(|&other| has_uprobes && tracer.shares_space(thread, other));
        threads.try_for_each(|thread| uprobes.bind(thread, image)).with_context(failure)?;
        Ok(has_uprobes)
    }

    fn warn_of_unreadable(&mut self, thread: Tracee, region: &Region) {
        let path = region.plain_path();
        let is_generated = ["/memfd:", "/dev/", "/SYSV", "/anon_"]
            .iter()
            .any(|it| path.to_string_lossy().starts_with(it));
        let is_new = self.unreadable.insert((path.to_owned(), region.inode));
        if is_new && !is_generated && region.open(thread.0).is_none() {
            (self.warn)(&format!(
                "{} is unreadable, or was replaced; it is not probed",
                path.display()
            ));
        }
    }
}

impl Client for Prober<'_> {
    fn images(&mut self) -> Option<&mut Images> {
        Some(&mut self.files)
    }

    fn thread_ended(&mut self, thread: Tracee, end: End) -> Result<()> {
        self.catch_up();
        if let Some(uprobes) = &mut self.uprobes {
            // A thread keeps its events in a new program.
            if end != End::Executed {
                uprobes.unbind(thread, &mut self.hits);
            }
            uprobes.spaces.remove(&thread);
        }
        self.hits.forget(thread.0, Outcome::Unfinished);
        Ok(())
    }

    fn thread_started(&mut self, tracer: &mut Tracer, thread: Tracee, from: Origin) -> Result<()> {
        let is_closed = tracer.space_of(thread).is_none() && !procfs::is_dead(thread.0);
        let (is_process, mut fate) = (tracer.pid_of(thread) == thread.0, "is not probed");
        if let Some((uprobes, space)) = self.uprobes.as_mut().zip(tracer.space_of(thread)) {
            uprobes.spaces.insert(thread, space.clone());
        }
        match from {
            Origin::Seized => {
                ensure!(!is_closed, "its memory cannot be opened; run arcprof as root")
            }
            Origin::Executed => {
                _ = thread.withheld_privileges().map(|it| (self.warn)(&it.to_string()));
                if let Some(Patches { patcher, .. }) = &self.patches {
                    patcher.after_exec()(thread, tracer.follow());
                    if !patcher.needs_tracer(thread.0) {
                        tracer.release(thread);
                    }
                }
            }
            Origin::Spawned { parent } => {
                fate = "is not probed, and will die if it meets a breakpoint that it inherited";
                self.catch_up();
                if is_process {
                    self.hits.forked(parent.0, thread.0);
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
        thread: Tracee,
        registers: &libc::user_regs_struct,
    ) -> Result<()> {
        let (task, time_ns) = (Task { pid: tracer.pid_of(thread), tid: thread.0 }, now_ns());
        let Some(space) = tracer.space_of(thread) else { return Ok(()) };
        self.catch_up();
        let machine = &Stopped::new(thread, *registers, &space.memory);
        let (here, stack) = (pc(registers), sp(registers));
        let seen =
            Seen { backend: Backend::Ptrace, task, time_ns, stalled_ns: 0, bias: 0, machine };
        if machine.has_returned() {
            let state = || CallerState::read(stack, machine);
            self.hits.end(&seen, stack, |call| call.return_address == here, state);
        }
        let (actions, bias) = self.actions_at(space, here).unwrap_or_default();
        for action in &actions {
            if let Action::Start { .. } = action {
                self.placement.start(thread.0);
            }
            // The stack is left alone, so that exceptions and backtraces see it as it is.
            self.hits.trapped(action, &Seen { bias, ..seen }, &mut |return_address, callers| {
                _ = space.breakpoints.insert(return_address);
                caller_at(space, return_address, callers)
            });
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
        change.unreadable.iter().for_each(|region| self.warn_of_unreadable(thread, region));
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
        new.sort_by_cached_key(|module| Catalog::is_system_library(&module.binary));
        self.set_semaphores(space, true);
        new.iter().try_for_each(|module| self.arm(tracer, thread, module))
    }
}
