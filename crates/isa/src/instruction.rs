//! What stepping needs to know of an instruction, on any processor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionKind {
    Call,
    IndirectJump,
    Return,
    Syscall,
    /// A step ends after each element that it handles.
    Repeated,
    PushFlags,
    PopFlags,
    /// The store that belongs to it fails after a step.
    LoadExclusive,
    Other,
}
