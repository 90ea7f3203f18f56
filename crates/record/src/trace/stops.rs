//! What the sampler does when a thread stops.

use arcprof_collect::Collector;
use arcprof_linux::ptrace::{Event, Tracee};

use super::Tracer;

impl Tracer {
    /// There is no collector once the recording is over.
    pub(super) fn handle(
        &mut self,
        tracee: Tracee,
        event: Event,
        mut collector: Option<&mut Collector>,
    ) {
        let tid = tracee.0;
        if let Event::Ended(_) = event {
            self.tracer.accept(tracee, event);
            if let (Some(task), Some(collector)) =
                (self.retire(tid, collector.as_deref_mut()), collector)
            {
                collector.exited(task);
            }
            return;
        }
        if let Some(collector) = collector.as_deref_mut() {
            if event == Event::Executed {
                self.executed(tid, collector);
            }
            // A new process is known before its parent runs on, and perhaps ends the recording.
            let child = if event == Event::Spawned { tracee.other().ok() } else { None };
            for Tracee(new) in child.into_iter().chain([tracee]) {
                if !self.threads.contains_key(&new) {
                    self.adopt(new, collector);
                    self.ticks.note_burst();
                }
            }
        }
        if event == Event::Exiting {
            self.exiting.insert(tid);
        }
        let Some((thread, mut context)) = self.thread(tid, collector.as_deref_mut()) else {
            return self.tracer.accept_and_pass_on(tracee, event);
        };
        thread.is_suspended = event == Event::Suspended;
        let sample = thread.stopped(context.as_mut());
        if event == Event::Exiting {
            thread.exiting(context.as_mut());
            if let Some(context) = &mut context {
                context.process.before_exit(thread.task, context.collector);
            }
        }
        self.tracer.accept_and_pass_on(tracee, event);
        if let Some((stack, weight)) = sample
            && let Some((thread, Some(mut context))) = self.thread(tid, collector)
        {
            thread.emit_running(&stack, weight, &mut context);
        }
    }

    /// Forgets the old program. Its other threads have ended, and this one has the process's id now.
    fn executed(&mut self, pid: u32, collector: &mut Collector) {
        if Tracee(pid).other().ok() == Some(Tracee(pid))
            && let Some((thread, Some(mut context))) = self.thread(pid, Some(collector))
        {
            thread.executed(&mut context);
        }
        let old = self.threads.values().map(|thread| thread.task).filter(|task| task.pid == pid);
        old.collect::<Vec<_>>()
            .into_iter()
            .for_each(|task| _ = self.retire(task.tid, Some(collector)));
        if let Some(warning) = Tracee(pid).withheld_privileges() {
            collector.run.warn(warning);
        }
    }
}
