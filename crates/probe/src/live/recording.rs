//! The probes of `record`. A thread of their own reads the hits, since the sampler cannot wait.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_collect::batch::CallFrames;
use arcprof_linux::now_ns;
use arcprof_patcher::{HitReader, Patcher, Probes};
use arcprof_profile::{Caveat, Labels, Run};
use arcprof_symbols::DebugSearch;
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;

use super::catalog::await_debug_files;
use super::figures::Figures;
use super::hit::{Hit, Sink};
use super::hits::Hits;
use super::labelling::Labeller;
use super::patch::{Decoder, Placement, check_clock};
use super::sites::LiveSite;
use crate::live::options::{Backend, Choice, Form, Options, Target};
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

struct Recorded {
    figures: Figures,
    labeller: Labeller,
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

struct Reader {
    rings: HitReader,
    decoder: Decoder,
    hits: Hits<Recorded>,
    samples: mpsc::Receiver<(Vec<CallFrames>, u64)>,
    origin_ns: u64,
}

impl Reader {
    /// Returns a time before which it has all hits.
    fn read(&mut self) -> u64 {
        let horizon_ns = self.decoder.drain(&mut self.rings, &mut self.hits);
        let Recorded { figures, labeller } = &mut self.hits.sink;
        labeller.has_goroutines = self.decoder.has_goroutines;
        self.samples
            .try_iter()
            .for_each(|(samples, horizon_ns)| labeller.add_samples(samples, horizon_ns));
        labeller.work(figures);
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
        let options = Options {
            specs: specs.to_vec(),
            target: target.clone(),
            backend: Backend::Patch,
            binaries: Vec::new(),
            search: search.clone(),
            choice: Choice::default(),
            stacks: false,
            duration: None,
            form: Form::Recorded,
        };
        let (arrivals, notes) =
            (await_debug_files(&options, &|_| {}), Arc::<Mutex<BTreeSet<_>>>::default());
        let noted = notes.clone();
        let placement = Arc::new(Placement::new(
            &options,
            Arc::new(move |note| _ = noted.lock().insert(note.into())),
        )?);
        let (patcher, (samples, inbox)) = (new_patcher(placement.clone())?, mpsc::channel());
        let sink = Recorded { figures: Figures::for_recording(), labeller: Labeller::default() };
        let (rings, decoder) = (patcher.hit_reader(), Decoder::new(placement.clone()));
        let bell = rings.bell().try_clone_to_owned()?;
        let hits = Hits::new(sink, Choice::default());
        let reader = Arc::new(Mutex::new(Reader {
            rings,
            decoder,
            hits,
            samples: inbox,
            origin_ns: now_ns(),
        }));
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

    /// Fails if a specification has no site in a running process, and will get none.
    pub fn check(&self) -> Result<()> {
        self.placement.catalog.lock().failure(false).map_or(Ok(()), Err)
    }

    /// Fails if the command was stopped before it began, for the same reason.
    pub fn check_start(&self) -> Result<()> {
        self.placement.take_failure().map_or(Ok(()), Err)
    }

    pub fn is_complete(&self) -> bool {
        self.placement.catalog.lock().is_complete()
    }

    /// The calls that have ended so far do not count.
    pub fn begin(&self) {
        let mut reader = self.reader.lock();
        reader.read();
        reader.hits.sink.figures.clear();
        reader.origin_ns = now_ns();
    }

    /// The collector has all the samples from before `horizon_ns`.
    pub fn add_samples(&self, collector: &mut Collector, horizon_ns: u64) {
        let samples = collector.call_frames.as_mut().map(std::mem::take).unwrap_or_default();
        _ = self.samples.send((samples, horizon_ns));
    }

    /// Adds to the collector's batch the calls since the last time, and the labels that are known.
    pub fn collect(&mut self, collector: &mut Collector, horizon_ns: u64, is_last: bool) {
        self.add_samples(collector, if is_last { u64::MAX } else { horizon_ns });
        let reader = &mut *self.reader.lock();
        let (until_ns, now_ns) = (reader.read().min(horizon_ns), now_ns());
        if is_last {
            self.is_over.store(true, Relaxed);
            reader.hits.finish();
            self.placement.probed_sites().iter().for_each(|site| reader.hits.sink.lose(site, 0));
        }
        reader.hits.visit_open_calls(|sink, call, may_return| {
            sink.labeller.note_open_call(call, may_return, now_ns)
        });
        let Recorded { figures, labeller } = &mut reader.hits.sink;
        collector
            .batch
            .labels
            .extend(labeller.settle(if is_last { u64::MAX } else { until_ns }, figures));
        figures.flush(&reader.hits.callers, reader.origin_ns, collector);
    }

    pub fn warn_of_gaps(&self, run: &mut Run) {
        let catalog = self.placement.catalog.lock();
        catalog.warn_of_late_debug_files(self.arrivals);
        let missing =
            catalog.failure(true).map(|failure| format!("{failure:#}").replace('\n', " "));
        drop(catalog);
        let notes = missing.into_iter().chain(self.notes.lock().clone());
        let notes = notes.map(|note| Caveat::ProbeNote { note: note.trim_end_matches('.').into() });
        let figures = self.reader.lock().hits.sink.figures.caveats();
        notes.chain(self.placement.caveats()).chain(figures).for_each(|caveat| run.warn(caveat));
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
