//! Rules for Go code, from the frame sizes that its runtime keeps.

use arcprof_profile::ModuleAddress;
use gimli::{CfaRule, Encoding, Format, RegisterRule};
use object::Architecture;

use super::abi::Abi;
use super::rule::{Rule, Section};
use crate::Binary;
use crate::go::GoTable;

/// The rule that Go's linker writes into `.debug_frame` unless it strips. Like that, it says nothing of
/// other registers, and does not hold after a switch of stacks.
pub fn rule(table: &GoTable, binary: &Binary, address: ModuleAddress) -> Option<Rule> {
    let abi = match binary.architecture() {
        Architecture::X86_64 => &Abi::X86_64,
        Architecture::I386 => &Abi::X86,
        Architecture::Aarch64 => &Abi::AARCH64,
        _ => return None,
    };
    let size = i64::from(table.function_at(binary, address)?.frame_size(address)?);
    let return_address = abi.link.or(abi.pc)?;
    let (offset, saved) = match abi.link {
        None => (size + abi.word as i64, RegisterRule::Offset(-(abi.word as i64))),
        Some(_) if size == 0 => (0, RegisterRule::SameValue),
        // The link register is kept at the bottom of the frame.
        Some(_) => (size, RegisterRule::Offset(-size)),
    };
    Some(Rule {
        cfa: CfaRule::RegisterAndOffset { register: abi.sp, offset },
        registers: vec![(return_address, saved)],
        return_address,
        is_signal_frame: false,
        is_plain: false,
        has_set_frame_pointer: false,
        section: Section::DebugFrame,
        encoding: Encoding { address_size: abi.word as u8, format: Format::Dwarf32, version: 4 },
    })
}
