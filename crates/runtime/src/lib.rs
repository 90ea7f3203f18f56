//! The runtime, which counts calls and takes samples inside the profiled process.
//!
//! It is built twice: as an object with hidden symbols, for linking into one module, and as a
//! shared library, for preloading. Each linked or loaded copy is an *instance*. All the instances
//! in a process share one [`process::Process`], so there is one table and one timer for a thread.
//!
//! The code may run in a signal handler, inside `malloc` or before libc is ready. So it has its own
//! memory, makes system calls directly (which also leaves `errno` alone), and keeps no descriptor open.
#![no_std]
#![doc(hidden)]

mod api;
mod config;
mod counting;
mod discovery;
mod files;
mod gmon;
mod hook;
mod instance;
mod layout;
mod live;
mod loader;
mod memory;
mod modules;
mod process;
mod sampler;
mod sys;
mod text;
mod threads;
mod watching;

const IS_SHARED: bool = cfg!(artifact = "shared");

#[cfg(any(artifact = "object", artifact = "shared"))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { sys::abort() }
}
