//! 64-bit Arm.

pub mod registers;

pub use registers::AARCH64 as LAYOUT;
