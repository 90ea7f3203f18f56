//! `churn::<u8>` has a quarter of the time, and `churn::<u32>` the rest.

use std::hint::black_box;

#[inline(never)]
fn churn<T: Into<u64>>(seed: T, rounds: u64) -> u64 {
    (0..rounds).fold(seed.into(), |x, i| black_box(x.wrapping_mul(x) ^ i))
}

fn main() {
    black_box(churn(black_box(1u8), 50_000_000));
    black_box(churn(black_box(1u32), 150_000_000));
}
