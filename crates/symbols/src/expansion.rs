//! The limit on what compressed data may expand to.

/// Debug information shrinks about fivefold, and only its small tables far more. Anything past
/// this is a bomb or damage.
pub(crate) fn largest_expansion(packed: &[u8]) -> u64 {
    (64 << 20) + 100 * packed.len() as u64
}
