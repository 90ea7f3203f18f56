//! The life of a module's profile, from loading to its gmon file.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::gmon;
use crate::instance::Instance;
use crate::loader::{self, LoadedObject};
use crate::modules::{Module, Status};
use crate::process::{Process, State};
use crate::sys::Result;

impl State {
    pub fn load(&mut self, object: &LoadedObject) -> Result<&'static Module> {
        let module = self.modules.entry(object, &mut self.arena, &mut self.scratch[0])?;
        module.last_seen.set(self.modules.sweeps);
        if !module.is_loaded.get() {
            let start = |module: &Module| module.text.start.wrapping_add(module.bias);
            let displaced = self
                .modules
                .loaded()
                .filter(|old| old.holds(start(module)) || module.holds(start(old)));
            displaced.for_each(|old| self.unload(old));
            module.is_loaded.set(true);
            self.retire_records(module);
        }
        Ok(module)
    }

    pub fn unload(&mut self, module: &'static Module) {
        module.is_loaded.set(false);
        module.instance.set(None);
        self.stop(module);
        module.status.set(Status::Idle);
        module.served_by.set(None);
        self.retire_records(module);
    }

    pub fn watch(&mut self, module: &'static Module, instance: &'static Instance) {
        if module.status.replace(Status::Watched) == Status::Stopped {
            self.retire_records(module);
        }
        module.served_by.set(module.instance.get().or(module.served_by.get()).or(Some(instance)));
        if self.config.is_recorded {
            return;
        }
        if module.is_executable {
            self.config.look_for_profiled_ancestor(&mut self.scratch[0]);
        }
        // Now rather than at the first call, by when the host may have given up its privileges.
        _ = self.live.open(&self.config);
        self.sampler.start(instance, &self.threads);
        _ = self.current_thread();
    }

    /// What `monstartup` does. `range` has run-time addresses.
    pub fn watch_range(
        &mut self,
        object: &LoadedObject,
        range: Range<usize>,
        instance: &'static Instance,
        afresh: bool,
    ) {
        let Ok(module) = self.load(object) else { return };
        let start = range.start.saturating_sub(module.bias).max(object.start());
        let end = range.end.saturating_sub(module.bias).min(module.text.end);
        match module.range.get() {
            Some((low, high)) => module.range.set(Some((low.min(start), high.max(end)))),
            None => {
                module.range.set(Some((start, end)));
                // The object starts by itself, but this program has chosen its own moment.
                if afresh && !module.was_written.get() {
                    let earlier = self
                        .threads
                        .records()
                        .filter(|record| record.target_module.load(Relaxed) == module.number);
                    earlier.for_each(|record| record.count.store(0, Relaxed));
                }
            }
        }
        self.watch(module, instance);
    }

    /// Writes the module's file and stops profiling it. After the last, nothing of ours runs.
    pub fn stop(&mut self, module: &'static Module) {
        if module.status.get() != Status::Watched || self.config.is_recorded {
            return;
        }
        self.has_unwritten_counts |= !self.write(module);
        module.status.set(Status::Stopped);
        self.retire_records(module);
        if self.modules.watched().next().is_none() {
            self.sampler.stop(&self.threads);
            if !self.has_unwritten_counts {
                self.live.remove_file();
            }
        }
    }

    /// Returns whether the module's counts are now in its gmon file.
    pub fn write(&mut self, module: &'static Module) -> bool {
        self.sampler.read_clock();
        self.publish_totals();
        module.was_written.set(true);
        gmon::write(self, module).map_err(|error| self.complain(error)).is_ok()
    }
}

/// Finishes the modules that the loader no longer lists.
pub fn sweep(process: &Process) {
    let begun = process.with(|state| {
        state.modules.sweeps += 1;
        state
            .modules
            .loaded()
            .any(|module| module.instance.get().is_none())
            .then_some(state.modules.sweeps)
    });
    let Some(Some(sweep)) = begun else { return };
    loader::each(|object| {
        process.with(|state| {
            let listed = state.modules.loaded().find(|module| module.is(object));
            listed.inspect(|module| module.last_seen.update(|seen| seen.max(sweep)));
        });
        false
    });
    process.with(|state| {
        let gone = state
            .modules
            .loaded()
            .filter(|module| module.last_seen.get() < sweep && module.instance.get().is_none());
        gone.for_each(|module| state.unload(module));
    });
}
