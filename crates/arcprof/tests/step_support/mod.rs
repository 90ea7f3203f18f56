//! Reads the profiles of `arcprof step`, instruction by instruction.

use std::collections::BTreeMap;

use arcprof_profile::formats::native;
use arcprof_profile::{LocationId, Profile};

use crate::support::{Report, Sandbox};

/// A module's name and an address in it.
type Place = (String, u64);

#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub instructions: BTreeMap<Place, u64>,
    pub calls: BTreeMap<(Option<Place>, Place), u64>,
}

pub fn profile(sandbox: &Sandbox, file: &str) -> Profile {
    native::read(&std::fs::read(sandbox.path(file)).unwrap()).unwrap()
}

impl Counts {
    pub fn of(profile: &Profile) -> Self {
        let mut counts = Self::default();
        let place = |location: LocationId| {
            let module = profile.module_of(profile.function_at(location)).unwrap();
            (module.name().into_owned(), profile.locations[location].address.0)
        };
        for sample in profile.samples.rows() {
            let location = profile.stacks[sample.stack].location;
            *counts.instructions.entry(place(location)).or_default() += sample.amount.samples;
        }
        for arc in &profile.arcs {
            *counts.calls.entry((arc.site.map(place), place(arc.callee))).or_default() += arc.calls;
        }
        counts
    }
}

#[track_caller]
pub fn assert_same(stepped: &Counts, fast: &Counts) {
    assert!(!fast.instructions.is_empty());
    let places = stepped.instructions.keys().chain(fast.instructions.keys());
    for place in places {
        assert_eq!(stepped.instructions.get(place), fast.instructions.get(place), "at {place:x?}");
    }
    for call in stepped.calls.keys().chain(fast.calls.keys()) {
        assert_eq!(stepped.calls.get(call), fast.calls.get(call), "calls {call:x?}");
    }
}

#[track_caller]
pub fn own(report: &Report, function: &str) -> u64 {
    report.row(function)["self_samples"].as_u64().unwrap()
}

pub fn address(sandbox: &Sandbox, binary: &str, symbol: &str) -> u64 {
    let found = sandbox.run(&format!("nm {binary} | awk '$3 == \"{symbol}\" {{ print $1 }}'"));
    u64::from_str_radix(found.stdout.trim(), 16).unwrap()
}
