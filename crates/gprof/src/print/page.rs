//! Columns of numbers as C's `printf` writes them. A large graph has millions, and the standard
//! formatting would take most of the run.

use std::io::{self, Write};

const FLUSH_SIZE: usize = 1 << 16;

pub struct Page<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
}

/// The decimal digits of `value`, at least `least` of them, at the end of `space`.
fn digits(mut value: u64, least: usize, space: &mut [u8; 20]) -> &[u8] {
    let mut start = space.len();
    while value > 0 || space.len() - start < least {
        start -= 1;
        space[start] = b'0' + (value % 10) as u8;
        value /= 10;
    }
    &space[start..]
}

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, buffer: Vec::with_capacity(2 * FLUSH_SIZE) }
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.buffer.extend_from_slice(text.as_bytes());
        self
    }

    pub fn spaces(&mut self, count: usize) -> &mut Self {
        self.buffer.resize(self.buffer.len() + count, b' ');
        self
    }

    /// `%*lu`
    pub fn right(&mut self, value: u64, width: usize) -> &mut Self {
        let mut space = [0; 20];
        let digits = digits(value, 1, &mut space);
        self.spaces(width.saturating_sub(digits.len())).buffer.extend_from_slice(digits);
        self
    }

    /// `%-*lu`
    pub fn left(&mut self, value: u64, width: usize) -> &mut Self {
        let end = self.buffer.len() + width;
        self.right(value, 0);
        self.spaces(end.saturating_sub(self.buffer.len()))
    }

    /// `%*.*f`
    pub fn fixed(&mut self, value: f64, width: usize, decimals: usize) -> &mut Self {
        let scaled = value * [1.0, 10.0, 100.0][decimals];
        let (whole, fraction) = (scaled as u64, scaled - scaled as u64 as f64);
        // Near a tie, the rounding of the product could tip it the wrong way.
        if !(0.0..1e11).contains(&scaled) || (fraction - 0.5).abs() < 1e-4 {
            return self.text(&format!("{value:width$.decimals$}"));
        }
        let mut space = [0; 20];
        let digits = digits(whole + u64::from(fraction > 0.5), decimals + 1, &mut space);
        let (before, after) = digits.split_at(digits.len() - decimals);
        self.spaces(width.saturating_sub(digits.len() + 1));
        [before, b".", after].iter().for_each(|part| self.buffer.extend_from_slice(part));
        self
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        self.buffer.push(b'\n');
        if self.buffer.len() >= FLUSH_SIZE { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Page;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn numbers_match_the_standard_formatting(count in any::<u64>(), shift in 0..64u32, divisor in prop::sample::select(vec![1.0, 8.0, 200.0, 1000.0, 8128.0])) {
            let count = count >> shift;
            let time = count as f64 / divisor;
            let mut out = Vec::new();
            Page::new(&mut out).right(count, 7).left(count, 7).fixed(time, 7, 2).fixed(time, 5, 1).flush().unwrap();
            prop_assert_eq!(String::from_utf8(out).unwrap(), format!("{count:7}{count:<7}{time:7.2}{time:5.1}"));
        }
    }
}
