//! Gives each sample the values and durations of the probed calls that it was taken in.
//!
//! A sample is in a call if it was taken while the call lasted, and its stack holds the call's frame.
//! Time alone would do for threads, but not for coroutines.

use std::collections::{BTreeMap, VecDeque};

use arcprof_collect::batch::CallFrames;
use arcprof_linux::Task;
use arcprof_profile::{Durations, LabelValue, Labels, labels_of_call};
use rustc_hash::FxHashMap;

use super::figures::{Combination, Figures, labels_of_hit};
use super::hit::{Frame, Hit, Outcome, Stay};
use super::sites::LiveSite;

/// A sample waits this long for its calls to return, and no more than this many do.
const LONGEST_WAIT_NS: u64 = 30_000_000_000;
const MOST_WAITING: usize = 500_000;
/// If the sampler is held up, the oldest calls go on without their last samples.
const MOST_QUEUED: usize = 2_000_000;
/// A frame further above a cut stack is on another stack.
const LARGEST_STACK: u64 = 64 << 20;

/// By which a call finds its samples, within a process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Anchor {
    Frame {
        address: u64,
        return_address: u64,
    },
    Goroutine(u64),
    /// The samples of the thread whose stacks are cut.
    Thread(u32),
    /// All the samples of the thread, since a call in the kernel keeps it until it returns.
    Task(u32),
}

struct Sighting {
    time_ns: u64,
    number: u64,
    /// Under a frame, where its function was at work. Under a thread, where the known frames end.
    address: Option<u64>,
}

/// A call that is over.
struct Ended {
    site: usize,
    task: Task,
    stay: Stay,
    ended_ns: u64,
    duration_ns: Option<u64>,
    combination: Combination,
    values: Option<Box<[LabelValue]>>,
}

#[derive(Default)]
struct Waiting {
    time_ns: u64,
    labels: Labels,
    /// It is in a call that may yet return.
    is_held: bool,
}

#[derive(Default)]
pub struct Labeller {
    pub has_goroutines: bool,
    pub has_kernel_calls: bool,
    /// By number.
    waiting: BTreeMap<u64, Waiting>,
    /// Each list is in order of time, as is the next.
    sightings: FxHashMap<(u32, Anchor), Vec<Sighting>>,
    times: Vec<u64>,
    /// The calls some of whose samples may still be to come.
    queue: VecDeque<Ended>,
    horizon_ns: u64,
}

impl Labeller {
    /// No more samples are to come from before `horizon_ns`.
    pub fn add_samples(&mut self, samples: Vec<CallFrames>, horizon_ns: u64) {
        for CallFrames { number, task, time_ns, frames, unknown_above, goroutine } in samples {
            let frames = frames.iter().map(|frame| {
                let anchor =
                    Anchor::Frame { address: frame.address, return_address: frame.return_address };
                (anchor, frame.callee.map(|callee| callee.0))
            });
            let goroutine =
                goroutine.filter(|_| self.has_goroutines).map(|it| (Anchor::Goroutine(it), None));
            let thread = unknown_above.map(|address| (Anchor::Thread(task.tid), Some(address)));
            let whole = self.has_kernel_calls.then_some((Anchor::Task(task.tid), None));
            for (anchor, address) in frames.chain(goroutine).chain(thread).chain(whole) {
                let list = self.sightings.entry((task.pid, anchor)).or_default();
                let place = list.partition_point(|it| it.time_ns <= time_ns);
                list.insert(place, Sighting { time_ns, number, address });
            }
            self.times.insert(self.times.partition_point(|&it| it <= time_ns), time_ns);
            self.waiting.insert(number, Waiting { time_ns, ..Waiting::default() });
        }
        self.horizon_ns = horizon_ns;
    }

    #[inline]
    pub fn add_call(&mut self, hit: &Hit, combination: Combination, values: Option<&[LabelValue]>) {
        let duration_ns = match hit.outcome {
            Outcome::Returned { duration_ns, .. } => Some(duration_ns),
            Outcome::Unfinished => None,
            Outcome::Reached | Outcome::Lost => return,
        };
        let (site, task, ended_ns, values) =
            (hit.site.index, hit.task, hit.time_ns, values.map(Into::into));
        self.queue.extend(hit.stay.map(|stay| Ended {
            site,
            task,
            stay,
            ended_ns,
            duration_ns,
            combination,
            values,
        }));
    }

    /// Lets the calls go whose samples have all come.
    pub fn work(&mut self, figures: &Figures) {
        // Between these two times there is no sample, which spares most calls a search.
        let mut gap = 0..0;
        while let Some(call) = self.queue.front() {
            if call.ended_ns > self.horizon_ns && self.queue.len() <= MOST_QUEUED {
                return;
            }
            if !gap.contains(&call.stay.began_ns) {
                let next = self.times.partition_point(|&time| time < call.stay.began_ns);
                gap = call.stay.began_ns..self.times.get(next).copied().unwrap_or(u64::MAX);
            }
            if let Some(call) = self.queue.pop_front().filter(|call| call.ended_ns >= gap.end) {
                self.label_ended(&call, figures);
            }
        }
    }

    fn label_ended(&mut self, call: &Ended, figures: &Figures) {
        let site = figures.site(call.site);
        let samples =
            self.samples_in(site, call.task, call.stay, call.ended_ns, call.duration_ns.is_some());
        let names = site.site.arguments.iter().map(|argument| argument.name.clone());
        self.label(&samples, site, call.stay, call.duration_ns, || match &call.values {
            Some(values) => names.zip(values.iter().cloned()).collect(),
            None => figures.labels(call.combination),
        });
    }

    /// For a call that has not returned. If it `may_return`, its samples wait for that.
    pub fn note_open_call(&mut self, hit: &Hit, may_return: bool, now_ns: u64) {
        let Some(stay) = hit.stay else { return };
        let is_patient = may_return && self.waiting.len() <= MOST_WAITING;
        let samples = self.samples_in(hit.site, hit.task, stay, hit.time_ns, is_patient);
        if is_patient && now_ns.saturating_sub(stay.began_ns) < LONGEST_WAIT_NS {
            samples.iter().for_each(|(number, _)| {
                _ = self.waiting.entry(*number).and_modify(|it| it.is_held = true)
            });
            return;
        }
        let samples = self.samples_in(hit.site, hit.task, stay, hit.time_ns, false);
        self.label(&samples, hit.site, stay, None, || labels_of_hit(hit));
    }

    /// Their numbers and times. Unless the call `is_sure` to have lasted until `ended_ns`, its frame may
    /// have become another function's, so only samples that show its own function count.
    fn samples_in(
        &self,
        site: &LiveSite,
        task: Task,
        stay: Stay,
        ended_ns: u64,
        is_sure: bool,
    ) -> Vec<(u64, u64)> {
        let during = |anchor| {
            let list = self.sightings.get(&(task.pid, anchor)).map_or(&[][..], Vec::as_slice);
            list[list.partition_point(|it| it.time_ns < stay.began_ns)..]
                .iter()
                .take_while(|it| it.time_ns <= ended_ns)
        };
        let found: Vec<_> = match stay.frame {
            _ if site.kernel_address.is_some() => during(Anchor::Task(task.tid)).collect(),
            Frame::OfGoroutine { goroutine, .. } => {
                during(Anchor::Goroutine(goroutine)).filter(|_| is_sure).collect()
            }
            Frame::Address(address) => {
                let is_in_function = |it: &&Sighting| {
                    is_sure || it.address.is_some_and(|at| site.function.contains(&at))
                };
                let is_below = |it: &&Sighting| {
                    is_sure
                        && it.address.is_some_and(|end| {
                            (1..LARGEST_STACK).contains(&address.wrapping_sub(end))
                        })
                };
                let own = during(Anchor::Frame { address, return_address: stay.return_address });
                own.filter(is_in_function)
                    .chain(during(Anchor::Thread(task.tid)).filter(is_below))
                    .collect()
            }
        };
        found.into_iter().map(|it| (it.number, it.time_ns)).collect()
    }

    /// A call without a duration has lasted at least until its last sample.
    fn label(
        &mut self,
        samples: &[(u64, u64)],
        site: &LiveSite,
        stay: Stay,
        duration_ns: Option<u64>,
        values: impl FnOnce() -> Labels,
    ) {
        let Some(last_ns) = samples.iter().map(|&(_, time_ns)| time_ns).max() else { return };
        let duration_ns = Durations::rounded(duration_ns.unwrap_or(last_ns - stay.began_ns));
        let labels =
            Vec::from_iter(values().into_iter().chain(labels_of_call(&site.probe, duration_ns)));
        for (number, _) in samples {
            self.waiting
                .entry(*number)
                .and_modify(|sample| sample.labels.extend(labels.iter().cloned()));
        }
    }

    /// Gives the labels of the samples from before `until_ns` that no open call has held since the
    /// last time. All calls that ended before then must have been added.
    pub fn settle(&mut self, until_ns: u64, figures: &Figures) -> Vec<(u64, Labels)> {
        self.work(figures);
        // These stay for their later samples, which get the same labels again.
        let queue = std::mem::take(&mut self.queue);
        queue
            .iter()
            .filter(|call| call.stay.began_ns <= until_ns)
            .for_each(|call| self.label_ended(call, figures));
        self.queue = queue;
        let is_settled = |_: &u64, sample: &mut Waiting| {
            !std::mem::take(&mut sample.is_held) && sample.time_ns <= until_ns
        };
        let settled = self
            .waiting
            .extract_if(.., is_settled)
            .map(|(number, it)| (number, it.labels))
            .collect();
        self.sightings.retain(|_, list| {
            list.retain(|sighting| self.waiting.contains_key(&sighting.number));
            !list.is_empty()
        });
        self.times = self.waiting.values().map(|sample| sample.time_ns).collect();
        self.times.sort_unstable();
        settled
    }
}
