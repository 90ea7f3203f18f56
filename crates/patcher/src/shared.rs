//! What the threads that serve the families have in common, and how a new program gets patched.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, mpsc};

use anyhow::{Result, ensure};
use arcprof_linux::launch::gains_privileges;
use arcprof_linux::procfs::{self, Memory, Region, Status};
use arcprof_linux::ptrace::{Event, Follow, Pace, Tracee};
use arcprof_profile::Caveat;
use arcprof_tracer::Injector;
use nix::sys::eventfd::EventFd;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::arena::Uses;
use crate::clock::TickClock;
use crate::counts::Call;
use crate::detours::Registry;
use crate::family::{CONFINED, Family, Injected, USES_GS, check_fit, module_in};
use crate::files::Files;
use crate::layouts::Loaded;
use crate::regions::{self, Syscalls};
use crate::requests::{self, Recorder, Withdrawal};

/// How long a thread waits for us to read its ring. After that it drops its hits, and counts them.
const PATIENCE_NS: u64 = 500_000_000;

/// What only the patcher's own thread can do, since it may take that thread's tracer.
pub enum Chore {
    Withdraw(Withdrawal),
    Follow {
        tid: u32,
    },
    Trace {
        tid: u32,
    },
    /// The thread waits at the record with that offset and tag.
    WatchReturn {
        family: Arc<Family>,
        tid: u32,
        address: u64,
        offset: u64,
        tag: u32,
    },
}

pub struct Shared {
    pub files: Files,
    pub registry: Arc<Registry>,
    /// No more code is patched.
    pub is_over: AtomicBool,
    /// The patcher's own thread. If that traces a process, it sees each `exec` by itself.
    pub own_tid: u32,
    /// How many seccomp filters we have ourselves.
    pub own_filters: u64,
    pub state: Mutex<State>,
    /// Each with a sender to drop when it is done.
    pub chores: Mutex<Vec<(Chore, mpsc::Sender<()>)>>,
    /// Rung for chores, and for hits.
    pub bell: EventFd,
    pub clock: TickClock,
    /// The probed families that the reader of hits has yet to meet.
    pub unread: Mutex<Vec<Arc<Family>>>,
    /// The same two for the reader of the agents' records.
    pub agent_bell: EventFd,
    pub new_agents: Mutex<Vec<Arc<Family>>>,
}

#[derive(Default)]
pub struct State {
    pub families: Vec<Arc<Family>>,
    /// Of the families that are gone.
    pub calls: FxHashMap<Call, u64>,
    pub lost_calls: u64,
    /// Their modules, which late samples may still fall in.
    pub departed: Vec<Arc<Loaded>>,
    /// For the processes that are about to execute a program under our own thread.
    pub harmless_filters: FxHashMap<u32, u64>,
    /// How many of our threads are following an `exec` or patching a library.
    pub busy: usize,
    pub caveats: BTreeSet<Caveat>,
}

pub fn program_of(tid: u32) -> String {
    program_name(format!("/proc/{tid}/exe").as_ref())
}

fn program_name(path: &Path) -> String {
    let path = path.read_link().unwrap_or_else(|_| path.into());
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Shared {
    pub fn warn(&self, what: String, cause: String) {
        self.tell(what, cause, true);
    }

    /// For what no tracer can have either.
    pub fn warn_of_closed(&self, what: String, cause: String) {
        self.tell(what, cause, false);
    }

    fn tell(&self, what: String, cause: String, may_be_traced: bool) {
        log::debug!("{what:?} is not patched: {cause}");
        self.files
            .probes
            .iter()
            .for_each(|probes| probes.not_patched(&what, &cause, may_be_traced));
        let missing = self.files.not_intercepted(&what, &cause);
        self.state.lock().caveats.extend(missing);
        if self.uses().counts_calls {
            self.state.lock().caveats.insert(Caveat::NotPatched { what, cause });
        }
    }

    pub fn uses(&self) -> Uses {
        let watched = self.files.watched;
        let agent = watched.is_any().then(|| crate::agent_memory::settings(watched, &self.clock));
        Uses {
            counts_calls: !self.files.scope.is_empty(),
            is_probed: self.files.probes.is_some(),
            agent,
        }
    }

    pub fn has_tracer(&self) -> bool {
        self.files.probes.as_ref().is_some_and(|probes| probes.have_tracer())
    }

    /// The result ends when the chore is done, or never will be.
    pub fn add_chore(&self, chore: Chore) -> mpsc::Receiver<()> {
        let ((sender, is_done), mut chores) = (mpsc::channel(), self.chores.lock());
        chores.extend((!self.is_over.load(Acquire)).then_some((chore, sender)));
        _ = self.bell.write(1);
        is_done
    }

    pub fn take_counts(&self, family: &Family, is_wanted: bool, state: &mut State) {
        let header = family.arena.header();
        family.take_calls(&self.files, is_wanted, &mut state.calls);
        state.lost_calls = state.lost_calls.saturating_add(header.lost_calls.swap(0, Relaxed));
        if header.missed_requests.swap(0, Relaxed) > 0 {
            let what = "what a process ran or loaded after it had confined itself".into();
            state.caveats.insert(Caveat::NotPatched { what, cause: CONFINED.into() });
        }
    }

    /// Returns once the thread cannot get through its `exec` unseen.
    pub fn follow_exec(
        self: &Arc<Self>,
        tid: u32,
        program: &Path,
        harmless_filters: u64,
        may_retry: bool,
    ) {
        let Some(status) = Status::of(tid) else { return };
        let name = program_name(program);
        // Tracing would cost it its privileges.
        if !nix::unistd::geteuid().is_root() && gains_privileges(program) {
            return self.warn_of_closed(
                name,
                "it runs with privileges of its own; run arcprof as root".into(),
            );
        }
        let is_traced = status.tracer() == Some(self.own_tid);
        if is_traced || self.has_tracer() {
            self.state
                .lock()
                .harmless_filters
                .insert(status.pid().unwrap_or(tid), harmless_filters);
            _ = (!is_traced).then(|| self.add_chore(Chore::Follow { tid }).recv());
            return;
        }
        let (shared, (sender, is_held)) = (self.clone(), mpsc::channel());
        self.state.lock().busy += 1;
        std::thread::spawn(move || {
            match Tracee(tid).seize_for_exec() {
                Ok(()) => {
                    _ = sender.send(());
                    if let Some(tracee) = Tracee(tid).await_exec(may_retry) {
                        shared.enter(tracee, Follow::default(), harmless_filters);
                        _ = tracee.detach();
                    }
                }
                Err(_) if procfs::is_dead(tid) => {}
                Err(refusal) => shared.warn(name, refusal.to_string()),
            }
            shared.state.lock().busy -= 1;
        });
        _ = is_held.recv();
    }

    /// Patches a process that has stopped in its `exec`, before its first instruction.
    pub fn enter(self: &Arc<Self>, tracee: Tracee, follow: Follow, harmless_filters: u64) {
        let name = program_of(tracee.0);
        let enter = || -> Result<()> {
            let regions = Region::all_of(tracee.0);
            let modules: Vec<_> =
                regions.iter().filter_map(|it| module_in(it, tracee.0, &self.files)).collect();
            check_fit(tracee, &modules)?;
            ensure!(tracee.status()?.seccomp_filters() <= harmless_filters, CONFINED);
            let memory = Memory::for_writing(tracee.0)?;
            ensure!(
                tracee.advance(Pace::ToSyscall)? == Event::Syscall,
                "it did not leave its exec"
            );
            let mut thread = Injected(Injector::new(tracee, follow)?, tracee);
            thread.0.harmless_filters = harmless_filters;
            let family =
                self.adopt(Family::create(&mut thread, &memory, self.uses(), harmless_filters)?);
            family.admit(&[tracee], &memory)?;
            self.patch(&family, (&mut thread, &memory), modules, &|_, _| Ok(()))
        };
        if !self.is_over.load(Acquire)
            && let Err(error) = enter()
            && !tracee.is_dying()
        {
            self.warn(name, format!("{error:#}"));
        }
    }

    /// Starts the thread that serves a new family.
    pub fn adopt(self: &Arc<Self>, family: Family) -> Arc<Family> {
        let (shared, family, (sender, is_owned)) =
            (self.clone(), Arc::new(family), mpsc::channel());
        self.state.lock().families.push(family.clone());
        if let Some(probes) = &self.files.probes {
            let header = family.arena.header();
            header.patience_ticks.store(self.clock.ticks_in(PATIENCE_NS), Relaxed);
            // A margin for the error of the rate.
            header.slow_ticks.store(self.clock.ticks_in(probes.slow_ns()) / 100 * 99, Relaxed);
            self.unread.lock().push(family.clone());
        }
        self.new_agents.lock().extend(self.uses().agent.map(|_| family.clone()));
        let served = family.clone();
        std::thread::spawn(move || {
            if shared.files.watched.is_any() {
                // It passes on each question of an agent.
                arcprof_linux::priority::ask_for_prompt_service();
            }
            served.arena.while_owned(|| {
                _ = sender.send(());
                requests::serve(&shared, &served);
            });
            if served.arena.is_abandoned() {
                served.is_gone.store(true, Release);
                let mut state = shared.state.lock();
                shared.take_counts(&served, true, &mut state);
                state.families.retain(|other| !Arc::ptr_eq(other, &served));
                state.departed.extend(served.modules());
            }
        });
        _ = is_owned.recv();
        family
    }

    /// Patches modules that no thread is running. `prepare` is first told where each one's trampolines
    /// are. It fails if new threads would go unseen, and so share their creators' tables.
    pub fn patch(
        &self,
        family: &Family,
        (thread, memory): (&mut dyn Syscalls, &Memory),
        mut modules: Vec<Loaded>,
        prepare: &dyn Fn(&Loaded, u64) -> Result<()>,
    ) -> Result<()> {
        modules.sort_by_key(|module| !module.file.plan.watches_syscalls);
        for module in modules {
            let (module, patches) = family.load((thread, memory), module, &self.files);
            self.registry.add(&module);
            let patched = patches.and_then(|patches| {
                module.region.iter().try_for_each(|region| prepare(&module, region.start))?;
                Ok(regions::apply(memory, &patches)?)
            });
            // The memory of a process that has been killed reads as empty.
            if let Err(error) = patched
                && memory.word(family.setting.private).is_ok()
            {
                let name = module.file.module.name();
                ensure!(
                    !module.file.plan.watches_syscalls,
                    "{name} cannot be patched, since {error:#}"
                );
                self.warn(name.into(), format!("{error:#}"));
            }
        }
        Ok(())
    }
}

impl Recorder for Arc<Shared> {
    fn is_over(&self) -> bool {
        self.is_over.load(Acquire)
    }

    fn is_probing(&self) -> bool {
        self.uses().has_rings()
    }

    fn has_rung(&self) {
        if self.files.watched.is_any() {
            _ = self.agent_bell.write(1);
        }
        _ = self.bell.write(1);
    }

    fn has_mapped(
        &self,
        family: &Family,
        process: (&mut dyn Syscalls, &Memory),
        tid: u32,
        address: u64,
    ) {
        self.state.lock().busy += 1;
        let region = Region::at(tid, address).filter(|_| !self.is_over());
        let patch = |module: Loaded| {
            ensure!(!module.file.plan.uses_gs, USES_GS);
            let memory = process.1;
            self.patch(family, process, vec![module], &|_, _| Ok(()))?;
            let loaded = family.module_at(family.layout(memory), address);
            if self.has_tracer() && loaded.is_some_and(|it| it.needs_tracer()) {
                _ = self.add_chore(Chore::Trace { tid }).recv();
            }
            Ok(())
        };
        if let Some(Err(cause)) = region.and_then(|it| module_in(&it, tid, &self.files)).map(patch)
        {
            self.withdraw(Withdrawal { tid, frame: None }, &format!("{cause:#}"));
        }
        self.state.lock().busy -= 1;
    }

    fn will_execute(&self, tid: u32, program: &Path, harmless_filters: u64) {
        self.follow_exec(tid, program, harmless_filters, false);
    }

    fn withdraw(&self, withdrawal: Withdrawal, cause: &str) {
        self.warn(program_of(withdrawal.tid), cause.into());
        _ = self.add_chore(Chore::Withdraw(withdrawal)).recv();
    }

    fn is_closed(&self) {
        self.warn_of_closed(
            "a process".into(),
            "it forbids access to its memory; run arcprof as root".into(),
        );
    }
}
