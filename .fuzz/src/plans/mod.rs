//! What must hold for every plan, whatever the file. The `hardening` tests check the seeds with it.

mod code;
mod copies;
mod patches;

use std::ops::Range;
use std::sync::Arc;

use arcprof_symbols::Binary;

/// The padding of an ELF file's identification says what to plan.
pub const CHOICES: Range<usize> = 9..16;

pub fn check(bytes: &[u8]) {
    let Ok(binary) = Binary::from_bytes("prog".as_ref(), bytes.to_vec()) else { return };
    if binary.architecture() == arcprof_isa::native::ARCHITECTURE {
        let binary = Arc::new(binary);
        let [for_patches @ .., first, length]: [u8; 7] = bytes[CHOICES].try_into().unwrap();
        patches::check(&binary, for_patches);
        copies::check(&binary, first, length);
    }
}
