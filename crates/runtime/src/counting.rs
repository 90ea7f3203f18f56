//! The slow path: the first call along an arc, in each thread, and every sample.
//!
//! It takes no lock and makes no system call, unless a module is unknown, the reserved memory is
//! used up, or a thread needs its timer.

use core::sync::atomic::Ordering::{Relaxed, Release};

use arcprof_abi::live::{RETIRED, SAMPLE_SITE};

use crate::instance::THIS;
use crate::live::LEAST_ROOM;
use crate::modules::{Module, Status};
use crate::process::{Process, State};
use crate::sys::Result;
use crate::threads::{Key, Thread};
use crate::{IS_SHARED, loader};

impl Process {
    /// Both addresses are return addresses: of the profiled function, and of its call to `mcount`.
    pub fn count_calls(&self, site: usize, target: usize, calls: u64) {
        if self.is_called_by_runtime() {
            return;
        }
        let module_at = |address: usize| self.modules.at(address.wrapping_sub(1));
        let (mut caller, mut callee) = (module_at(site), module_at(target));
        let seeks_caller = caller.is_none()
            && self.shared_runtime.get().is_some()
            && !self.knows_all_modules.load(Relaxed);
        let is_idle = |module: &&Module| module.status() == Status::Idle;
        if seeks_caller || callee.map_or(IS_SHARED, |module| is_idle(&module)) {
            // Both modules have frames on this stack, so they stay loaded meanwhile.
            let objects = [(site, seeks_caller), (target, callee.is_none() && IS_SHARED)].map(
                |(address, wanted)| wanted.then(|| loader::containing(address.wrapping_sub(1)))?,
            );
            let is_known = self.with_signals_blocked(|state| {
                let mut loads = objects.iter().flatten().map(|object| state.load(object));
                let is_known = loads.all(|loaded| loaded.is_ok());
                module_at(target).filter(is_idle).inspect(|module| state.watch(module, &THIS));
                is_known
            });
            if is_known != Some(true) {
                return self.lose_calls(calls);
            }
            (caller, callee) = (module_at(site), module_at(target));
        }
        // An unwanted call gets a record too, so that the next one stays on the fast path.
        let callee = callee.filter(|module| module.status() == Status::Watched);
        let number = |module: Option<&Module>| module.map_or(0, |module| module.number);
        let key = Key { site, target, site_module: number(caller), target_module: number(callee) };
        if self.thread().and_then(|thread| self.add(thread, key, calls)).is_none() {
            self.lose_calls(calls);
        }
    }

    pub fn add_samples(&self, address: usize, samples: u64) {
        let is_wanted = |module: &&Module| {
            module.holds(address)
                && module.sampled_range().contains(&address.wrapping_sub(module.bias))
                && module.served_by.get().is_some_and(|instance| !instance.is_paused.load(Relaxed))
        };
        // A signal handler must not enrol a thread, since that may allocate.
        if let (Some(module), Some(thread)) =
            (self.modules.watched().find(is_wanted), self.directory.current())
        {
            let target_module = module.number;
            let key = Key { site: SAMPLE_SITE, target: address, site_module: 0, target_module };
            self.add(thread, key, samples);
        }
    }

    /// The calling thread's table.
    pub fn thread(&self) -> Option<&'static Thread> {
        self.directory.current().or_else(|| match self.is_recorded {
            true => self.enrol_thread().ok(),
            false => self.with(State::current_thread)?.ok(),
        })
    }

    fn add(&self, thread: &Thread, key: Key, count: u64) -> Option<()> {
        self.with_room(&|| thread.record(key, self))?.count.fetch_add(count, Release);
        Some(())
    }

    /// Extends the live file until `take` has found room in it.
    pub fn with_room<T>(&self, take: &dyn Fn() -> Option<T>) -> Option<T> {
        // Other threads may use up the new room first, though hardly many times.
        for _ in 0..8 {
            if let Some(taken) = take() {
                return Some(taken);
            }
            self.with_signals_blocked(|state| state.reserve(LEAST_ROOM))?.ok()?;
        }
        None
    }
}

impl State {
    /// The calling thread's table. The thread is sampled from here on.
    pub fn current_thread(&mut self) -> Result<&'static Thread> {
        let thread = match self.process.directory.current() {
            Some(thread) => thread,
            None => {
                let thread = self.process.enrol_thread()?;
                crate::sampler::delete_timer(thread);
                thread.tid.store(crate::sys::tid(), Relaxed);
                thread
            }
        };
        self.sampler.include(self.process, thread);
        Ok(thread)
    }

    /// Sends the next call from or into `module`'s addresses down the slow path, since they have
    /// changed their meaning.
    pub fn retire_records(&self, module: &Module) {
        for record in self.process.directory.records() {
            let Key { site, target, .. } = Key::of(record);
            if module.holds(site.wrapping_sub(1)) || module.holds(target.wrapping_sub(1)) {
                record.target.fetch_or(RETIRED, Relaxed);
            }
        }
    }
}
