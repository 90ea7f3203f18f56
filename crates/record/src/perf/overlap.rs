//! A thread that starts while we attach may both inherit its creator's events and get its own.
//! The kernel does not tell which did, so its samples are taken from one of the two only.

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::Source;

#[derive(Default)]
pub(super) struct Overlap {
    /// Whether any thread started while we attached.
    pub is_possible: bool,
    /// For each thread, CPU and metric, the scope whose samples count.
    chosen: FxHashMap<u32, FxHashMap<(i32, usize), usize>>,
    /// The scopes that repeat an earlier one.
    pub redundant: FxHashSet<usize>,
}

impl Overlap {
    pub fn is_repeat(&mut self, tid: u32, Source { metric, cpu, scope }: Source) -> bool {
        if !self.is_possible {
            return false;
        }
        let chosen = *self.chosen.entry(tid).or_default().entry((cpu, metric)).or_insert(scope);
        if chosen != scope {
            self.redundant.insert(chosen.max(scope));
        }
        chosen != scope
    }

    pub fn forget(&mut self, tid: u32) {
        self.chosen.remove(&tid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_in_two_scopes_counts_once_on_each_cpu() {
        let mut overlap = Overlap { is_possible: true, ..Overlap::default() };
        let samples = [(7, 0, 3), (7, 0, 1), (7, 1, 1), (7, 1, 3), (7, 0, 3), (8, 0, 1)];
        let repeats = samples
            .map(|(tid, cpu, scope)| overlap.is_repeat(tid, Source { metric: 0, cpu, scope }));
        assert_eq!(repeats, [false, true, false, true, false, false]);
        assert_eq!(Vec::from_iter(overlap.redundant), [3]);
    }
}
