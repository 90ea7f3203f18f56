//! The rules by which a frame's caller is found.

use gimli::{CfaRule, Encoding, Register, RegisterRule};

use super::abi::Abi;

#[derive(Clone, Copy)]
pub enum Section {
    EhFrame,
    DebugFrame,
}

/// What a piece of code is to the unwinder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// A signal handler returns here, as in musl and Go.
    SignalReturn,
    /// A fiber's function returns here. Nothing has called it.
    FiberStart,
    Go,
    /// Go's runtime starts a stack here, or leaves a goroutine for good.
    GoRoot,
    /// It runs on the thread's own stack for a goroutine.
    GoSwitch,
    /// Other Go assembly that sets the stack pointer itself, so that its rules hold only in places.
    GoMovesStack,
}

/// One row of call-frame information.
pub struct Rule {
    pub cfa: CfaRule<usize>,
    pub registers: Vec<(Register, RegisterRule<usize>)>,
    pub return_address: Register,
    pub is_signal_frame: bool,
    /// Its code is known to have no other `Role`.
    pub is_plain: bool,
    /// Its function has pointed the frame pointer at its record, though the rule may not use that.
    pub has_set_frame_pointer: bool,
    /// Where its expressions are, and how they are encoded.
    pub section: Section,
    pub encoding: Encoding,
}

impl Rule {
    pub fn register(&self, wanted: Register) -> Option<&RegisterRule<usize>> {
        self.registers.iter().find(|(register, _)| *register == wanted).map(|(_, rule)| rule)
    }

    /// If the frame pointer addresses the caller's frame pointer and the return address: how far that
    /// record lies from the frame's address.
    pub fn record_offset(&self, abi: &Abi) -> Option<i64> {
        let &RegisterRule::Offset(record) = self.register(abi.fp)? else { return None };
        let by_record =
            CfaRule::RegisterAndOffset { register: abi.fp, offset: record.checked_neg()? };
        let next = RegisterRule::Offset(record.checked_add(abi.word as i64)?);
        let is_addressed = self.has_set_frame_pointer || self.cfa == by_record;
        (is_addressed && self.register(self.return_address) == Some(&next)).then_some(record)
    }

    pub fn uses_frame_record(&self, abi: &Abi) -> bool {
        self.record_offset(abi).is_some()
    }

    pub fn uses_stack_pointer(&self, abi: &Abi) -> bool {
        matches!(self.cfa, CfaRule::RegisterAndOffset { register, .. } if register == abi.sp)
    }

    pub fn is_outermost(&self) -> bool {
        self.register(self.return_address) == Some(&RegisterRule::Undefined)
    }
}
