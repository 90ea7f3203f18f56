//! OpenTelemetry's profiles, as the request that a collector takes.

mod dictionary;
mod wire;
mod write;

pub use write::{encode, recognises};
