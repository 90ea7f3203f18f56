//! A patched process is not traced. It is stopped once, at its `exec`; after that its threads ring
//! for a thread of ours, one for each program and its forks, when there is new code.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_collect::batch::{ImageAddress, RawArc};
use arcprof_collect::images::{ImageId, Images};
use arcprof_linux::procfs::{self, Memory, Status};
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::{Caveat, ModuleAddress, Run};
use arcprof_symbols::DebugSearch;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashMap;

use crate::clock::TickClock;
use crate::counts::{Call, FileAddress};
use crate::family::Family;
use crate::files::Files;
use crate::hits::HitReader;
use crate::holding::{AfterExec, Holder};
use crate::layouts::Loaded;
use crate::probes::Probes;
use crate::requests::Withdrawal;
use crate::running::{self, Hold};
use crate::scope::CallScope;
use crate::shared::{Chore, Shared, program_of};

/// All its methods belong to the thread that made it.
pub struct Patcher {
    shared: Arc<Shared>,
    images: FxHashMap<usize, ImageId>,
    /// The modules that had departed by the last batch.
    expiring: Vec<Arc<Loaded>>,
}

impl Patcher {
    pub fn new(
        scope: CallScope,
        probes: Option<Arc<dyn Probes>>,
        search: DebugSearch,
        is_attaching: bool,
    ) -> Result<Self> {
        let shared = Shared {
            files: Files::new(scope, probes, search, is_attaching),
            registry: Arc::default(),
            is_over: false.into(),
            own_tid: nix::unistd::gettid().as_raw() as u32,
            own_filters: Status::of(std::process::id()).map_or(0, |own| own.seccomp_filters()),
            state: Default::default(),
            chores: Default::default(),
            bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            clock: TickClock::measure(),
            unread: Default::default(),
            agent_bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            new_agents: Default::default(),
        };
        Ok(Self { shared: shared.into(), images: FxHashMap::default(), expiring: Vec::new() })
    }

    /// Only for a patcher that has just been made.
    pub fn watching(mut self, watched: arcprof_agent::hook::Watched) -> Self {
        Arc::get_mut(&mut self.shared).expect("nothing shares it yet").files.watched = watched;
        self
    }

    /// Whoever watches the heap or locks must read what these record.
    pub fn agents(&self) -> crate::agents::Agents {
        crate::agents::Agents(self.shared.clone())
    }

    /// Lets stacks be unwound from the code that we add.
    pub fn explain_trampolines(&self, images: &mut Images) {
        images.trampolines = Some(self.shared.registry.clone());
    }

    /// There must be one if there are probes, and no more.
    pub fn hit_reader(&self) -> HitReader {
        HitReader::new(self.shared.clone())
    }

    /// Whether the process has sites, or may come to have, that no patch sees.
    pub fn needs_tracer(&self, pid: u32) -> bool {
        let memory = Memory::for_reading(running::live_thread(pid)).ok();
        self.family_of(pid).zip(memory).is_none_or(|(family, memory)| family.needs_tracer(&memory))
    }

    /// Whether a process waits for the plan of a file that it has loaded.
    pub fn is_planning(&self) -> bool {
        self.shared.files.is_planning()
    }

    pub fn after_exec(&self) -> AfterExec {
        let shared = self.shared.clone();
        Box::new(move |tracee, follow| {
            let known = shared.state.lock().harmless_filters.remove(&tracee.0);
            shared.enter(tracee, follow, known.unwrap_or(shared.own_filters));
        })
    }

    /// Patches the program that our child is about to execute.
    pub fn follow_command(&self, pid: u32, program: &Path) {
        self.shared.follow_exec(pid, program, self.shared.own_filters, true);
    }

    /// Plans the patches of a running process and its descendants.
    pub fn prepare(&self, pid: u32) {
        [pid]
            .into_iter()
            .chain(procfs::descendants(pid))
            .for_each(|it| running::plan(it, &self.shared));
    }

    /// Patches them. A parent comes before its children, which may share its memory until then.
    pub fn attach(&self, pid: u32, holder: &mut dyn Holder) {
        for pid in
            [pid].into_iter().chain(std::iter::once_with(|| procfs::descendants(pid)).flatten())
        {
            if pid != std::process::id() && self.family_of(pid).is_none() {
                let attach = |hold: &mut Hold| running::attach(hold, &self.shared);
                if let Err(cause) = held(holder, pid, attach) {
                    self.shared.warn(program_of(pid), format!("{cause:#}"));
                }
                if self.shared.has_tracer() && self.needs_tracer(pid) {
                    holder.trace(pid);
                }
            }
        }
    }

    /// Does what the threads that serve the processes cannot, since it may take our caller's tracer.
    pub fn serve(&self, holder: &mut dyn Holder) {
        let pid_of = |tid| Status::of(tid).and_then(|status| status.pid()).unwrap_or(tid);
        let chores = std::mem::take(&mut *self.shared.chores.lock());
        for (chore, _waiting) in chores {
            match chore {
                Chore::Withdraw(Withdrawal { tid, frame }) => {
                    // Its threads then stay stopped until their breakpoints are in place.
                    holder.trace(pid_of(tid));
                    self.withdraw(pid_of(tid), frame.map(|frame| (Tracee(tid), frame)), holder);
                    holder.trace(pid_of(tid));
                }
                Chore::Follow { tid } => {
                    if let Err(cause) = holder.follow(pid_of(tid)) {
                        self.shared.warn_of_closed(
                            format!("what {} runs", program_of(tid)),
                            format!("{cause:#}"),
                        );
                    }
                }
                Chore::Trace { tid } => holder.trace(pid_of(tid)),
                Chore::WatchReturn { family, tid, address, offset, tag } => {
                    if let Err(cause) =
                        self.watch_return(&family, (pid_of(tid), tid), address, holder)
                    {
                        log::debug!("the return to {address:#x} is not watched: {cause:#}");
                    }
                    family.arena.answer(offset, tag);
                }
            }
        }
    }

    fn watch_return(
        &self,
        family: &Family,
        (pid, tid): (u32, u32),
        address: u64,
        holder: &mut dyn Holder,
    ) -> Result<()> {
        let module = family.module_at(family.layout(&Memory::for_reading(tid)?), address);
        let Some(module) = module else { return Ok(()) };
        let (shared, site) = (&*self.shared, address.wrapping_sub(module.bias));
        let file = shared.files.watching_return(module.file.index, site);
        if module.file.watches_return(site) || !file.watches_return(site) {
            return Ok(());
        }
        held(holder, pid, |hold| running::replan(hold, shared, family, address, &file))
    }

    /// Takes the patches out of all the processes that still run, and tells whether there were any.
    pub fn finish(&self, holder: &mut dyn Holder) -> bool {
        /// An `exec` may hang, as on a network file system.
        const LONGEST_WAIT: Duration = Duration::from_secs(2);
        let (began, mut tried) = (Instant::now(), BTreeSet::from([std::process::id()]));
        if self.shared.is_over.swap(true, Release) {
            return false;
        }
        self.shared.state.lock().families.iter().for_each(|family| family.arena.ring());
        self.serve(holder);
        while self.shared.state.lock().busy > 0 && began.elapsed() < LONGEST_WAIT {
            self.serve(holder);
            std::thread::sleep(Duration::from_millis(1));
        }
        // A process may fork until its turn has come.
        while self.shared.state.lock().families.iter().any(|family| !family.arena.is_abandoned()) {
            let members = procfs::processes()
                .filter(|pid| !tried.contains(pid) && self.family_of(*pid).is_some());
            let members: BTreeSet<_> = members.collect();
            let is_child = |&pid: &u32| {
                Status::of(pid)
                    .and_then(|it| it.number("PPid"))
                    .is_some_and(|it| members.contains(&(it as u32)))
            };
            let eldest: Vec<_> = members.iter().copied().filter(|pid| !is_child(pid)).collect();
            if eldest.is_empty() {
                break;
            }
            eldest.iter().for_each(|&pid| self.withdraw(pid, None, holder));
            tried.extend(eldest);
        }
        tried.len() > 1
    }

    fn family_of(&self, pid: u32) -> Option<Arc<Family>> {
        let inode = running::arena_of(pid)?.inode;
        let has_it = |family: &&Arc<Family>| {
            family.arena.file().metadata().is_ok_and(|it| it.ino() == inode)
        };
        self.shared.state.lock().families.iter().find(has_it).cloned()
    }

    fn withdraw(&self, pid: u32, asker: Option<(Tracee, u64)>, holder: &mut dyn Holder) {
        let modules = self.family_of(pid).map(|family| family.modules()).unwrap_or_default();
        if let Err(cause) = held(holder, pid, |hold| running::withdraw(hold, &modules, asker)) {
            let caveat =
                Caveat::PatchesLeft { program: program_of(pid), pid, cause: format!("{cause:#}") };
            self.shared.state.lock().caveats.insert(caveat);
        }
    }

    /// For a caller that has no samples, and so never calls `collect`.
    pub fn forget_departed(&self) {
        let departed = std::mem::take(&mut self.shared.state.lock().departed);
        departed.iter().for_each(|module| self.shared.registry.remove(module));
    }

    /// Adds the calls made since the last time to the collector's batch, or forgets them.
    pub fn collect(&mut self, collector: &mut Collector, is_wanted: bool) {
        let shared = &self.shared;
        let mut state = shared.state.lock();
        for family in state.families.clone() {
            shared.take_counts(&family, is_wanted, &mut state);
        }
        let (calls, lost) =
            (std::mem::take(&mut state.calls), std::mem::take(&mut state.lost_calls));
        let expired = std::mem::replace(&mut self.expiring, std::mem::take(&mut state.departed));
        drop(state);
        expired.iter().for_each(|module| shared.registry.remove(module));
        if !is_wanted {
            return;
        }
        collector.run.lost_calls += lost;
        let mut place = |FileAddress { file, address }| {
            let find = || collector.images.of_binary(&shared.files.get(file).binary);
            ImageAddress {
                image: *self.images.entry(file).or_insert_with(find),
                address: ModuleAddress(address),
            }
        };
        let arcs = calls.into_iter().map(|(Call { site, callee }, calls)| {
            (RawArc { site: site.map(&mut place), callee: place(callee) }, calls)
        });
        let mut arcs: Vec<_> = arcs.collect();
        arcs.sort_unstable();
        collector.batch.arcs.extend(arcs);
    }

    pub fn warn_of_gaps(&self, run: &mut Run) {
        let met = self.shared.state.lock().caveats.clone();
        let planned =
            self.shared.files.caveats().into_iter().filter(|_| self.shared.uses().counts_calls);
        met.into_iter().chain(planned).for_each(|caveat| run.warn(caveat));
    }
}

/// It is no error if the process ends meanwhile.
fn held(
    holder: &mut dyn Holder,
    pid: u32,
    work: impl Fn(&mut Hold) -> Result<()> + Sync,
) -> Result<()> {
    let outcome = holder.hold(pid, &|tracer, client| work(&mut Hold { tracer, client, pid }));
    outcome.or_else(|error| if procfs::has_ended(pid) { Ok(()) } else { Err(error) })
}
