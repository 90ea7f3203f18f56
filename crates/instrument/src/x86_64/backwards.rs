//! Reads instructions against their direction, which their bytes alone do not allow.

use std::ops::Range;

use arcprof_isa::x86_64::instruction::instructions;
use arcprof_symbols::Binary;
use iced_x86::Instruction;
use rustc_hash::FxHashSet;

use crate::address_set::AddressSet;
use crate::pieces::{Piece, piece_at};

/// Each piece is decoded whole only once, however often it is asked about.
pub struct Backwards<'a> {
    binary: &'a Binary,
    pieces: &'a [Piece],
    /// The starts of the pieces whose instructions are in `starts`.
    decoded: FxHashSet<u64>,
    starts: AddressSet,
}

impl<'a> Backwards<'a> {
    pub fn new(binary: &'a Binary, pieces: &'a [Piece]) -> Self {
        let starts = AddressSet::new(&(binary.text().start.0..binary.text().end.0));
        Self { binary, pieces, decoded: FxHashSet::default(), starts }
    }

    /// The addresses of the piece's instructions, as far as they are `wanted`.
    pub fn starts_in(
        &mut self,
        piece: &Piece,
        wanted: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = u64> + use<'_, 'a> {
        let Range { start, end } = piece.addresses;
        if self.decoded.insert(start) {
            instructions(self.binary, &piece.addresses).for_each(|it| self.starts.insert(it.ip()));
        }
        let starts = &self.starts;
        (wanted.start.max(start)..wanted.end.min(end)).filter(|&at| starts.contains(at))
    }

    /// The instructions of a piece before `address`, the nearest first. glibc ends the unwind entry
    /// of `clone` just before its system call, so a piece may end at `address`.
    pub fn before(&mut self, address: u64) -> impl Iterator<Item = Instruction> + use<'_, 'a> {
        let (binary, piece) = (self.binary, piece_at(self.pieces, address.wrapping_sub(1)));
        let end = piece.map_or(0, |piece| piece.addresses.end);
        let starts = piece.map(|piece| self.starts_in(piece, 0..address)).into_iter().flatten();
        starts.rev().filter_map(move |start| instructions(binary, &(start..end)).next())
    }
}
