//! The clock by which perf events are timed.

use std::sync::LazyLock;
use std::time::Duration;

use arcprof_abi::live::Namespaces;
use nix::time::ClockId;

/// What a time namespace adds to the monotonic clock. The kernel's records do not have it.
static NAMESPACE_OFFSET_NS: LazyLock<i64> =
    LazyLock::new(|| Namespaces::of_this_process().clock_offset_ns);

/// The host's monotonic clock.
pub fn now_ns() -> u64 {
    let here = ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos());
    (here as u64).wrapping_sub(*NAMESPACE_OFFSET_NS as u64)
}

/// The CPU time of the calling thread.
pub fn thread_cpu_ns() -> u64 {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(0, |now| Duration::from(now).as_nanos() as u64)
}
