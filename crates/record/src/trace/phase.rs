//! Keeps apart the work that follows a stop which a thread has made by itself, as at a fork.
//!
//! The sampler has just run then, so on a shared CPU the scheduler refuses it for a moment. Ticks
//! miss that work, or come late and find what follows it. It is therefore weighed by itself, so
//! that its time is not put on other samples.

use arcprof_linux::ptrace::Event;

/// About as long as the sampler works on such a stop, and so is refused for.
const EARLY_NS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Phase {
    after: Stop,
    is_early: bool,
}

impl Phase {
    pub const FIRST: Self = Self { after: Stop::Start, is_early: true };
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Stop {
    #[default]
    Start,
    /// A thread that has started another often does little else before it waits.
    Spawn,
    Other,
}

/// The time since a thread started or last stopped by itself.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    after: Stop,
    cpu_ns: u64,
}

impl Stretch {
    pub fn note_stop(&mut self, event: Event) {
        let after = match event {
            Event::Woken => return,
            Event::Spawned => Stop::Spawn,
            _ => Stop::Other,
        };
        *self = Self { after, cpu_ns: 0 };
    }

    /// Adds CPU time, and returns how much of it falls in each phase.
    pub fn add(&mut self, cpu_ns: u64) -> impl Iterator<Item = (Phase, u64)> + use<> {
        let early_ns = cpu_ns.min(EARLY_NS.saturating_sub(self.cpu_ns));
        self.cpu_ns += cpu_ns;
        let phase = |is_early| Phase { after: self.after, is_early };
        let parts = [(phase(true), early_ns), (phase(false), cpu_ns - early_ns)];
        parts.into_iter().filter(|&(_, ns)| ns > 0)
    }

    pub fn phase(self) -> Phase {
        Phase { after: self.after, is_early: self.cpu_ns <= EARLY_NS }
    }

    /// Whether the phase has changed within the last `cpu_ns`.
    pub fn changed_phase_within(self, cpu_ns: u64) -> bool {
        self.cpu_ns > EARLY_NS && self.cpu_ns < EARLY_NS + cpu_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_moments_after_a_threads_own_stop_are_a_phase() {
        let parts = |stretch: &mut Stretch, ns| {
            Vec::from_iter(stretch.add(ns).map(|(phase, ns)| (phase.is_early, ns)))
        };
        let mut stretch = Stretch::default();
        assert_eq!(parts(&mut stretch, 60_000), [(true, 60_000)]);
        stretch.note_stop(Event::Woken);
        assert_eq!(parts(&mut stretch, 90_000), [(true, 40_000), (false, 50_000)]);
        assert!(stretch.changed_phase_within(60_000) && !stretch.changed_phase_within(40_000));
        stretch.note_stop(Event::Spawned);
        assert_eq!(parts(&mut stretch, 10_000), [(true, 10_000)]);
    }
}
