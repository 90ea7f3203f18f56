//! Getting hold of a process for a moment. Only one thread can trace it, so that is the caller's
//! if the caller does.

use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_linux::ptrace::{Exit, Follow, Tracee};
use arcprof_tracer::{Client, Tracer};

/// A transfer that our stop has cut short is completed, unless its other end takes longer than this.
const LONGEST_SETTLING: Duration = Duration::from_secs(1);

/// Is given a thread that has stopped in its `exec`, and the way in which it is traced.
pub type AfterExec = Box<dyn Fn(Tracee, Follow)>;
pub type Work<'a> = &'a (dyn Fn(&mut Tracer, &mut dyn Client) -> Result<()> + Sync);

/// The last two are asked only of probes that have a tracer to fall back on.
pub trait Holder {
    fn hold(&mut self, pid: u32, work: Work) -> Result<()>;

    /// The process is about to execute a program. It may share its memory with another.
    fn follow(&mut self, _pid: u32) -> Result<()> {
        Ok(())
    }

    /// The process has sites without patches.
    fn trace(&mut self, _pid: u32) {}
}

/// Also gives the end of the process, if that was reaped meanwhile.
pub fn hold_untraced(pid: u32, work: Work) -> (Result<()>, Option<Exit>) {
    // The kernel lets the process go when the thread that traces it ends.
    let trace = || {
        let (mut exit, tid) = (None, nix::unistd::gettid());
        let outcome = Tracer::new(Follow::default()).and_then(|mut tracer| {
            let outcome = tracer.seize(pid, &mut ()).and_then(|()| work(&mut tracer, &mut ()));
            settle(&mut tracer);
            exit = tracer.root_exit();
            outcome
        });
        (outcome, exit, tid)
    };
    let joined = std::thread::scope(|scope| scope.spawn(trace).join());
    let (outcome, exit, tid) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    while !arcprof_linux::procfs::is_dead(tid.as_raw() as u32) {
        std::thread::yield_now();
    }
    (outcome, exit)
}

fn settle(tracer: &mut Tracer) {
    let began = Instant::now();
    while !tracer.is_settled() && began.elapsed() < LONGEST_SETTLING {
        _ = tracer.wait(&mut ());
    }
    tracer.detach(&mut ());
}
