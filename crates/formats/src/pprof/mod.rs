//! pprof's gzipped Protocol Buffers, as output and as input.

mod names;
mod read;
pub(crate) mod wire;
mod write;

pub use names::RESERVED_LABELS;
pub(crate) use names::{CALLS, CPU, SAMPLES};
pub use read::{read, recognises};
pub use write::write;
pub(crate) use write::{line_in_own_file, message, period, thread_values, type_name};
