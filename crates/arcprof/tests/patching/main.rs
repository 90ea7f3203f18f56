//! `record --calls`, which counts calls by patching the program.
#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod exact;
mod harmless;
mod heap;
mod locks;
mod probed;
mod running;
mod time;

use cases::{arcs_into, caveats};

/// The two samplers, of which the second traces the program itself.
const SAMPLERS: [&str; 2] = ["", "--no-perf"];
