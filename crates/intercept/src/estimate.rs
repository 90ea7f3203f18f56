//! What a recorded block stands for.
//!
//! The highest of many estimates is too high. So the samples are dealt into two halves that are
//! independent of each other: one finds the moment of the peak, and the other measures it.

use arcprof_agent::hook::SIZE_BONUS;
use arcprof_profile::Amount;

/// A sum of weighted samples, by Horvitz and Thompson's method.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Estimate {
    pub bytes: u64,
    variance: u64,
}

impl Estimate {
    /// Wrapping makes `subtract` undo it exactly.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.variance = self.variance.wrapping_add(other.variance);
    }

    #[inline]
    pub fn subtract(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_sub(other.bytes);
        self.variance = self.variance.wrapping_sub(other.variance);
    }

    /// As `subtract` and `add`, where `old` may not be a part of it.
    pub fn replace(&mut self, old: Self, new: Self) {
        self.bytes = self.bytes.saturating_sub(old.bytes);
        self.variance = self.variance.saturating_sub(old.variance);
        self.add(new);
    }

    pub fn amount(self) -> Amount {
        Amount { samples: 1, weight: self.bytes, variance: self.variance }
    }
}

#[derive(Clone, Copy)]
pub struct Weights {
    pub blocks: f64,
    /// Among all samples, and in each half.
    pub whole: Estimate,
    pub finding_bytes: u64,
    pub measuring: Estimate,
}

/// A block's size. The top byte has the shift at which it was sampled, and the halves that it is in.
#[derive(Clone, Copy)]
pub struct SampledSize(u64);

const SIZE_BITS: u32 = 56;
const SHIFT_MASK: u64 = 0x3f;
const FINDS: u64 = 1 << 62;
const MEASURES: u64 = 1 << 63;

impl SampledSize {
    /// A shift of 0 says that it was sure to be recorded.
    #[inline]
    pub fn new(size: u64, shift: u8, random: &mut fastrand::Rng) -> Self {
        let plain = Self((size % (1 << SIZE_BITS)) | (u64::from(shift) & SHIFT_MASK) << SIZE_BITS);
        let Some(chance) = plain.chance_in_half() else { return plain };
        // As if each half had been drawn by itself, and at least one has taken the block.
        let halves = match random.f64() * (2.0 - chance) {
            drawn if drawn < 1.0 - chance => FINDS,
            drawn if drawn < 1.0 => FINDS | MEASURES,
            _ => MEASURES,
        };
        Self(plain.0 | halves)
    }

    #[inline]
    fn bytes(self) -> u64 {
        self.0 % (1 << SIZE_BITS)
    }

    #[inline]
    fn chance_in_half(self) -> Option<f64> {
        let shift = self.0 >> SIZE_BITS & SHIFT_MASK;
        let means = || (self.bytes() + SIZE_BONUS) as f64 / (1u64 << shift) as f64;
        (shift != 0).then(|| -(-means() / 2.0).exp_m1())
    }

    #[inline]
    pub fn weights(self) -> Weights {
        let Some(in_half) = self.chance_in_half() else {
            let whole = Estimate { bytes: self.bytes(), variance: 0 };
            return Weights { blocks: 1.0, whole, finding_bytes: whole.bytes, measuring: whole };
        };
        let (size, in_either) = (self.bytes() as f64, in_half * (2.0 - in_half));
        let bytes = |chance: f64| (size / chance).round() as u64;
        let bytes_in = |half| if self.0 & half != 0 { bytes(in_half) } else { 0 };
        // Both halves tell the variance, so that what only the finding one saw is within the error.
        let variance =
            |chance: f64| (size * size * (1.0 / chance - 1.0) / in_either).round() as u64;
        Weights {
            blocks: 1.0 / in_either,
            whole: Estimate { bytes: bytes(in_either), variance: variance(in_either) },
            finding_bytes: bytes_in(FINDS),
            measuring: Estimate { bytes: bytes_in(MEASURES), variance: variance(in_half) },
        }
    }
}
