//! Samples the first moments of each thread, in programs whose threads or processes are short.
//!
//! The kernel starts a new thread's timer at a whole period, so a thread that lives for less is never
//! sampled, and threads that do the same work are all sampled at the same points of it. But a thread
//! inherits the period that its creator's event has at that moment. So the threads that create short
//! ones get a second event, whose period is drawn again and again from all those up to the true one.
//! Its samples are thinned out until every age of a thread is sampled at the true rate.

use std::collections::VecDeque;

use arcprof_linux::now_ns;
use arcprof_linux::perf::PerfEvent;
use rustc_hash::FxHashMap;

use super::open::Events;

/// Nothing is sampled before a thread is this old. Starting one takes about as long.
const SHORTEST_PERIOD_NS: u64 = 20_000;
/// The second event serves until a thread has run on a CPU for this many periods and a half.
const YOUTH_PERIODS: u64 = 8;
/// An end loses half a period, so `ENDS` in this many periods of CPU time lose about 1%.
const RECENT_PERIODS: u64 = 200;
const ENDS: usize = 4;
/// Events are closed to rid older threads of them, once those have taken this many samples in vain.
const MOST_WASTED: u32 = 128;
/// For all creators and CPUs together.
const MOST_EVENTS: usize = 256;
/// How long each event is left alone after its period is changed, and after it is opened: twenty times
/// what that costs. The cost is not measured, since one hold-up would then keep a period in force for
/// more threads than the later ones can make up for.
const REST_AFTER_DRAW_NS: u64 = 200_000;
const REST_AFTER_OPENING_NS: u64 = 1_000_000;
const STRATA: usize = 32;

pub(super) struct YoungThreads {
    /// The index of the metric that the samples are for.
    pub metric: usize,
    periods: Periods,
    /// The CPU time of all threads, which is the clock for what is recent.
    cpu_ns: u64,
    creator_of: FxHashMap<u32, u32>,
    recent_ends: VecDeque<u64>,
    /// The threads that created one which has ended, and when that last happened.
    candidates: FxHashMap<u32, u64>,
    creators: FxHashMap<u32, Creator>,
    /// The threads that have inherited a second event, with their age on each CPU.
    heirs: FxHashMap<u32, FxHashMap<i32, u64>>,
    wasted: u32,
    has_lost_creator: bool,
    next_draw_ns: u64,
    next_reopening_ns: u64,
    /// The weight that no sample was kept for yet.
    credit_ns: f64,
}

struct Creator {
    events: Vec<PerfEvent>,
    _swap_guard: PerfEvent,
    since_ns: u64,
}

impl YoungThreads {
    /// `None` if the kernel's `highest_rate` allows no period much shorter than `period_ns`.
    pub fn new(metric: usize, period_ns: u64, highest_rate: u64) -> Option<Self> {
        let shortest_ns = SHORTEST_PERIOD_NS.max(1_000_000_000 / highest_rate.max(1));
        (shortest_ns <= period_ns / 2).then(|| Self {
            metric,
            periods: Periods::new(shortest_ns, period_ns),
            cpu_ns: 0,
            creator_of: Default::default(),
            recent_ends: Default::default(),
            candidates: Default::default(),
            creators: Default::default(),
            heirs: Default::default(),
            wasted: 0,
            has_lost_creator: false,
            next_draw_ns: 0,
            next_reopening_ns: 0,
            credit_ns: period_ns as f64 / 2.0,
        })
    }

    pub fn started(&mut self, creator: u32, tid: u32, time_ns: u64) {
        self.creator_of.insert(tid, creator);
        if self.heirs.contains_key(&creator)
            || self.creators.get(&creator).is_some_and(|creator| creator.since_ns < time_ns)
        {
            self.heirs.insert(tid, Default::default());
            self.periods.count_birth(time_ns);
        }
    }

    pub fn ran(&mut self, tid: u32, cpu: i32, ns: u64) {
        self.cpu_ns += ns;
        if let Some(ages) = self.heirs.get_mut(&tid) {
            *ages.entry(cpu).or_default() += ns;
        }
    }

    pub fn ended(&mut self, tid: u32) {
        self.heirs.remove(&tid);
        self.candidates.remove(&tid);
        // The period of an event whose thread has ended cannot be changed.
        self.has_lost_creator |= self.creators.contains_key(&tid);
        if let Some(creator) = self.creator_of.remove(&tid) {
            self.candidates.insert(creator, self.cpu_ns);
            self.recent_ends.push_front(self.cpu_ns);
            self.recent_ends.truncate(ENDS);
        }
    }

    /// Its age on that CPU, if the second event's samples count in place of the first's.
    pub fn youth(&self, tid: u32, cpu: i32) -> Option<u64> {
        let age = self.heirs.get(&tid)?.get(&cpu).copied().unwrap_or(0);
        let period = self.periods.longest_ns;
        (age < YOUTH_PERIODS * period + period / 2).then_some(age)
    }

    /// The weight of a sample of the second event, or `None` if it is thinned out.
    pub fn weigh(&mut self, tid: u32, cpu: i32, period_ns: u64) -> Option<u64> {
        let Some(age_ns) = self.youth(tid, cpu) else {
            self.wasted += u32::from(self.heirs.contains_key(&tid));
            return None;
        };
        let whole = self.periods.longest_ns;
        self.credit_ns += self.periods.weight(period_ns, age_ns);
        (self.credit_ns >= whole as f64).then(|| {
            self.credit_ns -= whole as f64;
            whole
        })
    }

    /// Opens, changes or closes the events as the records so far call for. Returns when it should
    /// next be called, if that is soon.
    pub fn adjust(&mut self, events: &mut Events) -> Option<u64> {
        let started_ns = now_ns();
        let recent = self.cpu_ns.saturating_sub(RECENT_PERIODS * self.periods.longest_ns);
        self.candidates.retain(|_, &mut when| when >= recent);
        let is_needed = self.recent_ends.get(ENDS - 1).is_some_and(|&when| when >= recent);
        let is_worn = self.has_lost_creator
            || (self.wasted > MOST_WASTED && started_ns >= self.next_reopening_ns);
        if !is_needed || is_worn {
            self.creators.clear();
            self.heirs.clear();
            (self.wasted, self.has_lost_creator) = (0, false);
        }
        if !is_needed {
            return None;
        }
        let has_births = self.periods.has_new_births;
        if started_ns >= self.next_draw_ns {
            let period_ns = self.periods.draw();
            let all = self.creators.values().flat_map(|creator| &creator.events);
            all.for_each(|event| _ = event.set_period(period_ns));
            self.periods.in_force_since_ns = now_ns();
            let rest_ns = self.event_count() * REST_AFTER_DRAW_NS;
            self.next_draw_ns = started_ns + rest_ns.max(self.periods.longest_ns);
        }
        if self.open_for_candidates(events) {
            self.next_reopening_ns = started_ns + self.event_count() * REST_AFTER_OPENING_NS;
        }
        (has_births || self.periods.is_short()).then_some(self.next_draw_ns)
    }

    fn event_count(&self) -> u64 {
        self.creators.values().map(|creator| creator.events.len() as u64).sum()
    }

    /// Returns whether any event was opened.
    fn open_for_candidates(&mut self, events: &mut Events) -> bool {
        let (before, most) = (self.creators.len(), (MOST_EVENTS / events.cpu_count()).max(1));
        self.candidates.retain(|&tid, _| {
            let is_served = self.heirs.contains_key(&tid) || self.creators.contains_key(&tid);
            if is_served || self.creators.len() >= most {
                return true;
            }
            let opened = events.open_for_young(tid, self.metric, self.periods.current_ns);
            let opened = opened.inspect_err(|error| {
                log::debug!("short threads that thread {tid} starts are not sampled: {error}");
            });
            let Ok((events, _swap_guard)) = opened else { return false };
            self.creators.insert(tid, Creator { events, _swap_guard, since_ns: now_ns() });
            true
        });
        self.creators.len() > before
    }
}

/// Spreads the periods of new threads evenly over a range.
struct Periods {
    shortest_ns: u64,
    longest_ns: u64,
    /// From 0 to 1: which part of the range is in use, and where in each the last period lay.
    position: f64,
    offsets: [f64; STRATA],
    current_ns: u64,
    /// Births are read late, so some are from the part that was in use before this time.
    in_force_since_ns: u64,
    previous_stratum: usize,
    /// How many threads got a period in each part of the range.
    births: [u64; STRATA],
    has_new_births: bool,
}

impl Periods {
    fn new(shortest_ns: u64, longest_ns: u64) -> Self {
        let (births, current_ns) = ([0; STRATA], longest_ns);
        Self {
            shortest_ns,
            longest_ns,
            position: 0.0,
            offsets: [0.0; STRATA],
            current_ns,
            in_force_since_ns: 0,
            previous_stratum: 0,
            births,
            has_new_births: false,
        }
    }

    fn stratum(&self) -> usize {
        (self.position * STRATA as f64) as usize
    }

    /// Whether the current period is costly to keep, since the creators are sampled with it too.
    fn is_short(&self) -> bool {
        self.current_ns < self.longest_ns / 8
    }

    fn count_birth(&mut self, time_ns: u64) {
        let is_current = time_ns >= self.in_force_since_ns;
        self.births[if is_current { self.stratum() } else { self.previous_stratum }] += 1;
        self.has_new_births = true;
    }

    /// How long a period stays in force is up to the scheduler, so the part that is furthest behind
    /// comes next. While no thread is born, the parts take turns instead, as some are costly.
    fn draw(&mut self) -> u64 {
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        let most = match self.has_new_births {
            true => self.births.iter().copied().min().unwrap_or(0),
            false => self.births.iter().sum::<u64>() / STRATA as u64,
        };
        self.previous_stratum = self.stratum();
        loop {
            self.position = (self.position + GOLDEN_RATIO).fract();
            if self.births[self.stratum()] <= most {
                break;
            }
        }
        let range = (self.longest_ns - self.shortest_ns) as f64;
        let stratum = self.stratum();
        self.offsets[stratum] = (self.offsets[stratum] + GOLDEN_RATIO).fract();
        let fraction = (stratum as f64 + self.offsets[stratum]) / STRATA as f64;
        self.current_ns = self.shortest_ns + (fraction * range) as u64;
        self.has_new_births = false;
        self.current_ns
    }

    /// A thread of age t is sampled if its period is t/k for a whole k. If each sample weighed its
    /// period, that age would get t/(longest - shortest) times the sum of 1/k² of what is due.
    fn weight(&self, period_ns: u64, age_ns: u64) -> f64 {
        let period_ns = period_ns.clamp(self.shortest_ns, self.longest_ns);
        let age_ns = ((age_ns + period_ns / 2) / period_ns).max(1) * period_ns;
        let (first, last) = (age_ns.div_ceil(self.longest_ns), age_ns / self.shortest_ns);
        let sum = inverse_squares_from(first) - inverse_squares_from(last + 1);
        period_ns as f64 * (self.longest_ns - self.shortest_ns) as f64 / (age_ns as f64 * sum)
    }
}

/// The sum of 1/k² from `first` on, by the Euler-Maclaurin formula after its first term.
fn inverse_squares_from(first: u64) -> f64 {
    let next = 1.0 / (first + 1) as f64;
    (first as f64).powi(-2) + next + next.powi(2) / 2.0 + next.powi(3) / 6.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_age_of_a_thread_gets_its_due() {
        const THREADS: u64 = 50_000;
        const PART_NS: u64 = 100_000;
        let mut periods = Periods::new(20_000, 1_000_000);
        let mut parts = [0.0; 30];
        for _ in 0..THREADS {
            let period = periods.draw();
            periods.count_birth(0);
            for age in (period..PART_NS * parts.len() as u64).step_by(period as usize) {
                parts[(age / PART_NS) as usize] += periods.weight(period, age) / THREADS as f64;
            }
        }
        parts[0] += 20_000.0;
        assert!(parts.iter().all(|part| (part / PART_NS as f64 - 1.0).abs() < 0.01), "{parts:?}");
    }

    #[test]
    fn a_birth_that_is_read_late_counts_for_the_period_that_it_got() {
        let mut periods = Periods::new(0, 3200);
        let [old, new] = [periods.draw(), periods.draw()].map(|period| period as usize / 100);
        periods.in_force_since_ns = 50;
        [40, 45, 60].into_iter().for_each(|time_ns| periods.count_birth(time_ns));
        assert_eq!((periods.births[old], periods.births[new]), (2, 1));
    }

    #[test]
    fn periods_are_spread_evenly_although_short_ones_are_kept_longer() {
        let mut periods = Periods::new(0, 1000);
        for _ in 0..2000 {
            let births = if periods.draw() < 500 { 5 } else { 1 };
            (0..births).for_each(|_| periods.count_birth(0));
        }
        let (least, most) = (periods.births.iter().min(), periods.births.iter().max());
        assert!(most.unwrap() - least.unwrap() <= 8, "{:?}", periods.births);
    }
}
