//! Walks a stack with DWARF call-frame information.
//!
//! Nothing is guessed: where a caller cannot be established, the stack ends and is marked as cut.

mod abi;
mod bare;
mod code;
mod frame;
mod go_table;
mod landing_pads;
mod registers;
mod rule;
mod stack;
mod step;
mod table;

pub use abi::Abi;
pub use code::{Code, CodeMap, Detour};
pub use frame::Saved;
pub use gimli::Register;
pub use registers::Registers;
pub use stack::{StackCopy, StackMemory};
pub use table::UnwindTable;

use crate::{CodePointer, RuntimeAddress};
use step::Step;

/// A deeper stack is cut.
const MOST_FRAMES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    Cut,
}

/// Appends the frames to `frames`, innermost first.
pub fn unwind(
    registers: Registers,
    stack: &impl StackMemory,
    map: &impl CodeMap,
    frames: &mut Vec<CodePointer>,
) -> Ending {
    unwind_noting(registers, stack, map, frames, &mut |_| {})
}

/// The same. `note` gets the stack pointer of each frame but the first, as far as they are known.
pub fn unwind_noting(
    mut registers: Registers,
    stack: &impl StackMemory,
    map: &impl CodeMap,
    frames: &mut Vec<CodePointer>,
    note: &mut dyn FnMut(u64),
) -> Ending {
    match map.detour_at(registers.pc) {
        // The cost of counting is no function's.
        Some(Detour { is_counting: true, .. }) => {
            frames.push(CodePointer::Instruction(registers.pc));
            return Ending::Whole;
        }
        Some(detour) => registers.pc = detour.original,
        None => {}
    }
    let sampled = registers.clone();
    let mut pointer = CodePointer::Instruction(registers.pc);
    frames.push(pointer);
    while frames.len() < MOST_FRAMES {
        let interrupted = matches!(pointer, CodePointer::Instruction(_));
        let mut is_signal_frame = false;
        let step = match map.code_at(pointer.inside()) {
            Some(Code::Module(table, address)) => match table.rule(address) {
                Some(rule) => {
                    is_signal_frame = rule.is_signal_frame;
                    match rule.step(table, &registers, stack) {
                        Step::Unknown if rule.uses_frame_record(registers.abi) => {
                            return follow_frame_chain(&sampled, &registers, stack, map, frames);
                        }
                        step => step,
                    }
                }
                None if table.is_entry_code(address) => Step::Outermost,
                None if interrupted && bare::is_new_thread((table, address), &registers) => {
                    Step::Outermost
                }
                None if interrupted => {
                    bare::caller_of_interrupted((table, address), &registers, stack, map).into()
                }
                None => bare::caller_of_waiting((table, address), &registers, stack).into(),
            },
            Some(Code::Generated) => registers.caller_by_frame_pointer(stack).into(),
            Some(Code::Opaque) | None => Step::Unknown,
        };
        let mut caller = match step {
            Step::Caller(caller) => caller,
            Step::Outermost => return Ending::Whole,
            Step::Unknown => break,
        };
        // Stacks grow down, except that a signal handler may run on a stack of its own.
        let has_moved_up =
            caller.sp() > registers.sp() || (interrupted && caller.sp() == registers.sp());
        if is_signal_frame {
            // The kernel made the handler return to the trampoline's first byte; nothing called it.
            *frames.last_mut().expect("it holds this frame") =
                CodePointer::Instruction(registers.pc);
            match map.detour_at(caller.pc) {
                Some(Detour { keeps_stack: false, .. }) => break,
                Some(detour) => caller.pc = detour.original,
                None => {}
            }
            pointer = CodePointer::Instruction(caller.pc);
        } else {
            pointer = CodePointer::Return(caller.pc);
        }
        if !(has_moved_up || is_signal_frame) || map.code_at(pointer.inside()).is_none() {
            break;
        }
        frames.push(pointer);
        note(caller.sp().unwrap_or(0));
        registers = caller;
    }
    Ending::Cut
}

/// Goes on beyond the copy with the return addresses that the kernel read along the frame
/// pointers, for as long as the unwind information confirms that each function keeps one.
fn follow_frame_chain(
    sampled: &Registers,
    current: &Registers,
    stack: &impl StackMemory,
    map: &impl CodeMap,
    frames: &mut Vec<CodePointer>,
) -> Ending {
    let abi = current.abi;
    let records = std::iter::successors(sampled.get(abi.fp), |&record| stack.word(abi, record));
    let mut records = records.take(stack.frame_chain().len());
    let Some(passed) = records.position(|record| Some(record) == current.get(abi.fp)) else {
        return Ending::Cut;
    };
    for &address in &stack.frame_chain()[passed..] {
        let pointer = CodePointer::Return(RuntimeAddress(address));
        let Some(Code::Module(table, address)) = map.code_at(pointer.inside()) else { break };
        frames.push(pointer);
        match table.rule(address) {
            Some(rule) if rule.is_outermost() => return Ending::Whole,
            Some(rule) if rule.uses_frame_record(abi) => {}
            _ => break,
        }
    }
    Ending::Cut
}
