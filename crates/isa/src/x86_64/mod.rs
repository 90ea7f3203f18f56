//! x86-64, and the 32-bit programs that it runs.

pub mod registers;
#[cfg(target_arch = "x86_64")]
pub mod syscall;

pub use registers::X86_64 as LAYOUT;
