//! Forgets what no later sample can refer to, so that a recording without an end fills no memory.

use arcprof_linux::Task;
use arcprof_linux::procfs::is_gone;

use super::Collector;

impl Collector {
    /// Call it just after a batch is taken. The next batch has the assembler start afresh too,
    /// which suits only one whose measurements are taken after each batch.
    pub fn forget_the_past(&mut self) {
        self.notice_unreported_exits();
        let processes = self.processes.values();
        let in_use =
            processes.flat_map(|process| process.space.images().chain(process.inherited_code));
        let kept = self.images.forget_unused(in_use);
        self.stacks.clear();
        self.sampled.clear();
        self.uncounted.clear();
        (self.batch.kept_images, self.batch.renumbers_stacks) = (Some(kept), false);
    }

    /// The news of an exit may be lost, or come from outside a cgroup, or be followed by a sample.
    fn notice_unreported_exits(&mut self) {
        for (&pid, process) in &mut self.processes {
            if process.threads.is_empty() {
                process.threads.insert(pid, Default::default());
            }
            for (&tid, thread) in &mut process.threads {
                thread.has_exited |= is_gone(Task { pid, tid });
            }
        }
    }
}
