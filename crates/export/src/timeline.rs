//! Each thread's samples in order of time.

use arcprof_profile::*;

use crate::Subject;

pub struct Tick {
    /// `None` in a profile without a timeline.
    pub microseconds: Option<u64>,
    pub stack: StackId,
    pub amount: Amount,
}

/// The threads that have samples, the busiest first. Their amounts add up to the profile's.
pub fn by_thread(subject: &Subject) -> Vec<(ThreadId, Vec<Tick>)> {
    let profile = subject.profile;
    let mut moments = profile.samples.map(|_| 0u64);
    profile.timeline.iter().for_each(|moment| moments[moment.sample] += 1);
    let mut samples = profile.samples.iter().filter(|(_, sample)| sample.metric == subject.metric);

    let mut threads: Vec<_> = profile.threads.iter().map(|(id, _)| (id, Vec::new())).collect();
    let mut push = |sample: &Sample, microseconds, amount| {
        threads[sample.thread.index()].1.push(Tick { microseconds, stack: sample.stack, amount });
    };
    if !profile.timeline.is_empty()
        && samples.all(|(id, sample)| moments[id] > 0 || sample.amount.samples == 0)
    {
        let is_timeless = moments.map(|&moments| moments == 0);
        let mut last = profile.threads.map(|_| 0);
        let mut left = profile.samples.map(|sample| sample.amount);
        for &Moment { microseconds, sample: id } in &profile.timeline {
            let (left, parts) = (&mut left[id], moments[id]);
            let amount = Amount { samples: left.samples / parts, weight: left.weight / parts };
            *left = Amount {
                samples: left.samples - amount.samples,
                weight: left.weight - amount.weight,
            };
            moments[id] -= 1;
            if profile.samples[id].metric == subject.metric {
                push(&profile.samples[id], Some(microseconds), amount);
                last[profile.samples[id].thread] = microseconds;
            }
        }
        // Time that was not sampled has no moment, and goes after its thread's last sample.
        for (id, sample) in profile.samples.iter() {
            if is_timeless[id] && sample.metric == subject.metric {
                push(sample, Some(last[sample.thread]), sample.amount);
            }
        }
    } else {
        profile.samples_of(subject.metric).for_each(|sample| push(sample, None, sample.amount));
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
