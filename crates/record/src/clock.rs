//! The clock by which perf events are timed.

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

/// What a time namespace adds to the monotonic clock. The kernel's records do not have it.
static NAMESPACE_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| namespace_offset_ns().unwrap_or(0));

fn namespace_offset_ns() -> Option<i64> {
    // The file describes the namespace that children get.
    let namespace = |name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok();
    (namespace("time") == namespace("time_for_children")).then_some(())?;
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_ascii_whitespace().map(|word| word.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

/// The host's monotonic clock.
pub fn now_ns() -> u64 {
    let here = ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos());
    (here as u64).wrapping_sub(*NAMESPACE_OFFSET_NS as u64)
}
