//! The branches that lead to a module's trampolines.

use arcprof_isa::aarch64::relocate::retarget;
use arcprof_symbols::Binary;

use super::trampolines::Writer;
use super::windows::Windows;
use crate::patch::{PLAIN, Patch, Patches};

/// `None` if one does not reach.
pub fn patches(binary: &Binary, _: &Windows, writer: &Writer) -> Option<Patches> {
    let list = writer.ways_in.iter().map(|&(address, branch, offset)| {
        let word = retarget(branch, address, writer.assembler.base + u64::from(offset))?;
        Some((Patch::new(binary, address, PLAIN, &word.to_le_bytes()), true))
    });
    Some(Patches { list: list.collect::<Option<_>>()?, ..Patches::default() })
}
