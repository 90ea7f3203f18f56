//! The instructions at which a function returns.
//!
//! The kernel's own return probes replace the return address, which breaks whatever walks, copies
//! or moves the stack. No test can tell that a program does not, so probes go on these instead.

use arcprof_symbols::table::Symbol;

use crate::code::{self, Flow};
use crate::module::Module;

/// The address of each `ret` of the function at `entry`, or `None` if it may leave by another way,
/// such as a tail call.
pub fn returns(module: &Module, entry: u64) -> Option<Vec<u64>> {
    let mut parts = vec![module.symbol_at(entry).filter(|it| it.start.0 == entry)?];
    let (mut instructions, mut decoded) = (Vec::new(), 0);
    while let Some(&part) = parts.get(decoded) {
        decoded += 1;
        let flows = code::flows(module, part);
        let (_, last) = flows.iter().rfind(|(_, flow)| *flow != Flow::Filler)?;
        if matches!(last, Flow::Next | Flow::ConditionalJump(_)) {
            return None;
        }
        for target in flows.iter().filter_map(|(_, flow)| flow.target()) {
            if !parts.iter().any(|part| holds(part, target)) {
                let is_cold = |it: &&Symbol| it.name.contains(".cold") && holds(it, target);
                parts.push(module.symbol_at(target).filter(is_cold)?);
            }
        }
        instructions.extend(flows);
    }
    instructions.sort_unstable_by_key(|&(address, _)| address);
    // Data among the code would put a probe in the middle of an instruction.
    let is_instruction = |at| instructions.binary_search_by_key(&at, |it| it.0).is_ok();
    let no_frame = (module.arch.stack_pointer(), module.arch.frame_offset_at_entry() as i64, false);
    let is_understood = |&(address, flow): &(u64, Flow)| match flow {
        Flow::Unknown => false,
        // While the frame is in place, it is the jump of a `switch`.
        Flow::IndirectJump => module.cfi().frame_address(address).is_some_and(|it| it != no_frame),
        _ => flow.target().is_none_or(is_instruction),
    };
    let returns = instructions.iter().filter(|(_, flow)| *flow == Flow::Return);
    instructions.iter().all(is_understood).then(|| returns.map(|&(address, _)| address).collect())
}

fn holds(symbol: &Symbol, address: u64) -> bool {
    address.wrapping_sub(symbol.start.0) < symbol.size
}
