//! The names to which the writer and the reader give a meaning.

/// Sample types with a meaning of their own.
pub const SAMPLES: &str = "samples";
pub const CPU: &str = "cpu";
pub const CALLS: &str = "calls";

/// Labels that tell threads apart.
pub const PID: &str = "pid";
pub const TID: &str = "tid";
pub const THREAD: &str = "thread";
pub const PROCESS: &str = "process";
pub const RESERVED_LABELS: [&str; 4] = [PID, TID, THREAD, PROCESS];
/// Follows a name of the profile's own that is one of those above, as a probe's `pid` is.
pub const OWN_SUFFIX: &str = "_value";

/// pprof has no field for what limits trust in a profile, so that travels in comments of the
/// form `#arcprof:KEY=VALUE`. pprof keeps a comment that starts with `#` but does not show it.
pub mod note {
    pub const PREFIX: &str = "#arcprof:";
    pub const COMMAND: &str = "command";
    pub const HOST: &str = "host";
    pub const WARNING: &str = "warning";
    pub const LOST_SAMPLES: &str = "lost-samples";
    pub const LOST_CALLS: &str = "lost-calls";
    /// What `diff` judges by. Each value is one item of the `Run`'s field, as JSON.
    pub const ENDING: &str = "ending";
    pub const FAILED_CHILD: &str = "failed-child";
    pub const SCOPE: &str = "scope";
    pub const UNMEASURED: &str = "unmeasured";
    /// The value is a sample type.
    pub const NO_STACKS: &str = "no-stacks";
    pub const EXACT: &str = "exact";
    pub const PEAK: &str = "peak";
    /// The value is a module's path.
    pub const STRIPPED: &str = "stripped";
    pub const NO_SYMBOLS: &str = "no-symbols";
    /// The value is a function's name.
    pub const COUNTING: &str = "counting";
    pub const UNNAMED: &str = "unnamed";
}
