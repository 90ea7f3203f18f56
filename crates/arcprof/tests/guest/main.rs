//! What needs a kernel of its own, or an aarch64 processor, in throwaway virtual machines.

#[path = "../step_support/mod.rs"]
mod step_support;
#[path = "../support/mod.rs"]
mod support;

mod arm64;
mod doctor;
mod kernel;
mod kernel_probes;
mod machines;
mod patching;
mod step;
mod windows;
