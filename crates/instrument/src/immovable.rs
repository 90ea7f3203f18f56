//! Code that must run where it lies.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use rustc_hash::FxHashSet;

use crate::native::code::{RSEQ_SIGNATURE, flows, keep_signatures};
use crate::pieces::{Piece, piece_at};

/// An abort handler soon jumps back to its function.
const LONGEST_HANDLER: u64 = 128;

/// The functions with restartable sequences: the pieces with an abort handler, and all that those
/// lead back to. The kernel knows a sequence by its addresses, so it would not restart a copy, and
/// the program's per-CPU data would be corrupted.
pub fn restartable_code(binary: &Binary, pieces: &[Piece]) -> Vec<Range<u64>> {
    let signature = RSEQ_SIGNATURE.to_le_bytes();
    let finder = memchr::memmem::Finder::new(&signature);
    let mut found: Vec<&Piece> = Vec::new();
    for piece in pieces {
        let Range { start, end } = piece.addresses;
        let bytes = binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        let ends = finder.find_iter(bytes).map(|offset| start + (offset + signature.len()) as u64);
        let mut handlers = Vec::from_iter(ends);
        keep_signatures(binary, piece, &mut handlers);
        for handler in handlers {
            let Some(holder) = piece_at(pieces, handler) else { continue };
            let code = handler..holder.addresses.end.min(handler + LONGEST_HANDLER);
            let exit = flows(binary, &code).find(|it| !it.continues());
            found.extend([piece, holder]);
            found.extend(exit.and_then(|jump| piece_at(pieces, jump.target?)));
        }
    }
    let owner = |piece: &Piece| piece.function.ok_or(piece.addresses.start);
    let owners = FxHashSet::from_iter(found.into_iter().map(owner));
    let is_found = |piece: &&Piece| owners.contains(&owner(piece));
    pieces.iter().filter(is_found).map(|piece| piece.addresses.clone()).collect()
}

/// Whether the loader writes into the file's code, so that the file does not tell what runs.
pub fn has_text_relocations(binary: &Binary) -> bool {
    const DT_TEXTREL: u64 = 22;
    const DT_FLAGS: u64 = 30;
    const DF_TEXTREL: u64 = 4;
    let Some((_, dynamic)) = binary.section(".dynamic") else { return false };
    dynamic.as_chunks::<8>().0.as_chunks::<2>().0.iter().any(|entry| {
        let [tag, value] = entry.map(u64::from_le_bytes);
        tag == DT_TEXTREL || (tag == DT_FLAGS && value & DF_TEXTREL != 0)
    })
}
