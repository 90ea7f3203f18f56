//! Code that must run where it lies.

use std::ops::Range;

use arcprof_isa::x86_64::instruction::{continues, direct_target, instructions};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use iced_x86::OpKind;

use crate::pieces::{Piece, piece_at};

/// The kernel requires this before each abort handler, in any process in which glibc has registered.
const SIGNATURE: u32 = 0x5305_3053;
/// An abort handler soon jumps back to its function.
const LONGEST_HANDLER: u64 = 128;

/// The functions with restartable sequences: the pieces with an abort handler, and all that those
/// lead back to. The kernel knows a sequence by its addresses, so it would not restart a copy, and
/// the program's per-CPU data would be corrupted.
pub fn restartable_code(binary: &Binary, pieces: &[Piece]) -> Vec<Range<u64>> {
    let signature = SIGNATURE.to_le_bytes();
    let finder = memchr::memmem::Finder::new(&signature);
    let mut found: Vec<&Piece> = Vec::new();
    for piece in pieces {
        let Range { start, end } = piece.addresses;
        let bytes = binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        for offset in finder.find_iter(bytes) {
            let handler = start + (offset + signature.len()) as u64;
            if is_operand(binary, piece, handler) {
                continue;
            }
            let Some(holder) = piece_at(pieces, handler) else { continue };
            let code = handler..holder.addresses.end.min(handler + LONGEST_HANDLER);
            let exit = instructions(binary, &code).find(|it| !continues(it));
            found.extend([piece, holder]);
            found.extend(exit.and_then(|jump| piece_at(pieces, direct_target(&jump)?)));
        }
    }
    let is_found = |piece: &&Piece| {
        found.iter().any(|it| {
            it.addresses == piece.addresses
                || (it.function.is_some() && it.function == piece.function)
        })
    };
    pieces.iter().filter(is_found).map(|piece| piece.addresses.clone()).collect()
}

/// Whether the signature that ends here is only a number, as in the code that registers it.
fn is_operand(binary: &Binary, piece: &Piece, end: u64) -> bool {
    let mut code = instructions(binary, &piece.addresses);
    code.find(|instruction| instruction.next_ip() >= end).is_some_and(|instruction| {
        instruction.ip() < end - 4
            && instruction.op_kinds().any(|kind| {
                matches!(kind, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
            })
    })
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
