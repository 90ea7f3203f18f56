//! The values for which a place can be worked out.

use crate::value::types::{Kind, Type};

pub const UNKNOWN_RESULT: &str = "it is not known where this function returns such a value";
/// In bytes. Anything larger is passed in memory, whatever it holds.
pub const LARGEST_IN_VECTORS: u64 = 64;
/// No more of an array's elements can lie in the registers of one value.
pub const MOST_ELEMENTS: u64 = 16;
const MOST_PARTS: usize = 4096;

/// Not if it has more parts than a sound type of its size, or a vector whose place depends on the
/// compiler's options.
pub fn has_known_place(of: &Type) -> bool {
    fn spend(of: &Type, left: usize) -> Option<usize> {
        let left = left.checked_sub(1)?;
        match &of.kind {
            Kind::Record(record) => {
                record.members.iter().try_fold(left, |left, it| spend(&it.of, left))
            }
            Kind::Array { is_vector: true, .. } => (of.size <= 16).then_some(left),
            Kind::Array { element, count, .. } => (0..count.unwrap_or(1).clamp(1, MOST_ELEMENTS))
                .try_fold(left, |left, _| spend(element, left)),
            _ => Some(left),
        }
    }
    of.size > LARGEST_IN_VECTORS || spend(of, MOST_PARTS).is_some()
}
