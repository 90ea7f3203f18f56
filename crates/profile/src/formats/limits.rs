//! Refuses a profile that no run produces, and on which a report would overflow or never end.

use crate::{Amount, Profile, StackId, Table};

/// Half of what a count holds, so that a difference fits too. In nanoseconds it is 292 years.
const LARGEST_TOTAL: u64 = i64::MAX as u64;
/// Four times the depth at which the unwinder cuts a stack.
pub const DEEPEST_STACK: usize = 1 << 18;
/// Compilers stop instantiating templates at a quarter of this.
const DEEPEST_INLINING: usize = 1 << 12;
/// A kernel has a few thousand tracepoints. Views go through the samples once for each event.
const MOST_EVENTS: usize = 1 << 13;

#[derive(Debug, thiserror::Error)]
pub enum PastLimit {
    #[error("its {0} add up to 2^63 or more; it is damaged, so profile the program again")]
    Total(&'static str),
    #[error("a stack has over {DEEPEST_STACK} frames; make it again with shorter stacks")]
    Stack,
    #[error("calls are inlined over {DEEPEST_INLINING} deep; it or its program is damaged")]
    Inlining,
    #[error("it has over {MOST_EVENTS} events; record fewer at once")]
    Events,
}

/// Every row of a report is a part of the totals, so none of them overflows either.
pub fn check_limits(profile: &Profile) -> Result<(), PastLimit> {
    if profile.metrics.len() > MOST_EVENTS {
        return Err(PastLimit::Events);
    }
    let mut amounts = profile.metrics.map(|_| Amount::default());
    profile.samples.rows().iter().for_each(|sample| amounts[sample.metric] += sample.amount);
    if amounts.rows().iter().any(|all| all.samples.max(all.weight) > LARGEST_TOTAL) {
        return Err(PastLimit::Total("samples"));
    }
    if profile.arcs.iter().map(|arc| arc.calls).fold(0, u64::saturating_add) > LARGEST_TOTAL {
        return Err(PastLimit::Total("calls"));
    }
    if profile.locations.rows().iter().any(|at| at.inlined.len() > DEEPEST_INLINING) {
        return Err(PastLimit::Inlining);
    }
    let mut depths: Table<StackId, u32> = Table::default();
    for stack in profile.stacks.rows() {
        let depth = stack.callers.map_or(1, |callers| depths[callers] + 1);
        if depth as usize > DEEPEST_STACK {
            return Err(PastLimit::Stack);
        }
        depths.push(depth);
    }
    Ok(())
}
