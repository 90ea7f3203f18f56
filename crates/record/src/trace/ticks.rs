//! When the ptrace sampler looks at the threads.

use arcprof_collect::Task;
use arcprof_linux::now_ns;
use nix::unistd::gettid;

use super::activity::Activity;

/// A tick that comes later than a busy scheduler explains stands for nothing of the extra time.
const LONGEST_DELAY_NS: u64 = 8_000_000;
/// How many ticks the mean delay remembers.
const MEMORY: u64 = 32;
/// For how many ticks the intervals stay memoryless after a thread has blocked or started.
const BURST_TICKS: u64 = 200;

pub struct Ticks {
    pub period_ns: u64,
    pub count: u64,
    pub next_ns: u64,
    last_ns: u64,
    /// The last interval as it was drawn.
    drawn_ns: u64,
    /// How much longer intervals turn out than they were drawn.
    mean_delay_ns: u64,
    bursty_until: u64,
    /// When the sampler was last woken, which may be long before it got a CPU.
    pub woken_ns: u64,
    own: Activity,
    own_queued_ns: u64,
    random: fastrand::Rng,
}

/// One look at the threads.
#[derive(Clone, Copy)]
pub struct Tick {
    pub due_ns: u64,
    /// When the sampler got the CPU for it.
    pub time_ns: u64,
    pub since_last_ns: u64,
    /// The time that a thread which is found on a CPU is taken to have run for.
    pub weight_ns: u64,
}

impl Ticks {
    pub fn new(period_ns: u64) -> Self {
        let mut ticks = Self {
            period_ns,
            count: 0,
            next_ns: 0,
            last_ns: now_ns(),
            drawn_ns: 0,
            mean_delay_ns: 0,
            bursty_until: 0,
            woken_ns: 0,
            own: Activity::new(Task { pid: std::process::id(), tid: gettid().as_raw() as u32 }),
            own_queued_ns: 0,
            random: fastrand::Rng::new(),
        };
        ticks.note_waking(ticks.last_ns);
        ticks.plan_next();
        ticks
    }

    pub fn begin(&mut self, time_ns: u64) -> Tick {
        let since_last_ns = time_ns - std::mem::replace(&mut self.last_ns, time_ns);
        let counted_until_ns = time_ns.min(self.next_ns + LONGEST_DELAY_NS);
        let delay_ns = (counted_until_ns - (time_ns - since_last_ns)).saturating_sub(self.drawn_ns);
        self.mean_delay_ns = (self.mean_delay_ns * (MEMORY - 1) + delay_ns) / MEMORY;
        self.count += 1;
        Tick {
            due_ns: self.next_ns,
            time_ns,
            since_last_ns,
            weight_ns: self.period_ns + self.mean_delay_ns,
        }
    }

    /// The sampler has had a CPU again since `time_ns`.
    pub fn note_waking(&mut self, time_ns: u64) {
        let queued_ns = self.own.times().map_or(self.own_queued_ns, |times| times.queued_ns);
        let before_ns = std::mem::replace(&mut self.own_queued_ns, queued_ns);
        self.woken_ns = time_ns.saturating_sub(queued_ns.saturating_sub(before_ns));
    }

    /// A thread has blocked or started.
    pub fn note_burst(&mut self) {
        self.bursty_until = self.count + BURST_TICKS;
    }

    pub fn is_bursty(&self) -> bool {
        self.count < self.bursty_until
    }

    /// Intervals vary, so that ticks cannot fall in step with a program's rounds. Bursts can also
    /// fall in step with the ticks, since a thread that waits for a CPU often gets ours when we give
    /// it up. Only memoryless intervals are fair then; otherwise even ones leave less to chance.
    pub fn plan_next(&mut self) {
        let chance = self.random.f64();
        let factor = if self.is_bursty() { -(1.0 - chance).ln() } else { 0.5 + chance };
        self.drawn_ns = (self.period_ns as f64 * factor) as u64;
        // With very many threads the ticks come less often, so as not to take a whole CPU.
        let earliest_ns = 2 * now_ns() - self.last_ns;
        self.next_ns = earliest_ns.max(self.last_ns + self.drawn_ns);
    }
}
