//! The hits of a recording, as figures and as the labels of samples.

use std::sync::Arc;

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_collect::batch::CallFrames;
use arcprof_linux::now_ns;
use arcprof_profile::{Labels, Run};

use super::figures::Figures;
use super::hit::{Hit, Sink};
use super::hits::Hits;
use super::labelling::Labeller;
use super::options::Choice;
use super::sites::LiveSite;

/// The probes of `record`, in a program or in the kernel.
pub trait RecordedProbes {
    /// Fails if a specification has no site in a running process, and will get none.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if the command was stopped before it began, for the same reason.
    fn check_start(&self) -> Result<()> {
        Ok(())
    }

    /// Whether each specification has a site.
    fn is_complete(&self) -> bool {
        true
    }

    /// The calls that have ended so far do not count.
    fn begin(&mut self);

    /// The collector has all the samples from before `horizon_ns`.
    fn add_samples(&mut self, collector: &mut Collector, horizon_ns: u64);

    /// Adds to the collector's batch the calls since the last time, and the labels that are known.
    fn collect(&mut self, collector: &mut Collector, horizon_ns: u64, is_last: bool);

    fn warn_of_gaps(&self, run: &mut Run);
}

pub struct Recorded {
    pub figures: Figures,
    pub labeller: Labeller,
}

impl Sink for Recorded {
    #[inline]
    fn take(&mut self, hit: &Hit) {
        let (combination, values) = self.figures.add(hit, Labels::new);
        self.labeller.add_call(hit, combination, values);
    }

    fn lose(&mut self, site: &Arc<LiveSite>, hits: u64) {
        self.figures.lose(site, hits);
    }
}

pub struct Ledger {
    pub hits: Hits<Recorded>,
    origin_ns: u64,
}

impl Ledger {
    pub fn new() -> Self {
        let sink = Recorded { figures: Figures::for_recording(), labeller: Labeller::default() };
        Self { hits: Hits::new(sink, Choice::default()), origin_ns: now_ns() }
    }

    /// Forgets the calls so far.
    pub fn begin(&mut self) {
        self.hits.sink.figures.clear();
        self.origin_ns = now_ns();
    }

    pub fn take_samples(collector: &mut Collector) -> Vec<CallFrames> {
        collector.call_frames.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Each list of samples comes with a time before which no more are to come.
    pub fn label(&mut self, samples: impl IntoIterator<Item = (Vec<CallFrames>, u64)>) {
        let Recorded { figures, labeller } = &mut self.hits.sink;
        samples.into_iter().for_each(|(list, horizon_ns)| labeller.add_samples(list, horizon_ns));
        labeller.work(figures);
    }

    /// It must have all the hits and samples from before `until_ns`.
    pub fn flush(&mut self, collector: &mut Collector, until_ns: u64) {
        let now_ns = now_ns();
        self.hits.visit_open_calls(|sink, call, may_return| {
            sink.labeller.note_open_call(call, may_return, now_ns)
        });
        let Recorded { figures, labeller } = &mut self.hits.sink;
        collector.batch.labels.extend(labeller.settle(until_ns, figures));
        figures.flush(&self.hits.callers, self.origin_ns, collector);
    }
}
