//! The registers and sizes of each architecture.

use gimli::{AArch64, Register, X86, X86_64};

/// What unwinding needs to know about an architecture.
#[derive(Debug, PartialEq, Eq)]
pub struct Abi {
    pub(super) sp: Register,
    pub(super) fp: Register,
    /// Where a call leaves the return address, unless it pushes it.
    pub(super) link: Option<Register>,
    /// The column that holds the program counter, where expressions can read it.
    pub(super) pc: Option<Register>,
    /// Where Go keeps the running goroutine.
    pub(super) goroutine: Option<Register>,
    pub(super) word: u64,
    /// Clears the bits with which return addresses are signed.
    pub(super) address_mask: u64,
}

impl Abi {
    pub const X86_64: Self = Self {
        sp: X86_64::RSP,
        fp: X86_64::RBP,
        link: None,
        pc: Some(X86_64::RA),
        goroutine: Some(X86_64::R14),
        word: 8,
        address_mask: u64::MAX,
    };
    pub const X86: Self = Self {
        sp: X86::ESP,
        fp: X86::EBP,
        link: None,
        pc: Some(X86::RA),
        goroutine: None,
        word: 4,
        address_mask: 0xffff_ffff,
    };
    pub const AARCH64: Self = Self {
        sp: AArch64::SP,
        fp: AArch64::X29,
        link: Some(AArch64::X30),
        pc: None,
        goroutine: Some(AArch64::X28),
        word: 8,
        address_mask: (1 << 48) - 1,
    };
}
