//! Chooses the allocations to record.
//!
//! Each byte has the same chance, whatever went before, so the distance to the next sample is
//! exponential. Its mean follows from the samples so far, and each sample carries the mean at which
//! it was drawn, so that weighting it by the inverse of its chance is unbiased.

use super::thread::Thread;
use crate::cpu::ticks;

/// A thread may take so many samples at once, before it is held to the steady rate.
const BURST: u64 = 1 << 16;
/// With each so many samples beyond that, the mean distance doubles.
const SAMPLES_PER_DOUBLING: u64 = 64;
const SHIFTS: core::ops::RangeInclusive<u64> = 4..=20;
/// A thread that has stayed away for longer than so many samples take has probably not been running.
/// Such time pays for less, so that the cost stays a small part of the thread's CPU time.
const LONGEST_BUSY_GAP: u64 = 8;
const IDLE_DISCOUNT: u64 = 32;
/// A thread comes by this often, so that its rate rises again soon after it has calmed down.
const LONGEST_COUNTDOWN: u64 = 1 << 14;

/// Returns the shift at which this allocation is a sample, if it is one.
#[inline]
pub fn choose(thread: Thread, size: u64) -> Option<u64> {
    let (countdown, writer) = (&thread.fast.countdown, &thread.room.writer);
    let (left, shift) =
        (countdown.get().wrapping_add(writer.later_bytes.get()), writer.shift.get());
    let is_sample = size > left;
    if is_sample {
        charge(thread, 1);
    }
    let due = shift_due(thread);
    // A distance that has not run out may be drawn again, since it has no memory.
    let left = match due {
        _ if !is_sample && due == shift => left - size,
        0 => 0,
        _ => exponential(random(thread), due),
    };
    writer.shift.set(due);
    countdown.set(left.min(LONGEST_COUNTDOWN));
    writer.later_bytes.set(left.saturating_sub(LONGEST_COUNTDOWN));
    is_sample.then_some(shift)
}

pub fn charge(thread: Thread, samples: u64) {
    let (debt, price) = (&thread.room.writer.debt, thread.process.settings.sample_ticks);
    let most = (BURST + SHIFTS.end() * SAMPLES_PER_DOUBLING).wrapping_mul(price);
    debt.set(debt.get().wrapping_add(samples.wrapping_mul(price)).min(most));
}

fn shift_due(thread: Thread) -> u64 {
    let (writer, price, now) = (&thread.room.writer, thread.process.settings.sample_ticks, ticks());
    let passed = now.saturating_sub(writer.settled_at.get());
    writer.settled_at.set(now);
    let paid =
        passed.min(price.wrapping_mul(LONGEST_BUSY_GAP).wrapping_add(passed / IDLE_DISCOUNT));
    writer.debt.set(writer.debt.get().saturating_sub(paid));
    match writer.debt.get().checked_div(price).unwrap_or(0).checked_sub(BURST) {
        None => 0,
        Some(excess) => (SHIFTS.start() + excess / SAMPLES_PER_DOUBLING).min(*SHIFTS.end()),
    }
}

/// SplitMix64.
pub fn random(thread: Thread) -> u64 {
    let state = &thread.room.writer.random;
    state.set(state.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    let mixed = (state.get() ^ state.get() >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

/// `-ln(random / 2^64) * 2^shift`, rounded down. It uses no floating point, whose flags are the program's.
fn exponential(random: u64, shift: u64) -> u64 {
    const FRACTION_BITS: u64 = 24;
    /// In units of 2^-32.
    const LN_2: u64 = 0xb172_17f8;
    let zeros = (random | 1).leading_zeros();
    // From 1 to 2, in units of 2^-31. Each squaring gives one more bit of its logarithm.
    let (mut mantissa, mut fraction) = ((random | 1) << zeros >> 32, 0);
    for _ in 0..FRACTION_BITS {
        mantissa = mantissa.wrapping_mul(mantissa) >> 31;
        let bit = mantissa >> 32;
        (mantissa, fraction) = (mantissa >> bit, fraction << 1 | bit);
    }
    let logarithm = ((u64::from(zeros) + 1) << FRACTION_BITS) - fraction;
    (logarithm * LN_2) >> (FRACTION_BITS + 32 - shift)
}

#[cfg(test)]
mod tests {
    extern crate std;

    #[test]
    fn distances_are_those_of_the_true_logarithm() {
        for random in (0..4000).map(|step| (u64::MAX / 4001 * (step + 1)) >> (step % 40) | 1) {
            let expected = -(random as f64 / 2f64.powi(64)).ln() * f64::from(1 << 20);
            assert!(
                (super::exponential(random, 20) as f64 + 0.5 - expected).abs() < 0.7,
                "{random}"
            );
        }
    }
}
