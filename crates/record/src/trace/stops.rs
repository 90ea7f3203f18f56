//! Answers each stop of a traced thread so that the program goes on as it would untraced.

use super::Tracer;
use super::sampling::Context;
use crate::Collector;
use crate::ptrace::{Event, Pace, Tracee};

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
            if let (Some(task), Some(collector)) = (self.retire(tid), collector) {
                collector.exited(task);
            }
            return;
        }
        if let Some(collector) = collector.as_deref_mut() {
            if event == Event::Executed {
                self.executed(tid, collector);
            }
            if !self.threads.contains_key(&tid) {
                self.adopt(tid, collector);
            }
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return resume(tracee, event, false) };
        let process = self.processes.get_mut(&thread.task.pid);
        let (period_ns, waits) = (self.period_ns, self.samples_waits);
        let mut context =
            process.zip(collector).zip(self.origin_ns).map(|((process, collector), origin_ns)| {
                Context { process, collector, origin_ns, period_ns, waits }
            });

        thread.is_suspended = event == Event::Suspended;
        let sample = thread.stopped(context.as_mut());
        if event == Event::Exiting {
            thread.update_times();
            if let Some(context) = &mut context {
                context.process.before_exit(thread.task, context.collector);
            }
        }
        thread.mender.mend(tracee, event, self.origin_ns.is_some());
        resume(tracee, event, thread.mender.is_busy());
        if let (Some((stack, weight)), Some(context)) = (sample, &mut context) {
            thread.emit_running(&stack, weight, context);
        }
    }

    /// Forgets the old program. Its other threads have ended, and this one has the process's id now.
    fn executed(&mut self, pid: u32, collector: &mut Collector) {
        if let Some(thread) =
            self.threads.get_mut(&pid).filter(|_| Tracee(pid).other().ok() == Some(Tracee(pid)))
        {
            thread.update_times();
        }
        let old = self.threads.values().map(|thread| thread.task).filter(|task| task.pid == pid);
        old.collect::<Vec<_>>().into_iter().for_each(|task| _ = self.retire(task.tid));
        if let Some(warning) = Tracee(pid).withheld_privileges() {
            collector.run.warn(warning);
        }
    }
}

fn resume(tracee: Tracee, event: Event, until_syscall: bool) {
    let pace = if until_syscall { Pace::ToSyscall } else { Pace::Free };
    _ = match event {
        Event::Suspended => tracee.listen(),
        Event::Signal(signal) => tracee.resume(pace, signal),
        _ => tracee.resume(pace, 0),
    };
}
