//! What the patcher asks of whoever has probes.

use std::sync::Arc;

use arcprof_instrument::fetch::Fetch;
use arcprof_instrument::{Plan, Probing};
use arcprof_symbols::Binary;

/// It is called from any thread, while a thread of the program waits.
pub trait Probes: Send + Sync {
    fn wanted_in(&self, binary: &Arc<Binary>) -> Probing;

    /// Tells whether a process that maps the file must be traced.
    fn planned(&self, binary: &Arc<Binary>, plan: &Plan) -> bool;

    /// What to record where a call that has ended in a tail call returns to.
    fn at_return_site(&self) -> Fetch;

    /// If it `may_be_traced`, a caller with a tracer is asked to.
    fn not_patched(&self, what: &str, cause: &str, may_be_traced: bool);

    /// Whether the patcher's own thread has a tracer, for the sites that cannot be patched.
    fn have_tracer(&self) -> bool;

    /// For the hooks that wait only if a call is slow.
    fn slow_ns(&self) -> u64;
}
