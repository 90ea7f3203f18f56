//! Passes generated x86-64 code that runs straight to its `ret`, by reading on to there. CPython's
//! trampolines are such code, and before 3.13 keep no frame pointer.

use super::{registers::Registers, stack::StackMemory};
use crate::RuntimeAddress;

/// Where the code will find its return address and its caller's frame pointer, from the stack
/// pointer that it has now.
pub struct Exit {
    return_address: i64,
    frame_pointer: Option<i64>,
}

impl Exit {
    /// `None` if any instruction on the way is not one of the few that are known.
    pub fn of(mut code: &[u8]) -> Option<Self> {
        let (mut sp, mut frame_pointer, mut has_pushed) = (0, None, false);
        loop {
            code = match code {
                // endbr64; mov %rsp, %rbp after its push; call *%reg
                [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..]
                | [0x48, 0x89, 0xe5, rest @ ..]
                | [0xff, 0xd0..=0xd7, rest @ ..] => rest,
                // add or sub $size, %rsp
                [0x48, 0x83, operation @ (0xc4 | 0xec), size, rest @ ..] => {
                    sp += i64::from(*size as i8) * if *operation == 0xc4 { 1 } else { -1 };
                    rest
                }
                // push %rbp
                [0x55, rest @ ..] => {
                    (sp, has_pushed) = (sp - 8, true);
                    rest
                }
                // pop %rbp
                [0x5d, rest @ ..] => {
                    frame_pointer = Some(sp).filter(|_| !has_pushed);
                    sp += 8;
                    rest
                }
                [0xc3, ..] => return Some(Self { return_address: sp, frame_pointer }),
                _ => return None,
            };
        }
    }

    pub(super) fn caller(
        &self,
        registers: &Registers,
        stack: &impl StackMemory,
    ) -> Option<Registers> {
        let (abi, sp) = (registers.abi, registers.sp()?);
        let slot = sp.checked_add_signed(self.return_address)?;
        let mut caller = registers.clone();
        caller.pc = RuntimeAddress(stack.word(abi, slot)?);
        caller.set(abi.sp, slot.checked_add(abi.word));
        if let Some(offset) = self.frame_pointer {
            caller.set(abi.fp, stack.word(abi, sp.checked_add_signed(offset)?));
        }
        Some(caller)
    }
}
