//! The fast engine: the program runs a copy of the scope that counts its own basic blocks.

mod assembler;
mod collect;
mod doors;
mod heads;
mod install;
mod routines;
mod rseq;
mod signals;
mod slots;
mod translation;
mod translator;

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context as _, Result};
use arcprof_linux::procfs::{self, Region};
use arcprof_linux::ptrace::{Pace, Tracee};
use arcprof_profile::Gap;
use arcprof_tracer::{Injector, Mappings};
use rustc_hash::FxHashMap;

use super::TRAP;
use crate::counter::{Context, Counter, Stop};
use crate::scope::{Choice, Selection};
use crate::space::{AddressSpace, Loaded};
use crate::tally::{Tally, ThreadIndex};

pub use install::Translations;
use install::{Installed, Installer};
use slots::{OWN_ADDRESS, Pool, SLOT_SIZE, Slot};

const NO_ROOM: &str =
    "cannot map counters into the program; check `ulimit -v`, or add --single-step";

struct Thread {
    index: ThreadIndex,
    slot: Slot,
    /// Where the program sees the slot.
    gs_base: u64,
    corrections: collect::Corrections,
    /// The handlers that will return with the signals of our traps blocked, and must not meet one.
    watched_handlers: u32,
    /// By program counter and stack pointer, the function entries at which a signal came after the
    /// call was counted; each with its block.
    interrupted: FxHashMap<(u64, u64), u64>,
}

struct BlockCounter {
    space: AddressSpace,
    injector: Injector,
    pool: Rc<RefCell<Pool>>,
    /// The mappings of the pool, each longer than the last. All stay for the threads that use them.
    views: Vec<Range<u64>>,
    installed: Vec<Installed>,
    translations: Translations,
    counts_everything: bool,
    /// Where the code of modules has been that are gone.
    unloaded: Vec<Range<u64>>,
    threads: FxHashMap<Tracee, Thread>,
}

/// Prepares a process that has just been through `exec`.
pub fn block_counter(
    tracee: Tracee,
    space: AddressSpace,
    translations: Translations,
    context: &mut Context,
) -> Result<Box<dyn Counter>> {
    let injector = Injector::new(tracee)?;
    let (pool, view) = share_pool(tracee, injector)?;
    if let Some(hook) = space.hook() {
        space.memory.write(hook, &[TRAP])?;
    }
    let (pool, modules) = (Rc::new(RefCell::new(pool)), space.modules.clone());
    let mut counter = BlockCounter {
        space,
        injector,
        pool,
        views: vec![view],
        installed: Vec::new(),
        translations,
        counts_everything: context.catalog.selector.is_everything(),
        unloaded: Vec::new(),
        threads: FxHashMap::default(),
    };
    modules.iter().try_for_each(|module| counter.install(tracee, module, context))?;
    Ok(Box::new(counter))
}

/// The program makes the file and closes it again, so that it is left with no new descriptor.
fn share_pool(tracee: Tracee, injector: Injector) -> Result<(Pool, Range<u64>)> {
    let call =
        |number, arguments: &[u64]| injector.call(tracee, number, arguments)?.context(NO_ROOM);
    let descriptor = call(libc::SYS_memfd_create, &[injector.empty_string, 0])?;
    let path = format!("/proc/{}/fd/{descriptor}", tracee.0);
    let file = File::options().read(true).write(true).open(path).context(NO_ROOM)?;
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let start =
        call(libc::SYS_mmap, &[0, SLOT_SIZE, protection, libc::MAP_SHARED as u64, descriptor, 0])?;
    call(libc::SYS_madvise, &[start, SLOT_SIZE, libc::MADV_DONTDUMP as u64])?;
    call(libc::SYS_close, &[descriptor])?;
    Ok((Pool::new(file), start..start + SLOT_SIZE))
}

impl BlockCounter {
    fn install(&mut self, tracee: Tracee, module: &Loaded, context: &mut Context) -> Result<()> {
        let Context { catalog, tally, .. } = context;
        let selection = match module.selection.clone() {
            Some(selection) => selection,
            // The hook is copied in any case, since only its copy can stop without harm.
            None if self.space.hook_in(module).is_some() => {
                let file = &mut catalog.files[module.file];
                Rc::new(Selection::new(file.binary.clone(), file.symbols(), &Choice::Range(0..0)))
            }
            None => return Ok(()),
        };
        let installer = Installer {
            tracee,
            injector: self.injector,
            space: &self.space,
            others: &self.installed,
            translations: &self.translations,
        };
        match installer.install(module, selection.clone(), &mut tally.run) {
            Ok(installed) => self.installed.extend(installed),
            // A module that the user did not name must not keep the program from running.
            Err(cause) if module.selection.is_none() && !cause.is::<std::io::Error>() => {}
            Err(cause) if self.counts_everything && !cause.is::<std::io::Error>() => {
                let module = selection.binary.describe().name().into_owned();
                tally.run.add_gap(Gap::NotCopied { module, cause: cause.to_string() });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn uninstall(&mut self, tracee: Tracee, module: &Loaded, tally: &mut Tally) -> Result<()> {
        self.collect_module(module, tally)?;
        if let Some(index) = self.installed.iter().position(|installed| installed.module.is(module))
        {
            let Installed { translation, shadow, .. } = self.installed.swap_remove(index);
            for pages in shadow.iter().chain([&translation.arena]) {
                self.injector.unmap(tracee, pages)?;
            }
        }
        Ok(())
    }

    fn follow_modules(
        &mut self,
        tracee: Tracee,
        mappings: Mappings,
        context: &mut Context,
    ) -> Result<()> {
        let change = self.space.compare(tracee, mappings, &mut context.catalog)?;
        for gone in &change.gone {
            self.uninstall(tracee, gone, &mut context.tally)?;
        }
        for new in &change.new {
            self.install(tracee, new, context)?;
        }
        self.space.apply(change);
        Ok(())
    }

    /// Where the program sees a slot. With an old size of 0, `mremap` maps the same file again.
    fn map_slot(&mut self, tracee: Tracee, slot: Slot) -> Result<u64> {
        let mut view = self.views[self.views.len() - 1].clone();
        if view.start + slot.0 >= view.end {
            let size = (slot.0 + SLOT_SIZE).next_power_of_two();
            let arguments = [view.start, 0, size, libc::MREMAP_MAYMOVE as u64];
            let start =
                self.injector.call(tracee, libc::SYS_mremap, &arguments)?.context(NO_ROOM)?;
            view = start..start + size;
            self.views.push(view.clone());
        }
        Ok(view.start + slot.0)
    }
}

impl Counter for BlockCounter {
    fn space(&self) -> &AddressSpace {
        &self.space
    }

    fn fork(&self, child: Tracee) -> Result<Box<dyn Counter>> {
        // The memory was copied before we heard of the fork, so it may lack our latest changes.
        let (mut space, code) = (self.space.fork(child)?, Region::all_of(child.0));
        let (installed, missed): (Vec<_>, Vec<_>) =
            self.installed.iter().cloned().partition(|it| {
                code.iter().any(|region| region.addresses.contains(&it.translation.arena.start))
            });
        space.modules.retain(|module| !missed.iter().any(|it| it.module.is(module)));
        installed.iter().try_for_each(|it| install::write(&space.memory, &it.additions))?;
        let newest =
            self.views.iter().rposition(|view| procfs::mapped_path(child.0, view).is_some());
        let views = self.views[..=newest.unwrap_or(0)].to_vec();
        Ok(Box::new(Self {
            space,
            injector: self.injector,
            pool: self.pool.clone(),
            views,
            installed,
            translations: self.translations.clone(),
            counts_everything: self.counts_everything,
            unloaded: self.unloaded.clone(),
            threads: FxHashMap::default(),
        }))
    }

    fn add_thread(&mut self, tracee: Tracee, index: ThreadIndex) -> Result<()> {
        let slot = self.pool.borrow_mut().take()?;
        let gs_base = self.map_slot(tracee, slot)?;
        tracee.set_registers(libc::user_regs_struct { gs_base, ..tracee.registers()? })?;
        self.pool.borrow().set_word(slot, OWN_ADDRESS, gs_base)?;
        let (corrections, watched_handlers, interrupted) = Default::default();
        let thread = Thread { index, slot, gs_base, corrections, watched_handlers, interrupted };
        self.threads.insert(tracee, thread);
        Ok(())
    }

    fn handle(&mut self, tracee: Tracee, stop: Stop, context: &mut Context) -> Result<()> {
        let mut signal = 0;
        match stop {
            Stop::Signal(received) => signal = self.on_signal(tracee, received, context)?,
            Stop::SyscallExit { number: libc::SYS_rt_sigreturn, .. } => {
                self.on_signal_return(tracee)?
            }
            Stop::SyscallExit { number, result } => {
                if let Some(mappings) = self.space.leave_syscall(tracee, number, result) {
                    self.follow_modules(tracee, mappings, context)?;
                }
            }
            _ => {}
        }
        let thread = &self.threads[&tracee];
        let awaits_return = !thread.interrupted.is_empty() || thread.watched_handlers > 0;
        Ok(context.tracer.resume(
            tracee,
            if awaits_return { Pace::ToSyscall } else { self.space.pace(tracee) },
            signal,
        )?)
    }

    fn remove_thread(&mut self, tracee: Tracee, tally: &mut Tally) -> Result<()> {
        let Some(mut thread) = self.threads.remove(&tracee) else { return Ok(()) };
        // After `exec` the registers are those of the new program, whose GS is 0.
        if let Ok(registers) = tracee.registers()
            && registers.gs_base != 0
        {
            if registers.gs_base != thread.gs_base {
                tally.run.add_gap(Gap::ChangedGs);
            }
            for installed in &self.installed {
                if let Some((point, _)) = installed.translation.point_before(registers.rip) {
                    thread.leave_block(installed, point);
                }
            }
        }
        self.collect_thread(thread, tally)
    }

    fn uncollected(&self, tracee: Tracee) -> u64 {
        self.threads.get(&tracee).map_or(0, |thread| self.instructions_so_far(thread))
    }
}
