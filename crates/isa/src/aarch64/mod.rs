//! 64-bit Arm.

pub mod instruction;
#[cfg(target_arch = "aarch64")]
pub mod ptrace;
pub mod registers;

pub use registers::AARCH64 as LAYOUT;

pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
