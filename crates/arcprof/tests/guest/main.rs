//! What needs a kernel of its own, or an aarch64 processor, in throwaway virtual machines.

#[path = "../support/mod.rs"]
mod support;

mod kernel;
mod kernel_probes;
mod machines;
mod patching;
