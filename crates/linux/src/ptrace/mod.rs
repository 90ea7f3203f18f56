//! The requests of ptrace, and its stops.

mod alarm;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod attach;
mod event;
mod exec;
mod tracee;

pub use alarm::{ALARM, catch_alarm};
pub use arch::FloatRegisters;
pub use attach::{Follow, seize_process};
pub use event::{Event, Exit, next_to_report, reap, wait};
pub use tracee::{FAULTS, Pace, Position, Tracee, signal_bit, will_restart};
