//! Each thread's samples in order of time.

use arcprof_profile::*;

use crate::Subject;

pub struct Tick {
    /// `None` in a profile without a timeline.
    pub microseconds: Option<u64>,
    pub stack: StackId,
    pub amount: Amount,
}

/// What is left of each sample once its moments are taken out.
pub fn without_moments(profile: &Profile) -> Table<SampleId, Sample> {
    let mut left = profile.samples.clone();
    for moment in &profile.timeline {
        left[moment.sample].amount.take_one(moment.weight);
    }
    left
}

/// The threads that have samples, the busiest first. Their amounts add up to the profile's.
pub fn by_thread(subject: &Subject) -> Vec<(ThreadId, Vec<Tick>)> {
    let profile = subject.profile;
    let parts = profile.parts_of(subject.metric);
    let is_shown = |sample: &Sample| parts.contains(&sample.metric);
    let left = without_moments(profile);
    let has_times = !profile.timeline.is_empty()
        && left.rows().iter().all(|sample| !is_shown(sample) || sample.amount.samples == 0);
    let (timeline, timeless) =
        if has_times { (&profile.timeline[..], &left) } else { (&[][..], &profile.samples) };

    let mut threads: Vec<_> = profile.threads.ids().map(|id| (id, Vec::<Tick>::new())).collect();
    for &Moment { microseconds, sample, weight } in timeline {
        let Sample { thread, stack, .. } = profile.samples[sample];
        let amount = Amount::new(1, weight);
        let tick = Tick { microseconds: Some(microseconds), stack, amount };
        threads[thread.index()].1.extend(is_shown(&profile.samples[sample]).then_some(tick));
    }
    // Time that was not sampled has no moment, and goes after its thread's last sample.
    for sample in timeless.rows().iter().filter(|it| is_shown(it) && it.amount != Amount::default())
    {
        let ticks = &mut threads[sample.thread.index()].1;
        let microseconds = ticks.last().map_or(has_times.then_some(0), |last| last.microseconds);
        ticks.push(Tick { microseconds, stack: sample.stack, amount: sample.amount });
    }
    threads.retain(|(_, ticks)| !ticks.is_empty());
    let weight = |ticks: &[Tick]| ticks.iter().map(|tick| tick.amount).sum::<Amount>().weight;
    threads.sort_by_cached_key(|(_, ticks)| std::cmp::Reverse(weight(ticks)));
    threads
}

/// What to add to a thread's name, so that a made-up order is not read as a timeline.
pub fn caveat(ticks: &[Tick]) -> &'static str {
    if ticks.iter().all(|tick| tick.microseconds.is_some()) {
        ""
    } else {
        " [not in order of time]"
    }
}
