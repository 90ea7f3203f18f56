//! The step from a return address, in a form so plain that code inside the process can take it.

use gimli::{CfaRule, Operation, Register, RegisterRule};

use super::rule::{Role, Rule};
use super::{Abi, Code, CodeMap, UnwindTable, bare};
use crate::{CodePointer, RuntimeAddress};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameBase {
    StackPointer,
    FramePointer,
    /// The frame's address is stored at the offset from the frame pointer, which points to its own
    /// old value.
    Realigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// Nothing has called a fiber's first frame: its return address was planted.
    Outermost {
        is_called: bool,
    },
    Cut,
    /// The places are from the frame's address, which is the caller's stack pointer.
    Caller {
        base: FrameBase,
        offset: i64,
        return_address_at: i64,
        frame_pointer_at: Option<i64>,
    },
}

impl Shortcut {
    /// What the unwinder does at this return address, unless that takes more or depends on the stack.
    pub fn at(return_address: RuntimeAddress, abi: &Abi, map: &impl CodeMap) -> Option<Self> {
        let (table, address) = match map.code_at(CodePointer::Return(return_address).inside())? {
            Code::Module(table, address) => (table, address),
            Code::Generated | Code::Straight(_) | Code::Opaque => return None,
        };
        let (rule, word) = (table.rule(address), abi.word as i64);
        Some(match (Role::of(table, address, false, rule.as_deref()), rule) {
            (Role::FiberStart, _) => Self::Outermost { is_called: false },
            (Role::Plain, Some(rule)) if rule.is_outermost() => Self::Outermost { is_called: true },
            (Role::Plain, Some(rule)) if !rule.is_signal_frame => Self::of(&rule, table, abi)?,
            (Role::Plain, None) if table.is_entry_code(address) => {
                Self::Outermost { is_called: true }
            }
            (Role::Plain, None) if bare::has_record((table, address), abi) => Self::Caller {
                base: FrameBase::FramePointer,
                offset: 2 * word,
                return_address_at: -word,
                frame_pointer_at: Some(-2 * word),
            },
            (Role::Plain, None) => Self::Cut,
            _ => return None,
        })
    }

    fn of(rule: &Rule, table: &UnwindTable, abi: &Abi) -> Option<Self> {
        let operations = |expression| {
            let code = table.expression(rule.section, expression)?;
            code.operations(rule.encoding).collect::<Result<Vec<_>, _>>().ok()
        };
        let base_of = |register: Register| match register {
            _ if register == abi.sp => Some(FrameBase::StackPointer),
            _ => (register == abi.fp).then_some(FrameBase::FramePointer),
        };
        let (base, offset) = match &rule.cfa {
            &CfaRule::RegisterAndOffset { register, offset } => (base_of(register)?, offset),
            CfaRule::Expression(code) => match operations(code)?[..] {
                [Operation::RegisterOffset { register, offset, .. }, Operation::Deref { .. }]
                    if register == abi.fp =>
                {
                    (FrameBase::Realigned, offset)
                }
                _ => return None,
            },
        };
        let frame_pointer_at = match (rule.register(abi.fp), base) {
            (Some(RegisterRule::Expression(code)), FrameBase::Realigned) => match operations(code)?
                [..]
            {
                [Operation::RegisterOffset { register, offset: 0, .. }] if register == abi.fp => {
                    None
                }
                _ => return None,
            },
            (_, FrameBase::Realigned) => return None,
            (None | Some(RegisterRule::SameValue), _) => None,
            (Some(&RegisterRule::Offset(at)), _) => Some(at),
            _ => return None,
        };
        let &RegisterRule::Offset(return_address_at) = rule.register(rule.return_address)? else {
            return None;
        };
        let caller = Self::Caller { base, offset, return_address_at, frame_pointer_at };
        rule.register(abi.sp).is_none().then_some(caller)
    }
}
