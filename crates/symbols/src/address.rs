//! Kinds of address that must not be mixed up. The link-time kind is the model's `ModuleAddress`.

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuntimeAddress(pub u64);

/// A position in a module's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileOffset(pub u64);

/// Where a frame is in its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodePointer {
    /// The instruction that was interrupted.
    Instruction(RuntimeAddress),
    /// The instruction after a call, which may belong to another line or function.
    Return(RuntimeAddress),
}

impl CodePointer {
    /// An address inside the instruction that the frame is executing.
    pub fn inside(self) -> RuntimeAddress {
        match self {
            Self::Instruction(address) => address,
            Self::Return(address) => RuntimeAddress(address.0.wrapping_sub(1)),
        }
    }
}
