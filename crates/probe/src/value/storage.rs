//! Where the bits of a variable are.

use gimli::ValueType;

use super::expr::{Expr, OPTIMISED_OUT, Reason, word_of};

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Memory(Expr),
    Register(u16),
    /// A value that is computed and stored nowhere.
    Value(Expr),
    Bytes(Vec<u8>),
    /// A pointer that was optimised away, although what it pointed to is known.
    PointerTo(Box<Storage>),
    Pieces(Vec<Piece>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub place: Storage,
    /// In bits, as is `skip`, which is where the piece starts in its place.
    pub width: u64,
    pub skip: u64,
}

impl Storage {
    pub fn missing(reason: &'static str) -> Self {
        Self::Value(Expr::missing(reason))
    }

    /// Why none of it can be had, if so.
    pub fn absence(&self) -> Option<&Reason> {
        match self {
            Self::Value(Expr::Missing(reason)) | Self::Memory(Expr::Missing(reason)) => {
                Some(reason)
            }
            _ => None,
        }
    }

    pub fn from_words(words: impl IntoIterator<Item = Self>) -> Self {
        Self::Pieces(words.into_iter().map(|place| Piece { place, width: 64, skip: 0 }).collect())
    }

    /// The part that starts `offset` bits in and is `width` bits long.
    pub fn part(&self, offset: u64, width: u64) -> Self {
        match self {
            Self::Memory(address) if offset.is_multiple_of(8) => {
                Self::Memory(address.clone().plus(offset / 8))
            }
            Self::Value(Expr::Missing(_)) => self.clone(),
            Self::Pieces(pieces) => match &overlap(pieces, offset, width)[..] {
                [only] if only.width == width => only.place.part(only.skip, width),
                several => Self::Pieces(several.to_vec()),
            },
            _ if offset == 0 => self.clone(),
            _ => Self::Pieces(vec![Piece { place: self.clone(), width, skip: offset }]),
        }
    }

    /// Up to 64 bits, as the low bits of a word.
    pub fn bits(&self, offset: u64, width: u64) -> Expr {
        let from_words = |word: &dyn Fn(u64) -> Expr| {
            let first = width.min(64 - offset % 64);
            let low = word(offset / 64).bits((offset % 64) as u8, first as u8);
            if first == width {
                low
            } else {
                join(low, self.bits(offset + first, width - first), first)
            }
        };
        match self {
            _ if offset > u64::MAX / 2 => Expr::missing("its offset is out of range"),
            Self::Memory(address) => {
                // The aligned container, where one holds the field, is what the kernel can name.
                let size =
                    [1, 2, 4, 8].into_iter().find(|size| offset % (size * 8) + width <= size * 8);
                match size {
                    Some(size) => (address.clone().plus(offset / (size * 8) * size))
                        .load(size as u8)
                        .bits((offset % (size * 8)) as u8, width as u8),
                    None => from_words(&|index| address.clone().plus(index * 8).load(8)),
                }
            }
            Self::Register(number) => from_words(&|index| match index {
                0 => Expr::Register(*number),
                1 => Expr::UpperHalf(*number),
                _ => Expr::missing("it is in a wide vector register"),
            }),
            Self::Value(missing @ Expr::Missing(_)) => missing.clone(),
            Self::Value(value) => from_words(&|index| {
                if index == 0 { value.clone() } else { Expr::missing(OPTIMISED_OUT) }
            }),
            Self::Bytes(bytes) => from_words(&|index| match bytes.chunks(8).nth(index as usize) {
                Some(word) => Expr::Constant(word_of(word)),
                None => Expr::missing(OPTIMISED_OUT),
            }),
            Self::PointerTo(_) => {
                Expr::missing("the pointer is optimised out; ask for what it points to")
            }
            Self::Pieces(pieces) => {
                let (mut word, mut filled) = (Expr::missing(OPTIMISED_OUT), 0);
                for piece in overlap(pieces, offset, width) {
                    let bits = piece.place.bits(piece.skip, piece.width);
                    word = if filled == 0 { bits } else { join(word, bits, filled) };
                    filled += piece.width;
                }
                if filled == width { word } else { Expr::missing(OPTIMISED_OUT) }
            }
        }
    }

    /// What the pointer here points to, `offset` bytes on.
    pub fn pointee(&self, offset: i64) -> Self {
        match self.part(0, 64) {
            Self::PointerTo(target) => match u64::try_from(offset) {
                Ok(offset) => target.part(offset.saturating_mul(8), u32::MAX.into()),
                Err(_) => Self::missing(OPTIMISED_OUT),
            },
            _ => Self::Memory(self.bits(0, 64).plus(offset as u64)),
        }
    }
}

/// The pieces that hold a range of bits, cut to that range.
fn overlap(pieces: &[Piece], offset: u64, width: u64) -> Vec<Piece> {
    let (mut start, mut found) = (0_u64, Vec::new());
    for piece in pieces {
        let end = start.saturating_add(piece.width);
        let (from, to) = (start.max(offset), end.min(offset.saturating_add(width)));
        if from < to {
            let skip = piece.skip.saturating_add(from - start);
            found.push(Piece { place: piece.place.clone(), width: to - from, skip });
        }
        start = end;
    }
    found
}

fn join(low: Expr, high: Expr, low_width: u64) -> Expr {
    let shifted =
        Expr::apply(gimli::DW_OP_shl, ValueType::Generic, high, Expr::Constant(low_width));
    Expr::apply(gimli::DW_OP_or, ValueType::Generic, low, shifted)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::expr::low_bits;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_field_survives_any_cut_into_pieces(
            number: u128, cut in 1_u64..128, offset in 0_u64..64, width in 1_u64..=64,
        ) {
            let bytes = Storage::Bytes(number.to_le_bytes().into());
            let place = Storage::Pieces(vec![
                Piece { place: bytes.clone(), width: cut, skip: 0 },
                Piece { place: bytes, width: 128 - cut, skip: cut },
            ]);
            let expected = Expr::Constant(low_bits((number >> offset) as u64, width));
            prop_assert_eq!(&place.bits(offset, width), &expected);
            prop_assert_eq!(&place.part(offset, width).bits(0, width), &expected);
        }
    }
}
