//! Gets hold of a process for a moment. Only one thread can trace it, so that is the sampler's if
//! the sampler does.
#![cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only the patcher holds any"))]

use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_linux::ptrace::Follow;
use arcprof_tracer::Tracer;

use crate::program::Program;
use crate::sampler::{Sampler, Work};

/// A transfer that our stop has cut short is completed, unless its other end takes longer than this.
const LONGEST_SETTLING: Duration = Duration::from_secs(1);

pub(crate) struct Holder<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub collector: &'a mut Collector,
    pub program: &'a mut Program,
}

impl Holder<'_> {
    pub fn hold(&mut self, pid: u32, work: Work) -> Result<()> {
        if let Some(outcome) = self.sampler.lend_tracer(pid, self.collector, work) {
            return outcome;
        }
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
        exit.filter(|_| self.program.pid == Some(pid)).inspect(|&exit| self.program.ended(exit));
        outcome
    }
}

fn settle(tracer: &mut Tracer) {
    let began = Instant::now();
    while !tracer.is_settled() && began.elapsed() < LONGEST_SETTLING {
        _ = tracer.wait(&mut ());
    }
    tracer.detach(&mut ());
}
