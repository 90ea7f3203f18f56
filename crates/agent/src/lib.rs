//! Runs inside a patched process, and records its allocations and its waits for locks.
//!
//! Trampolines call it when their own few instructions do not settle a matter. It may run before
//! libc is ready or in a signal handler, so it has no variables, takes no lock and calls nothing.
//! It knows no unwinding either: it follows the rules that the recorder's unwinder has given it.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![no_std]
// The build that arcprof links serves the types, the lints and the tests.
#![cfg_attr(not(in_process), allow(dead_code))]

pub mod hook;
pub mod memory;
pub mod record;
pub mod rule;

#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
pub mod cpu;
#[cfg(target_arch = "x86_64")]
mod inside;

/// It begins with a [`memory::CodeHeader`], which the entry point follows. It is empty where the
/// agent has no port.
#[cfg(not(in_process))]
pub const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.bin"));

#[cfg(in_process)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // No code may panic: its message's address would fail the link.
    loop {}
}
