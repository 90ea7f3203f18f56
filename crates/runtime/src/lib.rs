//! The runtime, which counts calls and takes samples inside the profiled process.
//!
//! It is built twice: as an object with hidden symbols, for linking into one module, and as a
//! shared library, for preloading. Each linked or loaded copy is an *instance*. All the instances
//! in a process share one [`process::Process`], so there is one table and one timer for a thread.
//!
//! The code may run in a signal handler, inside `malloc`, before libc is ready or in a process that
//! has given up its system calls. So it has its own memory, which it reserves while modules are
//! loaded, takes no lock to count, makes system calls directly, and keeps no descriptor open.
#![cfg_attr(not(test), no_std)]
#![cfg_attr(test, allow(dead_code, reason = "a test program is not profiled or intercepted"))]
#![doc(hidden)]

mod api;
mod config;
mod counting;
mod discovery;
mod environment;
mod files;
mod gmon;
mod hook;
mod instance;
mod libc;
mod live;
mod loader;
mod memory;
mod modules;
mod pause;
mod process;
mod sampler;
#[cfg(not(artifact = "object"))]
mod shared;
mod signal;
mod sys;
#[cfg(test)]
mod tests;
mod text;
mod threads;
mod watching;

const IS_SHARED: bool = cfg!(not(artifact = "object"));

#[cfg(any(artifact = "object", artifact = "shared"))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // A test checks that nothing leads here.
    loop {}
}
