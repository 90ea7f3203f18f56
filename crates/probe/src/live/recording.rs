//! The probes of `record`. A thread of their own reads the hits, since the sampler cannot wait.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_collect::batch::CallFrames;
use arcprof_patcher::{HitReader, Patcher, Probes};
use arcprof_profile::{Caveat, Run};
use arcprof_symbols::DebugSearch;
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;

use super::catalog::await_debug_files;
use super::hit::Sink;
use super::ledger::{Ledger, RecordedProbes};
use super::patch::{Decoder, Placement, check_clock};
use crate::live::options::{Backend, Options, Target};
use crate::spec::Spec;

const POLL_MILLISECONDS: u8 = 5;

pub struct Recording {
    placement: Arc<Placement>,
    reader: Arc<Mutex<Reader>>,
    samples: mpsc::Sender<(Vec<CallFrames>, u64)>,
    is_over: Arc<AtomicBool>,
    notes: Arc<Mutex<BTreeSet<String>>>,
    /// How many debug files had been downloaded at the start.
    arrivals: usize,
}

struct Reader {
    rings: HitReader,
    decoder: Decoder,
    ledger: Ledger,
    samples: mpsc::Receiver<(Vec<CallFrames>, u64)>,
}

impl Reader {
    /// Returns a time before which it has all hits.
    fn read(&mut self) -> u64 {
        let horizon_ns = self.decoder.drain(&mut self.rings, &mut self.ledger.hits);
        self.ledger.hits.sink.labeller.has_goroutines = self.decoder.has_goroutines;
        self.ledger.label(self.samples.try_iter());
        horizon_ns
    }
}

impl Recording {
    pub fn start(
        specs: &[Spec],
        target: &Target,
        search: &DebugSearch,
        new_patcher: &dyn Fn(Arc<dyn Probes>) -> Result<Patcher>,
    ) -> Result<(Patcher, Self)> {
        check_clock()?;
        let options = Options::for_recording(specs, target.clone(), Backend::Patch, search);
        let (arrivals, notes) =
            (await_debug_files(&options, &|_| {}), Arc::<Mutex<BTreeSet<_>>>::default());
        let noted = notes.clone();
        let placement = Arc::new(Placement::new(
            &options,
            Arc::new(move |note| _ = noted.lock().insert(note.into())),
        )?);
        let (patcher, (samples, inbox)) = (new_patcher(placement.clone())?, mpsc::channel());
        let (rings, decoder) = (patcher.hit_reader(), Decoder::new(placement.clone()));
        let bell = rings.bell().try_clone_to_owned()?;
        let reader =
            Arc::new(Mutex::new(Reader { rings, decoder, ledger: Ledger::new(), samples: inbox }));
        let recording =
            Self { placement, reader, samples, is_over: Arc::default(), notes, arrivals };
        recording.read_in_background(bell)?;
        Ok((patcher, recording))
    }

    fn read_in_background(&self, bell: OwnedFd) -> Result<()> {
        let (reader, is_over) = (self.reader.clone(), self.is_over.clone());
        std::thread::Builder::new().name("probe-hits".into()).spawn(move || {
            while !is_over.load(Relaxed) {
                _ = poll(&mut [PollFd::new(bell.as_fd(), PollFlags::POLLIN)], POLL_MILLISECONDS);
                reader.lock().read();
            }
        })?;
        Ok(())
    }
}

impl RecordedProbes for Recording {
    fn check(&self) -> Result<()> {
        self.placement.catalog.lock().failure(false).map_or(Ok(()), Err)
    }

    fn check_start(&self) -> Result<()> {
        self.placement.take_failure().map_or(Ok(()), Err)
    }

    fn is_complete(&self) -> bool {
        self.placement.catalog.lock().is_complete()
    }

    fn begin(&mut self) {
        let mut reader = self.reader.lock();
        reader.read();
        reader.ledger.begin();
    }

    fn add_samples(&mut self, collector: &mut Collector, horizon_ns: u64) {
        _ = self.samples.send((Ledger::take_samples(collector), horizon_ns));
    }

    fn collect(&mut self, collector: &mut Collector, horizon_ns: u64, is_last: bool) {
        self.add_samples(collector, if is_last { u64::MAX } else { horizon_ns });
        let reader = &mut *self.reader.lock();
        let (until_ns, ledger) = (reader.read().min(horizon_ns), &mut reader.ledger);
        if is_last {
            self.is_over.store(true, Relaxed);
            ledger.hits.finish();
            self.placement.probed_sites().iter().for_each(|site| ledger.hits.sink.lose(site, 0));
        }
        ledger.flush(collector, if is_last { u64::MAX } else { until_ns });
    }

    fn warn_of_gaps(&self, run: &mut Run) {
        let catalog = self.placement.catalog.lock();
        catalog.warn_of_late_debug_files(self.arrivals);
        let missing =
            catalog.failure(true).map(|failure| format!("{failure:#}").replace('\n', " "));
        drop(catalog);
        let notes = missing.into_iter().chain(self.notes.lock().clone());
        let notes = notes.map(|note| Caveat::ProbeNote { note: note.trim_end_matches('.').into() });
        let figures = self.reader.lock().ledger.hits.sink.figures.caveats();
        notes.chain(self.placement.caveats()).chain(figures).for_each(|caveat| run.warn(caveat));
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
