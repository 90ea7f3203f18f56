//! Arm's procedure call standard for aarch64.

use std::rc::Rc;

use super::bounds::LARGEST_IN_VECTORS;
use crate::arch::aarch64::{SP, V0};
use crate::value::expr::Expr;
use crate::value::storage::{Piece, Storage};
use crate::value::types::{Format, Kind, Type};

/// Of each kind.
const ARGUMENT_REGISTERS: u16 = 8;
const MOST_FLOATS: u64 = 4;
const LARGEST_IN_REGISTERS: u64 = 16;

/// The size of its floats or vectors, if it holds nothing else and they are all of one type.
fn float_size(of: &Type) -> Option<u64> {
    match &of.kind {
        Kind::Scalar(Format::Float) | Kind::Array { is_vector: true, .. } => Some(of.size),
        Kind::Array { element, .. } => float_size(element),
        Kind::Record(record) if !record.is_passed_by_address => {
            // An empty base class does not count.
            let is_empty =
                |it: &Type| matches!(&it.kind, Kind::Record(it) if it.members.is_empty());
            let members = record.members.iter().filter(|it| !(it.is_base && is_empty(&it.of)));
            let mut sizes = members.map(|member| float_size(&member.of));
            sizes.next()?.filter(|&first| sizes.all(|size| size == Some(first)))
        }
        _ => None,
    }
}

/// The size and number of its floats, if each gets a vector register.
fn floats(of: &Type) -> Option<(u64, u16)> {
    (of.size <= LARGEST_IN_VECTORS).then_some(())?;
    let size = float_size(of).filter(|&size| size > 0)?;
    (1..=MOST_FLOATS).contains(&(of.size / size)).then_some((size, (of.size / size) as u16))
}

fn in_vectors(first: u16, (size, count): (u64, u16)) -> Storage {
    let piece = |index| Piece { place: Storage::Register(V0 + index), width: 8 * size, skip: 0 };
    Storage::Pieces((first..first + count).map(piece).collect())
}

fn in_words(first: u16, of: &Type) -> Storage {
    Storage::from_words((first..first + of.size.div_ceil(8) as u16).map(Storage::Register))
}

fn is_by_address(of: &Type) -> bool {
    of.is_passed_by_address() || (of.size > LARGEST_IN_REGISTERS && floats(of).is_none())
}

/// Where a struct or a vector is just after the return.
pub fn aggregate_result(of: &Type) -> Storage {
    match floats(of) {
        _ if of.size <= 16 && matches!(of.kind, Kind::Array { .. }) => Storage::Register(V0),
        Some(floats) => in_vectors(0, floats),
        None if is_by_address(of) => {
            Storage::missing("it is returned in memory, whose address the function does not keep")
        }
        None => in_words(0, of),
    }
}

/// Where the last of `parameters` is at the entry of a function.
pub fn last_parameter(parameters: &[Rc<Type>]) -> Option<Storage> {
    let (mut integers, mut vectors, mut stacked, mut place) = (0_u16, 0, 0_u64, None);
    for of in parameters {
        (!matches!(of.kind, Kind::Opaque | Kind::Array { .. })).then_some(())?;
        let passed = if is_by_address(of) { &Type::word() } else { of };
        let (found, used) = match floats(passed) {
            Some(floats) => {
                vectors += floats.1;
                (in_vectors(vectors - floats.1, floats), &mut vectors)
            }
            None => {
                let first = integers.next_multiple_of(if passed.is_widely_aligned { 2 } else { 1 });
                integers = first + passed.size.div_ceil(8) as u16;
                (in_words(first, passed), &mut integers)
            }
        };
        // Once a value has gone on the stack, so do all later ones of its kind.
        let found = if *used <= ARGUMENT_REGISTERS {
            found
        } else {
            *used = ARGUMENT_REGISTERS;
            let start = stacked.next_multiple_of(if passed.is_widely_aligned { 16 } else { 8 });
            stacked = start + passed.size;
            Storage::Memory(Expr::Register(SP).plus(start))
        };
        place = Some(if is_by_address(of) { found.pointee(0) } else { found });
    }
    place
}
