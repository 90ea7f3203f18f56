//! The fast engine: the program runs a copy of the scope that counts its own basic blocks.

mod collect;
mod heads;
pub mod install;
mod signals;
pub mod slots;
pub mod translation;

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context as _, Result, anyhow};
use arcprof_linux::procfs::{self, Region};
use arcprof_linux::ptrace::{Pace, Position, Tracee};
use arcprof_profile::Gap;
use arcprof_tracer::{AddressSpace, Change, Injector, LoadedModule, Resume, Stop, Tracer};
use rustc_hash::FxHashMap;

use crate::counter::{Context, Counter};
use crate::cpu::SlotFinder;
use crate::scope::{Choice, Selection};
use crate::tally::ThreadIndex;

pub use install::Translations;
use install::{Installed, Installer};
use slots::{OWN_ADDRESS, Pool, SLOT_SIZE, Slot};

pub const NO_ROOM: &str =
    "cannot map counters into the program; check `ulimit -v`, or add --single-step";

/// For each counter and address, how much more often that instruction ran than its block was counted.
type Corrections = FxHashMap<u32, FxHashMap<u64, i64>>;

pub struct Thread {
    index: ThreadIndex,
    pub slot: Slot,
    /// Where the program sees the slot.
    pub slot_address: u64,
    corrections: Corrections,
    /// The handlers that will return with the signals of our traps blocked, and must not meet one.
    watched_handlers: u32,
    /// By program counter and stack pointer, the function entries at which a signal came after the
    /// call was counted, each with its block; and the islands, which would lead elsewhere.
    interrupted: FxHashMap<(u64, u64), Option<u64>>,
    /// It is stepping into a handler from this position, and the signal's frame will hold the
    /// program counter at this offset.
    delivery: Option<(Position, u64)>,
}

pub struct BlockCounter {
    pub space: Rc<AddressSpace>,
    injector: Injector,
    pub finder: SlotFinder,
    pub pool: Rc<RefCell<Pool>>,
    /// The mappings of the pool, each longer than the last. All stay for the threads that use them.
    views: Vec<Range<u64>>,
    pub installed: Vec<Installed>,
    translations: Translations,
    /// Where the code of modules has been that are gone.
    unloaded: Vec<Range<u64>>,
    pub threads: FxHashMap<Tracee, Thread>,
}

/// Prepares a process that has just been through `exec`.
pub fn block_counter(
    tracer: &Tracer,
    tracee: Tracee,
    space: Rc<AddressSpace>,
    translations: Translations,
) -> Result<Box<dyn Counter>> {
    let mut injector = Injector::new(tracee, tracer.follow())
        .map_err(|cause| anyhow!("the fast engine cannot start: {cause}; add --single-step"))?;
    injector.is_essential = true;
    let finder = SlotFinder::new(tracee, injector, space.memory.clone())?;
    let (pool, view) = share_pool(tracee, injector, finder.place_for_pool(SLOT_SIZE))?;
    let (pool, views) = (Rc::new(RefCell::new(pool)), vec![view]);
    let (installed, unloaded, threads) = Default::default();
    Ok(Box::new(BlockCounter {
        space,
        injector,
        finder,
        pool,
        views,
        installed,
        translations,
        unloaded,
        threads,
    }))
}

/// The program makes the file and closes it again, so that it is left with no new descriptor.
fn share_pool(tracee: Tracee, injector: Injector, hint: u64) -> Result<(Pool, Range<u64>)> {
    let call =
        |number, arguments: &[u64]| injector.call(tracee, number, arguments)?.context(NO_ROOM);
    let descriptor = call(libc::SYS_memfd_create, &[injector.empty_string, 0])?;
    let path = format!("/proc/{}/fd/{descriptor}", tracee.0);
    let file = File::options().read(true).write(true).open(path).context(NO_ROOM)?;
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let start = call(
        libc::SYS_mmap,
        &[hint, SLOT_SIZE, protection, libc::MAP_SHARED as u64, descriptor, 0],
    )?;
    call(libc::SYS_madvise, &[start, SLOT_SIZE, libc::MADV_DONTDUMP as u64])?;
    call(libc::SYS_close, &[descriptor])?;
    Ok((Pool::new(file), start..start + SLOT_SIZE))
}

impl BlockCounter {
    fn install(
        &mut self,
        tracee: Tracee,
        module: &Rc<LoadedModule>,
        context: &mut Context,
    ) -> Result<()> {
        let Context { catalog, tally, .. } = context;
        let selection = match catalog.selection_of(module).cloned() {
            Some(selection) => selection,
            // The hook is copied in any case, since only its copy can stop without harm.
            None if module.loader_hook.is_some() => {
                let index = catalog.file_of(module);
                let file = &mut catalog.files[index];
                Rc::new(Selection::new(file.binary.clone(), file.symbols(), &Choice::Range(0..0)))
            }
            None => return Ok(()),
        };
        let installer = Installer {
            tracee,
            injector: self.injector,
            memory: &self.space.memory,
            finder: &self.finder,
            others: &self.installed,
            translations: &self.translations,
        };
        match installer.install(module, selection.clone(), &mut tally.run) {
            Ok(installed) => self.installed.extend(installed),
            // A module that the user did not name must not keep the program from running.
            Err(cause)
                if catalog.selection_of(module).is_none() && !cause.is::<std::io::Error>() =>
            {
                log::debug!(
                    "the loader's hook gets a breakpoint, since it cannot be copied: {cause}"
                )
            }
            Err(cause) if catalog.selector.is_everything() && !cause.is::<std::io::Error>() => {
                let module = selection.binary.describe().name().into_owned();
                tally.run.add_gap(Gap::NotCopied { module, cause: cause.to_string() });
            }
            Err(error) => return Err(error),
        }
        if let Some(hook) = module.loader_hook
            && !self.installed.iter().any(|it| {
                Rc::ptr_eq(&it.module, module)
                    && it.translation.map.is_code(module.link_address(hook))
            })
        {
            self.space
                .breakpoints
                .insert(hook)
                .map_err(|reason| anyhow!("cannot follow the dynamic loader: {reason}"))?;
        }
        Ok(())
    }

    /// Where the program sees a slot. With an old size of 0, `mremap` maps the same file again.
    fn map_slot(&mut self, tracee: Tracee, slot: Slot) -> Result<u64> {
        let mut view = self.views[self.views.len() - 1].clone();
        if view.start + slot.0 >= view.end {
            let size = (slot.0 + SLOT_SIZE).next_power_of_two();
            let call = |number, arguments: &[u64]| {
                self.injector.call(tracee, number, arguments)?.context(NO_ROOM)
            };
            // Only `mmap` takes a hint.
            let (hint, flags) =
                (self.finder.place_for_pool(size), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let start = call(libc::SYS_mmap, &[hint, size, 0, flags as u64, u64::MAX, 0])?;
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            call(libc::SYS_mremap, &[view.start, 0, size, flags as u64, start])?;
            view = start..start + size;
            self.views.push(view.clone());
        }
        Ok(view.start + slot.0)
    }
}

impl Counter for BlockCounter {
    fn fork(&self, child: Tracee, space: Rc<AddressSpace>) -> Result<Box<dyn Counter>> {
        // The memory was copied before we heard of the fork, so it may lack our latest changes.
        let code = Region::all_of(child.0);
        let (installed, missed): (Vec<_>, Vec<_>) =
            self.installed.iter().cloned().partition(|it| {
                code.iter().any(|region| region.addresses.contains(&it.translation.arena.start))
            });
        missed.iter().for_each(|it| space.forget(&it.module));
        installed.iter().try_for_each(|it| install::write(&space.memory, &it.additions))?;
        let newest =
            self.views.iter().rposition(|view| procfs::mapped_path(child.0, view).is_some());
        let views = self.views[..=newest.unwrap_or(0)].to_vec();
        Ok(Box::new(Self {
            finder: self.finder.forked(space.memory.clone()),
            space,
            injector: self.injector,
            pool: self.pool.clone(),
            views,
            installed,
            translations: self.translations.clone(),
            unloaded: self.unloaded.clone(),
            threads: FxHashMap::default(),
        }))
    }

    fn add_thread(&mut self, tracee: Tracee, index: ThreadIndex) -> Result<()> {
        let slot = self.pool.borrow_mut().take()?;
        let slot_address = self.map_slot(tracee, slot)?;
        self.finder.add_thread(tracee, slot_address)?;
        self.pool.borrow().set_word(slot, OWN_ADDRESS, slot_address)?;
        let (corrections, watched_handlers, interrupted, delivery) = Default::default();
        let thread = Thread {
            index,
            slot,
            slot_address,
            corrections,
            watched_handlers,
            interrupted,
            delivery,
        };
        self.threads.insert(tracee, thread);
        Ok(())
    }

    fn modules_changed(
        &mut self,
        tracee: Tracee,
        change: &Change,
        context: &mut Context,
    ) -> Result<()> {
        for module in &change.gone {
            self.collect_module(module, &change.gone, context)?;
            for gone in self.installed.extract_if(.., |it| Rc::ptr_eq(&it.module, module)) {
                let mut pages = gone.shadow.iter().chain([&gone.translation.arena]);
                pages.try_for_each(|pages| self.injector.unmap(tracee, pages))?;
            }
        }
        change.new.iter().try_for_each(|module| self.install(tracee, module, context))
    }

    fn stopped(
        &mut self,
        tracer: &mut Tracer,
        tracee: Tracee,
        stop: Stop,
        context: &mut Context,
    ) -> Result<Resume> {
        let (mut signal, is_call_watched) = (0, self.finder.at_stop(tracee, stop)?);
        match stop {
            Stop::Signal(received) => signal = self.on_signal(tracer, tracee, received, context)?,
            Stop::SyscallExit { number: libc::SYS_rt_sigreturn, .. } => {
                self.on_signal_return(tracee)?
            }
            _ => {}
        }
        let thread = &self.threads[&tracee];
        let awaits_return = !thread.interrupted.is_empty() || thread.watched_handlers > 0;
        let pace = match thread.delivery {
            Some(_) => Pace::OneInstruction,
            None if awaits_return || is_call_watched => Pace::ToSyscall,
            None => Pace::Free,
        };
        Ok(Resume { pace, signal })
    }

    fn remove_thread(&mut self, tracee: Tracee, context: &mut Context) -> Result<()> {
        let Some(mut thread) = self.threads.remove(&tracee) else { return Ok(()) };
        if let Some(pc) =
            self.finder.remove_thread(tracee, thread.slot_address, &mut context.tally.run)
        {
            for installed in &self.installed {
                if let Some((point, _)) = installed.translation.point_before(pc) {
                    thread.leave_block(installed, point, context);
                }
            }
        }
        self.collect_thread(thread, context)
    }

    fn uncollected(&self, tracee: Tracee) -> u64 {
        self.threads.get(&tracee).map_or(0, |thread| self.instructions_so_far(thread))
    }
}
