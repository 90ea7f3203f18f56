//! x86-64, and the 32-bit programs that it runs.

#[cfg(target_arch = "x86_64")]
pub mod displaced;
pub mod instruction;
#[cfg(target_arch = "x86_64")]
pub mod ptrace;
pub mod registers;
#[cfg(target_arch = "x86_64")]
pub mod syscall;

pub use registers::X86_64 as LAYOUT;

pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
