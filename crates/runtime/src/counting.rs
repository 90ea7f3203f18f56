//! The slow path: the first call along an arc, in each thread, and every sample.

use core::sync::atomic::Ordering::Relaxed;

use crate::instance::THIS;
use crate::layout::{RETIRED, SAMPLE_SITE};
use crate::modules::{Module, Status};
use crate::process::{Process, State};
use crate::sys::Result;
use crate::threads::{Key, Thread};
use crate::{IS_SHARED, loader};

/// Both addresses are return addresses: of the profiled function, and of its call to `mcount`.
pub fn count_calls(process: &Process, site: usize, target: usize, calls: u64) {
    let unknown = process.with(|state| {
        let is_unknown = |address: usize| state.modules.at(address.wrapping_sub(1)).is_none();
        let unknown = [(site, state.sees_unloading), (target, IS_SHARED)]
            .map(|(address, wanted)| (wanted && is_unknown(address)).then_some(address));
        if unknown == [None; 2] {
            state.add_calls(site, target, calls);
        }
        unknown
    });
    if let Some(unknown @ ([Some(_), _] | [_, Some(_)])) = unknown {
        // Both modules have frames on this stack, so they stay loaded meanwhile.
        let objects = unknown.map(|address| loader::containing(address?.wrapping_sub(1)));
        process.with(|state| {
            objects.iter().flatten().for_each(|object| _ = state.load(object));
            state.add_calls(site, target, calls);
        });
    }
}

impl State {
    fn add_calls(&mut self, site: usize, target: usize, calls: u64) {
        let [caller, callee] =
            [site, target].map(|address| self.modules.at(address.wrapping_sub(1)));
        if let Some(module) = callee.filter(|module| module.status.get() == Status::Idle) {
            self.watch(module, &THIS);
        }
        // An unwanted call gets a record too, so that the next one stays on the fast path.
        let callee = callee.filter(|module| module.status.get() == Status::Watched);
        let added = self
            .current_thread()
            .and_then(|thread| self.add(thread, (site, caller), (target, callee), calls));
        if added.is_err() {
            self.lost_calls += calls;
            self.publish_totals();
        }
    }

    pub fn add_samples(&mut self, address: usize, samples: u64) {
        let is_wanted = |module: &&Module| {
            module.holds(address)
                && module.sampled_range().contains(&address.wrapping_sub(module.bias))
                && module.served_by.get().is_some_and(|instance| !instance.is_paused.load(Relaxed))
        };
        // A signal handler must not enrol a thread, since that may allocate.
        if let (Some(module), Some(thread)) =
            (self.modules.watched().find(is_wanted), self.directory.current())
        {
            _ = self.add(thread, (SAMPLE_SITE, None), (address, Some(module)), samples);
        }
    }

    fn add(
        &mut self,
        thread: &Thread,
        site: (usize, Option<&Module>),
        target: (usize, Option<&Module>),
        count: u64,
    ) -> Result<()> {
        if target.1.is_some() || self.live.header().is_none() {
            self.live.open(&self.config)?;
        }
        let key = Key {
            site: site.0,
            target: target.0,
            site_module: self.number_in_file(site.1)?,
            target_module: self.number_in_file(target.1)?,
        };
        thread.record(key, &mut self.live, &mut self.arena)?.count.fetch_add(count, Relaxed);
        Ok(())
    }

    fn number_in_file(&mut self, module: Option<&Module>) -> Result<u32> {
        let Some(module) = module else { return Ok(0) };
        if !module.is_in_live_file.get() {
            self.live.describe(module)?;
            module.is_in_live_file.set(true);
        }
        Ok(module.number)
    }

    /// The calling thread's table. The thread is sampled from here on.
    pub fn current_thread(&mut self) -> Result<&'static Thread> {
        let thread = match self.directory.current() {
            Some(thread) => thread,
            None => {
                let thread = self.threads.enrol(self.directory, &mut self.arena)?;
                crate::sampler::delete_timer(thread);
                thread
            }
        };
        self.sampler.include_current(thread, self.blocked_before);
        Ok(thread)
    }

    /// Sends the next call from or into `module`'s addresses down the slow path, since they have
    /// changed their meaning.
    pub fn retire_records(&self, module: &Module) {
        for record in self.threads.records() {
            let Key { site, target, .. } = Key::of(record);
            if module.holds(site.wrapping_sub(1)) || module.holds(target.wrapping_sub(1)) {
                record.target.fetch_or(RETIRED, Relaxed);
            }
        }
    }
}
