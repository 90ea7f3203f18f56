//! Probes in the running kernel. Nothing is traced or stopped: the kernel records each hit.

mod decoder;
mod definitions;
mod events;
mod kprobes;
mod plan;
mod probes;
mod processes;
mod recorded;
mod recording;
mod session;

pub use kprobes::Kprobes;
pub use recording::KernelRecording;
pub use session::run_in_kernel;
