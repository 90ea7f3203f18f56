//! The life of a module's profile, from loading to its gmon file.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::gmon;
use crate::instance::Instance;
use crate::loader::LoadedObject;
use crate::modules::{Module, Status};
use crate::process::State;
use crate::sys::Result;

impl State {
    pub fn load(&mut self, object: &LoadedObject) -> Result<&'static Module> {
        let (header, arena) = (self.process.header(), &self.process.arena);
        let module = self.process.modules.entry(object, header, arena, &mut self.scratch[0])?;
        module.last_seen.set(self.sweeps);
        self.describe(module)?;
        if !module.is_loaded() {
            let start = |module: &Module| module.text.start.wrapping_add(module.bias);
            let displaced = self
                .process
                .modules
                .loaded()
                .filter(|old| old.holds(start(module)) || module.holds(start(old)));
            displaced.for_each(|old| self.unload(old));
            module.set_loaded(true);
            self.retire_records(module);
        }
        Ok(module)
    }

    pub fn unload(&mut self, module: &'static Module) {
        if module.status() != Status::Idle {
            self.profiled_text = self.profiled_text.saturating_sub(module.text.len());
        }
        module.set_loaded(false);
        self.stop(module);
        module.instance.set(None);
        module.set_status(Status::Idle);
        module.served_by.set(None);
        self.retire_records(module);
    }

    pub fn watch(&mut self, module: &'static Module, instance: &'static Instance) {
        let before = module.status();
        if before == Status::Idle {
            self.profiled_text += module.text.len();
        }
        module.served_by.set(module.instance.get().or(module.served_by.get()).or(Some(instance)));
        if module.is_executable && !self.process.is_recorded {
            self.config.look_for_profiled_ancestor(&mut self.scratch[0]);
        }
        // Now rather than at the first call, by when the host may have given up its privileges,
        // or its system calls.
        self.live.restore_file(self.process, &self.config);
        self.reserve_for_calls(0);
        module.set_status(Status::Watched);
        if before == Status::Stopped {
            self.retire_records(module);
        }
        if !self.process.is_recorded {
            self.sampler.start(self.process, instance);
            _ = self.current_thread();
        }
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
        match module.range() {
            Some(old) => module.set_range(old.start.min(start)..old.end.max(end)),
            None => {
                module.set_range(start..end);
                // The object starts by itself, but this program has chosen its own moment.
                if afresh && !module.was_written.get() {
                    let earlier = self
                        .process
                        .directory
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
        if module.status() != Status::Watched || self.process.is_recorded {
            return;
        }
        self.has_unwritten_counts |= !self.write(module);
        module.set_status(Status::Stopped);
        self.retire_records(module);
        if self.process.modules.watched().next().is_none() {
            self.sampler.stop(self.process);
            if !self.has_unwritten_counts {
                self.live.remove_file();
            }
        }
    }

    /// Returns whether the module's counts are now in its gmon file.
    pub fn write(&mut self, module: &'static Module) -> bool {
        self.sampler.read_clock();
        module.was_written.set(true);
        gmon::write(self, module).map_err(|error| self.complain(error)).is_ok()
    }
}
