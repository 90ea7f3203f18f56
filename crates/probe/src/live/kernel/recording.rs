//! The kernel probes of `record`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_profile::{Caveat, Run};
use arcprof_symbols::DebugSearch;

use super::kprobes::{Kprobes, Misses};
use crate::kernel::running::KernelFiles;
use crate::live::ledger::{Ledger, RecordedProbes};
use crate::live::options::{Backend, Options, Target};
use crate::spec::Spec;

pub struct KernelRecording {
    /// Until the last batch.
    kprobes: Option<Kprobes>,
    ledger: Ledger,
    notes: BTreeSet<String>,
    misses: Misses,
}

impl KernelRecording {
    /// `watch` says whose hits count.
    pub fn start(
        specs: &[Spec],
        files: &KernelFiles,
        search: &DebugSearch,
        watch: impl FnOnce(&mut Kprobes) -> Result<()>,
    ) -> Result<Self> {
        let options =
            Options::for_recording(specs, Target::Machine(Vec::new()), Backend::Kprobe, search);
        let notes = RefCell::new(BTreeSet::new());
        let note = |note: &str| _ = notes.borrow_mut().insert(note.to_owned());
        let mut kprobes = Kprobes::define(&options, files, || {}, &note)?;
        watch(&mut kprobes)?;
        let mut ledger = Ledger::new();
        ledger.hits.sink.labeller.has_kernel_calls = true;
        Ok(Self { kprobes: Some(kprobes), ledger, notes: notes.take(), misses: Misses::default() })
    }

    /// Returns a time before which it has all hits.
    fn read(&mut self) -> u64 {
        let hits = &mut self.ledger.hits;
        self.kprobes.as_mut().map_or(u64::MAX, |kprobes| kprobes.deliver(hits))
    }
}

impl RecordedProbes for KernelRecording {
    fn begin(&mut self) {
        self.read();
        self.ledger.begin();
    }

    fn add_samples(&mut self, collector: &mut Collector, horizon_ns: u64) {
        self.read();
        self.ledger.label([(Ledger::take_samples(collector), horizon_ns)]);
    }

    fn collect(&mut self, collector: &mut Collector, horizon_ns: u64, is_last: bool) {
        if let Some(kprobes) = self.kprobes.take_if(|_| is_last) {
            self.misses = kprobes.finish(&mut self.ledger.hits);
        }
        let horizon_ns = if is_last { u64::MAX } else { horizon_ns };
        let until_ns = self.read().min(horizon_ns);
        self.ledger.label([(Ledger::take_samples(collector), horizon_ns)]);
        self.ledger.flush(collector, until_ns);
    }

    fn warn_of_gaps(&self, run: &mut Run) {
        let notes = self.notes.iter().map(|note| Caveat::ProbeNote { note: note.clone() });
        let figures = self.misses.explain(self.ledger.hits.sink.figures.caveats());
        notes.chain(figures).for_each(|caveat| run.warn(caveat));
    }
}
