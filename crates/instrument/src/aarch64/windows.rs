//! Chooses the instructions that give way to branches. Each *window* is one instruction here.

use std::collections::BTreeSet;
use std::ops::Range;

use arcprof_isa::aarch64::instruction::{Instruction, LINK_REGISTER, SIZE};
use arcprof_symbols::Binary;

use super::code::{flow_at, instruction_at};
use super::survey::Survey;
use crate::flow::{Branch, Constants, Flow, FlowKind, Interest};
use crate::pieces::{Piece, piece_at};
use crate::ranges::{joined, overlap};

pub struct Windows<'a> {
    pub binary: &'a Binary,
    pub pieces: &'a [Piece],
    survey: &'a Survey,
    /// In order.
    immovable: Vec<Range<u64>>,
    pub displaced: BTreeSet<u64>,
    pub constants: Constants,
}

impl<'a> Windows<'a> {
    /// A patch is written whole and has no middle, so it is all one whether threads are running.
    pub fn new(
        binary: &'a Binary,
        pieces: &'a [Piece],
        survey: &'a Survey,
        immovable: Vec<Range<u64>>,
        _is_running: bool,
    ) -> Self {
        let (immovable, (displaced, constants)) = (joined(immovable), Default::default());
        Self { binary, pieces, survey, immovable, displaced, constants }
    }

    pub fn is_displaced(&self, address: u64) -> bool {
        self.displaced.contains(&address)
    }

    /// Whether a jump can enter the trampoline after its count.
    pub fn has_body(&self, hook: u64) -> bool {
        self.is_displaced(hook)
    }

    /// Sees to it that the instruction at `address` runs only in a trampoline.
    pub fn displace(&mut self, address: u64) -> bool {
        self.is_displaced(address) || (self.is_movable(address) && self.take(address))
    }

    pub fn displace_entry_plainly(&mut self, address: u64) -> bool {
        self.displace(address)
    }

    pub fn displace_entry(&mut self, address: u64) -> bool {
        self.displace(address)
    }

    pub fn displace_for_probe(&mut self, address: u64) -> bool {
        self.displace(address)
    }

    /// Sees to it that the branch can be given another target.
    pub fn redirect(&mut self, branch: Branch) -> bool {
        self.displace(branch.from)
    }

    /// Every trampoline leads back to the module's own code, whatever is added later.
    pub fn only_add(&mut self) {}

    /// A landing pad stays, so its probe goes after it, unless more than the pad leads there.
    pub fn place_of_probe(&self, address: u64) -> Result<u64, &'static str> {
        if self.survey.streams {
            return Err("its module uses SME's streaming mode, which a patch could end");
        }
        let is_pad =
            instruction_at(self.binary, address).is_some_and(|it| it.2 == Instruction::LandingPad);
        Ok(if is_pad && !self.survey.is_target(address + SIZE) { address + SIZE } else { address })
    }

    pub fn flow_before(&mut self, address: u64) -> Option<Flow> {
        flow_at(self.binary, address.checked_sub(SIZE)?)
    }

    /// Sees to it that a trampoline runs before the system call. That stays where it is, unless
    /// more than the instruction before it leads there.
    pub fn displace_for_syscall(&mut self, address: u64, _: Interest) -> bool {
        let leads_there = |it: &Flow| matches!(it.kind, FlowKind::Next | FlowKind::ConditionalJump);
        let before = self.flow_before(address).filter(leads_there);
        let before =
            before.filter(|it| !self.survey.is_target(address) && self.is_movable(it.address));
        before.is_some_and(|before| self.displace(before.address)) || self.take(address)
    }

    fn take(&mut self, address: u64) -> bool {
        let may_change = !overlap(&self.immovable, &(address..address + SIZE))
            && !self.survey.must_stay(address);
        self.displaced.extend(may_change.then_some(address));
        may_change
    }

    /// A system call stays, since a thread that is cancelled in it must be unwound from there. So
    /// does a landing pad, and whatever is meant to raise a signal.
    fn is_movable(&self, address: u64) -> bool {
        let Some((_, word, instruction)) = instruction_at(self.binary, address) else {
            return false;
        };
        let Some(piece) = piece_at(self.pieces, address) else { return false };
        match instruction {
            Instruction::Syscall | Instruction::Trap | Instruction::LandingPad => false,
            Instruction::SignReturn => piece.addresses.start != address,
            // Its patch is a call too, which sets x30.
            Instruction::IndirectCall { register, is_authenticated } => {
                register != LINK_REGISTER && !(is_authenticated && word & 31 == 30)
            }
            _ => true,
        }
    }
}
