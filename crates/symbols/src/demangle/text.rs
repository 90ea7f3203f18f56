//! A name of bounded size. A symbol refers back to its own parts, so its name may double with
//! every few bytes.

use std::fmt;

/// In bytes, without the mark of a name that was cut.
pub const LONGEST_NAME: usize = 16 << 10;

/// Takes what fits, and then fails.
#[derive(Default)]
pub struct BoundedText(pub String);

impl fmt::Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(LONGEST_NAME.saturating_sub(self.0.len()));
        self.0 += &text[..fitting];
        if fitting == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Says that `name` lacks parts, with a hash of its symbol that keeps it apart from others.
pub fn marked_as_cut(name: &str, symbol: &str) -> String {
    // FNV-1a, which is the same in every release.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{name} [cut {:016x}]", symbol.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
