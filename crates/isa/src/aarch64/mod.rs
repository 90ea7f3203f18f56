//! 64-bit Arm.

#[cfg(target_arch = "aarch64")]
pub mod displaced;
pub mod encode;
#[cfg(target_arch = "aarch64")]
pub mod exclusive;
pub mod instruction;
pub mod operands;
#[cfg(target_arch = "aarch64")]
pub mod ptrace;
pub mod registers;
pub mod relocate;
#[cfg(target_arch = "aarch64")]
pub mod syscall;

pub use registers::AARCH64 as LAYOUT;

pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
