//! Call-frame information as rules rather than as values, for probes to compile.

use arcprof_profile::ModuleAddress;
use gimli::{CfaRule, Operation, Register, RegisterRule};

use super::table::UnwindTable;

/// Where a function keeps its caller's value of a register.
pub enum Saved {
    Untouched,
    /// In memory, this far from the frame's address.
    At(i64),
    Unknown,
}

impl UnwindTable {
    /// A register, what to add to it, and whether the result is where the answer is stored.
    pub fn frame_address(&self, address: u64) -> Option<(u16, i64, bool)> {
        let rule = self.rule(ModuleAddress(address))?;
        let code = match &rule.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                return Some((register.0, *offset, false));
            }
            CfaRule::Expression(code) => self.expression(rule.section, code)?,
        };
        // The one expression that compilers use, in functions that realign the stack.
        match code.operations(rule.encoding).collect::<Result<Vec<_>, _>>().ok()?[..] {
            [Operation::RegisterOffset { register, offset, .. }, Operation::Deref { .. }] => {
                Some((register.0, offset, true))
            }
            _ => None,
        }
    }

    pub fn saved(&self, address: u64, register: u16) -> Saved {
        let Some(rule) = self.rule(ModuleAddress(address)) else { return Saved::Unknown };
        match rule.register(Register(register)) {
            None | Some(RegisterRule::SameValue) => Saved::Untouched,
            Some(&RegisterRule::Offset(offset)) => Saved::At(offset),
            _ => Saved::Unknown,
        }
    }
}
