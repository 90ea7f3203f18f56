//! Which thread runs on each CPU, by the records of context switches, and for how long it has.

use arcprof_collect::Task;

/// By the CPU's number: the thread, and the time up to which its run was handed out.
#[derive(Default)]
pub(super) struct OnCpu(Vec<Option<(Task, u64)>>);

impl OnCpu {
    fn slot(&mut self, cpu: i32) -> &mut Option<(Task, u64)> {
        let index = cpu as usize;
        if index >= self.0.len() {
            self.0.resize(index + 1, None);
        }
        &mut self.0[index]
    }

    /// Notes that `task` runs there at `time`, and returns what it has run since it was last seen.
    pub fn seen(&mut self, cpu: i32, task: Task, time: u64) -> Option<u64> {
        let slot = self.slot(cpu);
        let (before, since) = slot.replace((task, time))?;
        *slot = Some((task, time.max(since)));
        // A thread that calls `exec` takes its process's id.
        (before.pid == task.pid).then_some(time.saturating_sub(since))
    }

    /// No sampled thread is known to run there now.
    pub fn vacate(&mut self, cpu: i32) {
        *self.slot(cpu) = None;
    }

    pub fn running(&self) -> Vec<(i32, Task)> {
        (0..).zip(&self.0).filter_map(|(cpu, slot)| Some((cpu, slot.as_ref()?.0))).collect()
    }
}
