//! Lends the patcher a tracer: the sampler's, if that traces the process.

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_patcher::{Holder, Work, hold_untraced};

use crate::program::Program;
use crate::sampler::Sampler;

pub(crate) struct Lender<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub collector: &'a mut Collector,
    pub program: &'a mut Program,
}

impl Holder for Lender<'_> {
    fn hold(&mut self, pid: u32, work: Work) -> Result<()> {
        if let Some(outcome) = self.sampler.lend_tracer(pid, self.collector, work) {
            return outcome;
        }
        let (outcome, exit) = hold_untraced(pid, work);
        exit.filter(|_| self.program.pid == Some(pid)).inspect(|&exit| self.program.ended(exit));
        outcome
    }
}
