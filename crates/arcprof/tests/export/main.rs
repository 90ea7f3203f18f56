//! `export`, `view`, `diff` and `merge`.

mod consumers;
mod diff;
mod fixture;
mod inputs;
mod merge;
mod model;
mod page;
mod perf_flags;
mod script;
mod server;
#[path = "../support/mod.rs"]
mod support;
