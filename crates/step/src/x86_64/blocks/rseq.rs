//! Finds the functions with restartable sequences. The kernel knows a sequence by its addresses, so
//! it would not restart a copy, and the program's per-CPU data would be corrupted.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use iced_x86::OpKind;

use crate::cpu::code_map::{continues, direct_target, instructions};
use crate::scope::{Piece, Selection};

/// The kernel requires this before each abort handler, in any process in which glibc has registered.
const SIGNATURE: u32 = 0x5305_3053;
/// An abort handler soon jumps back to its function.
const LONGEST_HANDLER: u64 = 128;

/// The pieces with an abort handler, and all of the functions that those lead back to.
pub fn restartable_code(selection: &Selection) -> Vec<Range<u64>> {
    let (binary, signature) = (&selection.binary, SIGNATURE.to_le_bytes());
    let finder = memchr::memmem::Finder::new(&signature);
    let mut found: Vec<&Piece> = Vec::new();
    for piece in selection.pieces.iter() {
        let Range { start, end } = piece.addresses;
        let bytes = binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        for offset in finder.find_iter(bytes) {
            let handler = start + (offset + signature.len()) as u64;
            if is_operand(selection, piece, handler) {
                continue;
            }
            let Some(holder) = selection.piece_at(handler) else { continue };
            let code = handler..holder.addresses.end.min(handler + LONGEST_HANDLER);
            let exit = instructions(binary, &code).find(|it| !continues(it));
            found.extend([piece, holder]);
            found.extend(exit.and_then(|jump| selection.piece_at(direct_target(&jump)?)));
        }
    }
    let is_found = |piece: &&Piece| {
        found.iter().any(|it| {
            it.addresses == piece.addresses
                || (it.function.is_some() && it.function == piece.function)
        })
    };
    selection.pieces.iter().filter(is_found).map(|piece| piece.addresses.clone()).collect()
}

/// Whether the signature that ends here is only a number, as in the code that registers it.
fn is_operand(selection: &Selection, piece: &Piece, end: u64) -> bool {
    let mut code = instructions(&selection.binary, &piece.addresses);
    code.find(|instruction| instruction.next_ip() >= end).is_some_and(|instruction| {
        instruction.ip() < end - 4
            && instruction.op_kinds().any(|kind| {
                matches!(kind, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
            })
    })
}
