//! What the views say is true and agrees from view to view, and their remedies work.

mod addresses;
mod cycles;
#[path = "../export/fixture.rs"]
#[allow(dead_code, reason = "the tests of `export` use the rest")]
mod fixture;
mod inlining;
mod perf_flags;
mod remedies;
mod slices;
#[path = "../support/mod.rs"]
mod support;
mod trees;
mod wholes;
