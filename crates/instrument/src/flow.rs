//! What planning needs to know of instructions, on any processor.

use std::collections::BTreeSet;

use crate::pieces::Piece;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowKind {
    Next,
    Call,
    Jump,
    ConditionalJump,
    IndirectJump,
    Return,
    Trap,
}

/// Where control goes from an instruction.
#[derive(Clone, Copy)]
pub struct Flow {
    pub address: u64,
    pub next: u64,
    pub kind: FlowKind,
    /// Of a direct call or jump.
    pub target: Option<u64>,
}

impl Flow {
    /// Whether the next instruction may run after this one.
    pub fn continues(&self) -> bool {
        matches!(self.kind, FlowKind::Next | FlowKind::Call | FlowKind::ConditionalJump)
    }
}

/// A direct call or jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub to: u64,
    pub from: u64,
    pub length: u8,
}

/// `branches` are in order.
pub fn branches_to(branches: &[Branch], address: u64) -> &[Branch] {
    let later = &branches[branches.partition_point(|it| it.to < address)..];
    &later[..later.iter().take_while(|branch| branch.to == address).count()]
}

/// Whether a system call may be one that we watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    None,
    /// Its number is not known, but its function loads one that we watch.
    Possible,
    /// It has this number.
    Known(u64),
    /// It makes whatever call its function's caller asks for.
    Wrapper,
}

/// The numbers that a piece loads. They are kept for the next system call, which may be in it too.
#[derive(Default)]
pub struct Constants {
    piece: Option<u64>,
    numbers: BTreeSet<u64>,
}

impl Constants {
    /// `loaded` is read only if the piece is not the last one.
    pub fn of(&mut self, piece: &Piece, loaded: impl Iterator<Item = u64>) -> &BTreeSet<u64> {
        /// It stands for all that are higher, so that the set stays small.
        const NO_SYSCALL: u64 = 1024;
        if self.piece.replace(piece.addresses.start) != Some(piece.addresses.start) {
            self.numbers = loaded.map(|number| number.min(NO_SYSCALL)).collect();
        }
        &self.numbers
    }
}
