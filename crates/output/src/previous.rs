//! Which profiles deserve to push another aside.

use std::path::Path;
use std::process::ExitStatus;

use arcprof_profile::formats::native;
use arcprof_profile::{Function, FunctionKind, ModuleKind, Profile, Unit};

/// Loaders and shells that cannot start a program end within this much work.
const START_UP_SAMPLES: u64 = 50;
const START_UP_INSTRUCTIONS: u64 = 10_000_000;
/// A larger file holds more than a loader's work.
const LARGEST_BLANK: u64 = 1 << 16;

/// Whether the command ended at once with a status that loaders, shells and `env` give when they
/// cannot run a program. `samples` are instructions if the profile's counts are exact.
pub fn failed_to_start(status: ExitStatus, profile: &Profile, samples: u64) -> bool {
    matches!(status.code(), Some(126 | 127)) && is_start_up(profile, samples)
}

pub fn is_start_up(profile: &Profile, samples: u64) -> bool {
    let is_exact =
        profile.metrics.rows().iter().all(|it| it.unit == Unit::Instructions && it.frequency == 0);
    samples < if is_exact { START_UP_INSTRUCTIONS } else { START_UP_SAMPLES }
}

/// Whether the profile at `path` should become `old`. One that holds nothing of its program does
/// not take the place of another.
pub(super) fn is_worth_keeping(path: &Path, old: &Path) -> bool {
    let read = || native::read(&std::fs::read(path).ok()?).ok();
    match path.metadata().map_or(0, |file| file.len()) {
        0 => false,
        1..LARGEST_BLANK if old.exists() => !read().is_some_and(|profile| is_blank(&profile)),
        _ => true,
    }
}

fn is_blank(profile: &Profile) -> bool {
    let precedes_program = |function: &Function| match profile.module_of(function) {
        Some(module) => module.kind == ModuleKind::Kernel || module.name().starts_with("ld-"),
        None => function.kind != FunctionKind::Code,
    };
    let samples = profile.samples.rows().iter().map(|sample| sample.amount.samples);
    profile.functions.rows().iter().all(precedes_program)
        && is_start_up(profile, samples.fold(0, u64::saturating_add))
}
