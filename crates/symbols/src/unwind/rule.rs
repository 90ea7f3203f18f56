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
}

/// One row of call-frame information.
pub struct Rule {
    pub cfa: CfaRule<usize>,
    pub registers: Vec<(Register, RegisterRule<usize>)>,
    pub return_address: Register,
    pub is_signal_frame: bool,
    /// Its code is known to have no other `Role`.
    pub is_plain: bool,
    /// Where its expressions are, and how they are encoded.
    pub section: Section,
    pub encoding: Encoding,
}

impl Rule {
    pub fn register(&self, wanted: Register) -> Option<&RegisterRule<usize>> {
        self.registers.iter().find(|(register, _)| *register == wanted).map(|(_, rule)| rule)
    }

    /// Whether the frame pointer addresses the caller's frame pointer and the return address.
    pub fn uses_frame_record(&self, abi: &Abi) -> bool {
        let CfaRule::RegisterAndOffset { register, offset } = self.cfa else { return false };
        register == abi.fp
            && self.register(abi.fp) == Some(&RegisterRule::Offset(-offset))
            && self.register(self.return_address)
                == Some(&RegisterRule::Offset(abi.word as i64 - offset))
    }

    pub fn uses_stack_pointer(&self, abi: &Abi) -> bool {
        matches!(self.cfa, CfaRule::RegisterAndOffset { register, .. } if register == abi.sp)
    }

    pub fn is_outermost(&self) -> bool {
        self.register(self.return_address) == Some(&RegisterRule::Undefined)
    }
}
