//! pprof's gzipped Protocol Buffers, as output and as input.

mod names;
mod read;
mod wire;
mod write;

pub use names::RESERVED_LABELS;
pub use read::{read, recognises};
pub use write::write;
