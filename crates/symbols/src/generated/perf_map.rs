//! The lines of a perf map: `START SIZE NAME`, with both numbers in hexadecimal. Other lines are
//! passed over.

use std::ops::Range;

use super::history::{Entry, History, LONGEST_NAME};

#[derive(Default)]
pub(super) struct Map {
    pub history: History,
    /// The start of a line that is still being written.
    line: Vec<u8>,
}

impl Map {
    pub fn restart(&mut self) {
        self.line.clear();
    }

    pub fn read(&mut self, new: &[u8], written_ns: &Range<u64>) {
        let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
        for piece in new.split_inclusive(is_end) {
            let room = LONGEST_NAME + 1 - self.line.len();
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.last().is_some_and(is_end) {
                self.end_line(written_ns.clone());
            }
        }
    }

    pub fn end_line(&mut self, written_ns: Range<u64>) {
        if let Some((addresses, name)) = parse(&String::from_utf8_lossy(&self.line)) {
            let name = if self.line.len() > LONGEST_NAME { "" } else { name }.into();
            self.history.push(Entry { addresses, name, written_ns });
        }
        self.line.clear();
    }
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let (start, rest) = hexadecimal(line)?;
    let (size, name) = hexadecimal(rest)?;
    Some((start..start.checked_add(size)?, name.trim()))
}

fn hexadecimal(text: &str) -> Option<(u64, &str)> {
    let (number, rest) = text.trim_start().split_once([' ', '\t'])?;
    Some((u64::from_str_radix(number.trim_start_matches("0x"), 16).ok()?, rest))
}
