//! Accounts for the CPU time that the runtime's files do not show.

use crate::Run;
use crate::reports::text::duration;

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
        let elsewhere =
            self.sampled_ns.saturating_sub(self.shown_ns).saturating_sub(self.runtime_ns);
        let unsampled = self.cpu_ns.saturating_sub(self.sampled_ns.max(self.shown_ns));
        let parts = [
            (elsewhere, "lay in other modules"),
            (self.runtime_ns, "lay in arcprof's runtime"),
            // A little is always missed, while the process starts and ends.
            (if unsampled > self.cpu_ns / 50 { unsampled } else { 0 }, "could not be sampled"),
        ];
        let parts = parts.into_iter().filter(|(time, _)| *time > 0);
        let parts: Vec<_> =
            parts.map(|(time, place)| format!("{} {place}", duration(time))).collect();
        if !parts.is_empty() {
            run.warn(format!("Of the CPU time that is not shown, {}.", parts.join(", ")));
        }
    }
}
