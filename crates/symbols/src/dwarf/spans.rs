//! Ranges of addresses that may overlap, each with a value.

use std::cmp::Reverse;

use gimli::Range;

pub struct Spans<T> {
    /// In order of start, each with the greatest end so far.
    spans: Vec<(Range, u64, T)>,
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self { spans: Vec::new() }
    }
}

impl<T> Spans<T> {
    /// Linkers move the ranges of discarded code to 0, from where they may reach into real code,
    /// so those that start before `code_start` are dropped.
    pub fn new(mut spans: Vec<(Range, T)>, code_start: u64) -> Self {
        spans.retain(|(range, _)| code_start <= range.begin && range.begin < range.end);
        spans.reverse();
        spans.sort_by_key(|(range, _)| (range.begin, Reverse(range.end)));
        let mut reach = 0;
        let spans = spans.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            (range, reach, value)
        });
        Self { spans: spans.collect() }
    }

    /// The values whose ranges hold `address`: the innermost first, and equal ones as they came.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &T> {
        let after = self.spans.partition_point(|(range, ..)| range.begin <= address);
        let before = self.spans[..after].iter().rev();
        let reaching = before.take_while(move |(_, reach, _)| *reach > address);
        reaching.filter(move |(range, ..)| range.end > address).map(|(.., value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_ranges_come_first_and_discarded_ones_never() {
        let spans = [(0, 99, 'x'), (10, 50, 'a'), (20, 30, 'b'), (20, 30, 'c'), (60, 70, 'd')];
        let spans = spans.map(|(begin, end, name)| (Range { begin, end }, name));
        let spans = Spans::new(spans.into(), 10);
        let at = |address| spans.at(address).collect::<String>();
        assert_eq!([9, 10, 25, 30, 50, 69].map(at), ["", "a", "bca", "a", "", "d"]);
    }
}
