//! Walks a stack with DWARF call-frame information.
//!
//! Nothing is guessed: where a caller cannot be established, the stack ends and is marked as cut.

mod abi;
mod bare;
mod code;
mod frame;
mod go_switch;
mod go_table;
mod landing_pads;
mod read_on;
mod registers;
mod role;
mod rule;
mod shortcut;
mod stack;
mod step;
mod straight;
mod table;
mod walk;

pub use abi::Abi;
pub use code::{Code, CodeMap, Detour};
pub use frame::Saved;
pub use gimli::Register;
pub use registers::Registers;
pub use shortcut::{FrameBase, Shortcut};
pub use stack::{StackCopy, StackMemory};
pub use straight::Exit;
pub use table::UnwindTable;
pub use walk::Ending;

use crate::CodePointer;
use walk::Walk;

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
    frames.push(CodePointer::Instruction(registers.pc));
    Walk { sampled: registers.clone(), second_record: None, stack, map, frames }
        .run(registers, note)
}

/// As `unwind`, from a frame that is in a call: the registers hold its return address.
pub fn unwind_from_call(
    registers: Registers,
    stack: &impl StackMemory,
    map: &impl CodeMap,
    frames: &mut Vec<CodePointer>,
) -> Ending {
    frames.push(CodePointer::Return(registers.pc));
    Walk { sampled: registers.clone(), second_record: None, stack, map, frames }
        .run(registers, &mut |_| {})
}
