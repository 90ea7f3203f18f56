//! What to count, and for how long.

use std::ffi::OsString;
use std::time::Duration;

use arcprof_record::Target;

use crate::Event;

pub struct Options {
    pub target: Target,
    /// The target, or else a command whose end ends the counting. It may be empty.
    pub command: Vec<OsString>,
    pub events: Vec<Event>,
    /// Whether the threads and processes that the target starts count too.
    pub inherits: bool,
    pub repeats: u32,
    pub interval: Option<Duration>,
    pub duration: Option<Duration>,
}
