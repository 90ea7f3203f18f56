//! One perf event, counted in each of a target's threads or on each CPU.

use std::io;

use arcprof_linux::perf::PerfEvent;
use arcprof_record::perf::EventKind;
use perf_event_open_sys::bindings::*;

/// The arguments of perf_event_open that say where to count.
#[derive(Clone, Copy)]
pub struct Place {
    pub pid: i32,
    pub cpu: i32,
    pub flags: u32,
}

impl Place {
    pub fn thread(tid: u32) -> Self {
        Self { pid: tid as i32, cpu: -1, flags: 0 }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Otherwise it counts from `enable`.
    pub from_exec: bool,
    pub inherits: bool,
}

pub struct Counter {
    /// Each with its count, time enabled and time running when it was last read.
    parts: Vec<(PerfEvent, [u64; 3])>,
    /// The kernel's share was asked for and refused.
    pub lacks_kernel: bool,
}

/// What was counted in some stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Scaled up to the whole of `enabled_ns`.
    pub count: f64,
    pub enabled_ns: u64,
    /// For how much of that the event had a hardware counter.
    pub running_ns: u64,
}

impl Reading {
    pub fn exact(count: u64, time_ns: u64) -> Self {
        Self { count: count as f64, enabled_ns: time_ns, running_ns: time_ns }
    }

    /// Each part is scaled by itself, since threads differ in their rates. One that never had a
    /// counter is taken to be like the others.
    fn of_parts(parts: impl Iterator<Item = [u64; 3]>) -> Self {
        let (mut sum, mut seen_ns) = (Self::default(), 0);
        for [count, enabled_ns, running_ns] in parts {
            sum.enabled_ns += enabled_ns;
            sum.running_ns += running_ns;
            if running_ns > 0 {
                sum.count += count as f64 * (enabled_ns as f64 / running_ns as f64).max(1.0);
                seen_ns += enabled_ns;
            }
        }
        if seen_ns > 0 {
            sum.count *= sum.enabled_ns as f64 / seen_ns as f64;
        }
        sum
    }
}

pub fn is_forbidden(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM | libc::ENOSYS))
}

pub fn is_unsupported(error: &io::Error) -> bool {
    use libc::{EINVAL, ENODEV, ENOENT, ENXIO, EOPNOTSUPP};
    matches!(error.raw_os_error(), Some(ENOENT | EOPNOTSUPP | EINVAL | ENODEV | ENXIO))
}

impl Counter {
    /// An event that happens only in the kernel is never counted without it, which would give 0.
    pub fn open(kind: &EventKind, places: &[Place], manner: Manner) -> io::Result<Self> {
        let open = |user_only| open_parts(kind, places, manner, user_only);
        match open(kind.is_user_only()) {
            Err(error) if is_forbidden(&error) && !kind.happens_only_in_kernel() => {
                // A clock counts the time in the kernel all the same.
                let lacks_kernel = !kind.is_clock();
                open(true).map(|parts| Self { parts, lacks_kernel })
            }
            parts => Ok(Self { parts: parts?, lacks_kernel: false }),
        }
    }

    pub fn enable(&self) -> io::Result<()> {
        self.parts.iter().try_for_each(|(event, _)| event.set_enabled(true))
    }

    /// Since it was last read.
    pub fn read(&mut self) -> Reading {
        Reading::of_parts(self.parts.iter_mut().map(|(event, last)| {
            let before = std::mem::replace(last, event.counts());
            std::array::from_fn(|at| last[at].saturating_sub(before[at]))
        }))
    }
}

fn open_parts(
    kind: &EventKind,
    places: &[Place],
    manner: Manner,
    user_only: bool,
) -> io::Result<Vec<(PerfEvent, [u64; 3])>> {
    let read_format = (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    let mut attributes = perf_event_attr { read_format, ..Default::default() };
    kind.describe(&mut attributes);
    attributes.set_precise_ip(0);
    attributes.set_disabled(1);
    attributes.set_enable_on_exec(manner.from_exec.into());
    attributes.set_inherit(manner.inherits.into());
    attributes.set_exclude_kernel(user_only.into());
    attributes.set_exclude_hv(user_only.into());
    let opened = places.iter().map(|it| PerfEvent::open(attributes, it.pid, it.cpu, it.flags));
    let has_ended = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
    let living = opened.filter(|event| !event.as_ref().is_err_and(has_ended));
    living.map(|event| Ok((event?, [0; 3]))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_scaled_to_the_time_for_which_they_were_wanted() {
        let count = |parts: &[[u64; 3]]| Reading::of_parts(parts.iter().copied()).count;
        assert_eq!(count(&[[100, 40, 40], [0, 0, 0]]), 100.0);
        assert_eq!(count(&[[100, 40, 10], [5, 40, 40]]), 405.0);
        assert_eq!(count(&[[100, 40, 20], [0, 40, 0]]), 400.0);
    }
}
