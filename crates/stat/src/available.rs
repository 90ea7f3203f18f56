//! The events that have names, and which of them this user can have on this machine.

use arcprof_linux::tracefs::Tracepoints;
use arcprof_record::perf::EventKind;
use serde::Serialize;

use crate::Event;
use crate::accounting::Usage;
use crate::counter::{Counter, Manner, Place};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Hardware,
    Cache,
    Software,
    /// A time that `stat` takes without an event.
    Tool,
    Tracepoint,
}

#[derive(Serialize)]
pub struct Available {
    pub name: String,
    pub aliases: &'static [&'static str],
    pub class: Class,
    /// Whether `record` takes it, and whether `stat` does.
    pub can_sample: bool,
    pub can_count: bool,
}

/// Tracepoints are not tried, since closing each takes the kernel tens of milliseconds.
pub fn available() -> Vec<Available> {
    let try_event = |(kind, aliases): (EventKind, _)| {
        let opens = Counter::open(&kind, &[Place::thread(0)], Manner::default()).is_ok();
        let class = match (kind.needs_counter(), kind.is_of_cache()) {
            (_, true) => Class::Cache,
            (true, _) => Class::Hardware,
            _ => Class::Software,
        };
        // The ptrace sampler stands in for this one.
        let can_sample = opens || kind == EventKind::cpu_clock();
        let can_count = opens || Usage::at_start().count(&kind).is_some();
        Available { name: kind.name().into(), aliases, class, can_sample, can_count }
    };
    let untried = |name, class| Available {
        name,
        aliases: &[],
        class,
        can_sample: class != Class::Tool,
        can_count: true,
    };
    let tracepoints = Tracepoints::open().map(|all| all.names()).unwrap_or_default();
    let mut events = Vec::from_iter(EventKind::named().map(try_event));
    events.extend(Event::TIMES.map(|time| untried(time.name().into(), Class::Tool)));
    events.extend(tracepoints.into_iter().map(|name| untried(name, Class::Tracepoint)));
    events
}
