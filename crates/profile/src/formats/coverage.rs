//! Accounts for the CPU time that the runtime's files do not show.

use crate::{Caveat, Run};

/// The runtime keeps only the samples in profiled modules, but counts them all.
pub struct Coverage {
    pub cpu_ns: u64,
    /// In any module or none.
    pub sampled_ns: u64,
    /// In the preloaded runtime.
    pub runtime_ns: u64,
    pub shown_ns: u64,
}

impl Coverage {
    pub fn explain(&self, run: &mut Run) {
        let elsewhere_ns =
            self.sampled_ns.saturating_sub(self.shown_ns).saturating_sub(self.runtime_ns);
        let unsampled = self.cpu_ns.saturating_sub(self.sampled_ns.max(self.shown_ns));
        // A little is always missed, while the process starts and ends.
        let unsampled_ns = if unsampled > self.cpu_ns / 50 { unsampled } else { 0 };
        if [elsewhere_ns, self.runtime_ns, unsampled_ns] != [0; 3] {
            run.warn(Caveat::TimeNotShown {
                elsewhere_ns,
                runtime_ns: self.runtime_ns,
                unsampled_ns,
            });
        }
    }
}
