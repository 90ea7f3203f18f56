//! The heap's size over time, in a bounded number of steps.

const MOST_STEPS: usize = 1000;
const FIRST_STEP_TICKS: u64 = 1 << 16;

pub struct Sizes {
    /// The most that was live in each step that is over.
    past: Vec<u64>,
    /// The same for the one that is not.
    highest: u64,
    pub step_ticks: u64,
    start: u64,
    end_of_step: u64,
}

impl Sizes {
    pub fn new(start: u64) -> Self {
        let step_ticks = FIRST_STEP_TICKS;
        Self { past: Vec::new(), highest: 0, step_ticks, start, end_of_step: start + step_ticks }
    }

    /// The size has been `before` until these ticks, and then becomes `after`.
    #[inline]
    pub fn change(&mut self, ticks: u64, before: u64, after: u64) {
        if ticks >= self.end_of_step {
            self.advance(ticks, before);
        }
        self.highest = self.highest.max(after);
    }

    #[cold]
    fn advance(&mut self, ticks: u64, size: u64) {
        while ticks >= self.end_of_step {
            self.past.push(std::mem::replace(&mut self.highest, size));
            if self.past.len() == MOST_STEPS {
                self.past = self.past.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
                self.step_ticks *= 2;
            }
            self.end_of_step = self.start + (self.past.len() as u64 + 1) * self.step_ticks;
        }
    }

    pub fn all(&self) -> Vec<u64> {
        self.past.iter().copied().chain([self.highest]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_brief_peak_at_its_time() {
        let (mut sizes, peak_at) = (Sizes::new(100), 100 + 3000 * FIRST_STEP_TICKS);
        sizes.change(100, 0, 5);
        sizes.change(peak_at, 5, 90);
        sizes.change(peak_at + 1, 90, 7);
        sizes.change(100 + 7000 * FIRST_STEP_TICKS, 7, 7);
        assert_eq!(sizes.step_ticks, 8 * FIRST_STEP_TICKS);
        assert_eq!(sizes.all(), [vec![5; 375], vec![90], vec![7; 500]].concat());
    }
}
