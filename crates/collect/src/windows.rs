//! Cuts a recording into whole profiles, each for a stretch of its time.
//!
//! A sample may be held back for its labels, or for the names of generated code. Its window then
//! stays open, so each sample is in one window, and that is the one of its time.

use std::collections::VecDeque;
use std::time::SystemTime;

use arcprof_linux::now_ns;
use arcprof_profile::*;

use crate::assembler::Assembler;
use crate::batch::Batch;

/// The calendar's clock has been set, or the machine has slept, if it is so far from the run's.
const LARGEST_DRIFT_NS: u64 = 250_000_000;

pub struct Windows {
    assembler: Assembler,
    /// Oldest first. The last has not ended.
    open: VecDeque<Window>,
    /// The whole run, when the latest window ended.
    before: Run,
    /// When the run began, by the calendar's clock as it is now.
    origin_unix_ns: Option<u64>,
}

#[derive(Default)]
struct Window {
    /// Since the run began.
    start_ns: u64,
    builder: ProfileBuilder,
    /// The assembler repeats these only until it is renewed.
    about_names: Vec<Caveat>,
}

impl Windows {
    pub fn new(assembler: Assembler) -> Self {
        let open = [Window::default()].into();
        Self { assembler, open, before: Run::default(), origin_unix_ns: None }
    }

    /// Adds a batch, which may be the last of its window. Returns the windows that are complete.
    pub fn add(&mut self, batch: Batch, ends_window: bool) -> Vec<Profile> {
        let origin_ns = batch.origin_ns;
        self.assembler.use_downloads(|_| {});
        // The peak and the leaks are known only at the end.
        self.assembler.add(Batch { provisional: None, ..batch });
        self.distribute();
        if ends_window {
            self.end_window(origin_ns);
        }
        self.complete_before(self.assembler.oldest_held_ns().unwrap_or(u64::MAX))
    }

    /// Adds the batch that ends the recording, and returns all windows that are left.
    pub fn finish(mut self, batch: Batch) -> Vec<Profile> {
        let mut windows = self.add(batch, true);
        windows.extend(self.complete_before(u64::MAX));
        // Freeing every symbol would only delay the exit.
        std::mem::forget(self.assembler);
        windows
    }

    /// Moves what the assembler has named to the windows.
    fn distribute(&mut self) {
        let from = self.assembler.builder.profile();
        let newest = self.open.len() - 1;
        let mut moments = vec![Vec::new(); self.open.len()];
        for &moment in &from.timeline {
            let later = self.open.partition_point(|it| it.start_ns / 1000 <= moment.microseconds);
            // The samples of a peak are one picture.
            let is_peak = from.metrics[from.samples[moment.sample].metric].merging == Merging::Peak;
            moments[if is_peak { newest } else { later.saturating_sub(1) }].push(moment);
        }
        let mut left = from.samples.map(|sample| sample.amount);
        for (index, (window, moments)) in self.open.iter_mut().zip(moments).enumerate() {
            if index == newest {
                window.add(from, &left, &moments).copy_calls();
            } else if !moments.is_empty() {
                let mut amounts = from.samples.map(|_| Amount::default());
                moments
                    .iter()
                    .for_each(|it| amounts[it.sample] += left[it.sample].take_one(it.weight));
                window.add(from, &amounts, &moments);
            }
        }
        self.assembler.builder.clear_measurements();
    }

    fn end_window(&mut self, origin_ns: Option<u64>) {
        let whole = self.assembler.builder.profile().run.clone();
        let origin_unix_ns = self.origin_unix_ns.or(whole.started_unix_ns);
        let window = self.open.back_mut().expect("one window is always open");
        let started_unix_ns = origin_unix_ns.map(|origin| origin + window.start_ns);
        let run = window.builder.run();
        *run = Run { started_unix_ns, ..part_since(&whole, &self.before) };
        run.caveats.retain(|caveat| !is_about_names(caveat));
        run.caveats.append(&mut window.about_names);

        let by_calendar = origin_ns.and_then(|origin_ns| {
            let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_nanos() as u64;
            now.checked_sub(now_ns() - origin_ns)
        });
        let has_drifted =
            |&new: &u64| origin_unix_ns.is_some_and(|it| it.abs_diff(new) > LARGEST_DRIFT_NS);
        self.origin_unix_ns = by_calendar.filter(has_drifted).or(origin_unix_ns);
        self.open.push_back(Window { start_ns: whole.wall_ns, ..Window::default() });
        // These two are partly estimates, which may fall.
        let cpu_ns = whole.cpu_ns.max(self.before.cpu_ns);
        let lost_samples = whole.lost_samples.max(self.before.lost_samples);
        self.before = Run { cpu_ns, lost_samples, ..whole };
    }

    fn complete_before(&mut self, time_ns: u64) -> Vec<Profile> {
        let ended = self.open.iter().skip(1).take_while(|next| next.start_ns <= time_ns).count();
        if ended == 0 {
            return Vec::new();
        }
        let late_names = self.assembler.late_names();
        let finish = |window: Window| match window.finish() {
            profile if late_names.is_empty() => profile,
            profile => late_names.apply(profile),
        };
        let complete = self.open.drain(..ended).map(finish).collect();
        self.assembler.forget_late_names(self.open[0].start_ns);
        complete
    }
}

impl Window {
    /// Adds so much of each sample.
    fn add<'a>(
        &'a mut self,
        from: &'a Profile,
        amounts: &Table<SampleId, Amount>,
        moments: &[Moment],
    ) -> Remap<'a> {
        self.note_names(&from.run);
        let mut remap = Remap::new(from, &mut self.builder);
        from.metrics.ids().for_each(|id| _ = remap.metric(id));
        let new_ids = Table::<SampleId, _>::from_iter(from.samples.iter().map(|(id, sample)| {
            let amount = Some(amounts[id]).filter(|&amount| amount != Amount::default())?;
            let row = remap.sample(&Sample { amount, ..*sample });
            Some(remap.to.add_sample(row))
        }));
        for &Moment { microseconds, sample, weight } in moments {
            let microseconds = microseconds.saturating_sub(self.start_ns / 1000);
            let moment = new_ids[sample].map(|sample| Moment { microseconds, sample, weight });
            moment.into_iter().for_each(|moment| remap.to.add_moment(moment));
        }
        remap
    }

    fn note_names(&mut self, run: &Run) {
        for new in run.caveats.iter().filter(|caveat| is_about_names(caveat)) {
            match self.about_names.iter_mut().find_map(|old| Some((old.joined_with(new)?, old))) {
                Some((joined, old)) => *old = joined,
                None => self.about_names.push(new.clone()),
            }
        }
    }

    fn finish(self) -> Profile {
        let mut profile = self.builder.finish();
        for call in &mut profile.slow_calls {
            call.start_ns = call.start_ns.saturating_sub(self.start_ns);
        }
        profile
    }
}

fn is_about_names(caveat: &Caveat) -> bool {
    matches!(caveat, Caveat::NoNames { .. } | Caveat::IncompleteLines { .. })
}

/// What has happened in the `whole` run since it was as `before`.
fn part_since(whole: &Run, before: &Run) -> Run {
    Run {
        cpu_ns: whole.cpu_ns.map(|ns| ns.saturating_sub(before.cpu_ns.unwrap_or(0))),
        wall_ns: whole.wall_ns.saturating_sub(before.wall_ns),
        idle: whole.idle.map(|Idle { idle_ns, available_ns }| {
            let before = before.idle.unwrap_or_default();
            let available_ns = available_ns.saturating_sub(before.available_ns);
            Idle { idle_ns: idle_ns.saturating_sub(before.idle_ns).min(available_ns), available_ns }
        }),
        // Its curve is on the clock of the whole run.
        heap: whole.heap.as_ref().map(|heap| Heap { sizes: Vec::new(), step_ns: 0, ..*heap }),
        lost_samples: whole.lost_samples.saturating_sub(before.lost_samples),
        lost_calls: whole.lost_calls.saturating_sub(before.lost_calls),
        caveats: whole.caveats.iter().filter_map(|it| it.since(&before.caveats)).collect(),
        ..whole.clone()
    }
}
