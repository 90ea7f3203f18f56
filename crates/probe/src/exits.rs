//! The instructions at which an x86-64 function returns.
//!
//! The kernel's own return probes replace the return address, which breaks whatever walks, copies
//! or moves the stack. No test can tell that a program does not, so probes go on these instead.

use arcprof_symbols::table::Symbol;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic};

use crate::arch::{Arch, x86};
use crate::code;
use crate::module::Module;

/// The address of each `ret` of the function at `entry`, or `None` if it may leave by another way,
/// such as a tail call.
pub fn returns(module: &Module, entry: u64) -> Option<Vec<u64>> {
    (module.arch == Arch::X86_64).then_some(())?;
    let mut parts = vec![module.symbol_at(entry).filter(|it| it.start.0 == entry)?];
    let (mut instructions, mut decoded): (Vec<Instruction>, _) = (Vec::new(), 0);
    while let Some(&part) = parts.get(decoded) {
        decoded += 1;
        let first = instructions.len();
        instructions.extend(code::x86(module, part));
        let last = instructions[first..].iter().rfind(|it| it.mnemonic() != Mnemonic::Nop)?;
        if matches!(last.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            return None;
        }
        for target in instructions[first..].iter().filter_map(jump_target) {
            if !parts.iter().any(|part| holds(part, target)) {
                let is_cold = |it: &&Symbol| it.name.contains(".cold") && holds(it, target);
                parts.push(module.symbol_at(target).filter(is_cold)?);
            }
        }
    }
    instructions.sort_unstable_by_key(Instruction::ip);
    // Data among the code would put a probe in the middle of an instruction.
    let is_instruction = |at| instructions.binary_search_by_key(&at, Instruction::ip).is_ok();
    let is_understood = |it: &Instruction| match it.flow_control() {
        FlowControl::Return => it.code() == Code::Retnq,
        // While the frame is in place, it is the jump of a `switch`.
        FlowControl::IndirectBranch => {
            module.cfi().frame_address(it.ip()).is_some_and(|it| it != (x86::SP, 8, false))
        }
        _ => !it.is_invalid() && jump_target(it).is_none_or(is_instruction),
    };
    let returns = instructions.iter().filter(|it| it.flow_control() == FlowControl::Return);
    instructions.iter().all(is_understood).then(|| returns.map(Instruction::ip).collect())
}

fn holds(symbol: &Symbol, address: u64) -> bool {
    address.wrapping_sub(symbol.start.0) < symbol.size
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    let flow = instruction.flow_control();
    matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch)
        .then(|| instruction.near_branch_target())
}
