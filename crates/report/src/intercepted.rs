//! What a summary says of the heap and of locks.

use arcprof_profile::text::{count, counted, duration, percent};
use arcprof_profile::*;

/// What the event's total is, and how sure.
pub fn total(profile: &Profile, metric: &Metric, all: Amount) -> Option<String> {
    let event = Intercepted::of(metric)?;
    let (about, error) = match metric.is_exact {
        true => ("", String::new()),
        false if all.variance == 0 => ("about ", String::new()),
        false => ("about ", format!(" (± {})", count(all.error()))),
    };
    let amount = |noun| format!("{about}{}{error}", counted(all.weight, noun));
    let what = match event {
        Intercepted::Allocated => format!("Allocated {}.", amount("byte")),
        Intercepted::Allocations => format!("Allocated {}.", amount("block")),
        Intercepted::Peak => format!("At its peak the heap held {}.", amount("byte")),
        Intercepted::Leaked => format!("At the end the heap held {}.", amount("byte")),
        Intercepted::LockWait | Intercepted::LockHeld => return Some(locks(profile, event, all)),
    };
    let tells_of_gap = |caveat: &Caveat| match caveat {
        Caveat::NotIntercepted { events, .. } => events.starts_with("Allocations"),
        other => matches!(other, Caveat::InterceptsLost { .. }),
    };
    let how = match metric.is_exact {
        true if profile.run.caveats.iter().any(tells_of_gap) => "Some allocations may be missing.",
        true => "Every allocation was recorded.",
        false => {
            "These are estimates (~) from a sample, within their errors 19 times in 20; --heap=exact records all."
        }
    };
    Some(format!("{what} {how}"))
}

fn locks(profile: &Profile, event: Intercepted, all: Amount) -> String {
    let whose = if event == Intercepted::LockWait { "waiters" } else { "holders, as they let go" };
    match all.weight {
        0 if profile.run.is_part() => "No wait for a lock is left.".into(),
        0 => "No thread was seen to wait for a lock.".into(),
        time => format!(
            "Threads waited {} for locks, which --by label:{} names. The stacks are those of the {whose}.",
            duration(time),
            Intercepted::LOCK
        ),
    }
}

pub fn resident(profile: &Profile, metric: &Metric) -> Option<String> {
    let resident = profile.run.heap.as_ref()?.resident.filter(|_| metric.is_of_heap())?;
    let (all, outside) = (resident.bytes, resident.outside_bytes());
    Some(match outside {
        0 => format!(
            "Resident memory reached {}, less than the {} in live blocks then, so some of those were untouched and what lies outside them is not known.",
            counted(all, "byte"),
            count(resident.heap_bytes)
        ),
        _ => format!(
            "Resident memory reached {}, of which {} ({}) lay outside the blocks that were seen: in code, stacks, mappings and the allocator's own.",
            counted(all, "byte"),
            count(outside),
            percent(outside, all)
        ),
    })
}
