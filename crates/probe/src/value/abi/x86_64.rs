//! The System V convention for x86-64.

use std::rc::Rc;

use super::bounds::{MOST_ELEMENTS, UNKNOWN_RESULT};
use crate::arch::{Arch, x86};
use crate::value::expr::Expr;
use crate::value::storage::Storage;
use crate::value::types::{Format, Kind, Type};

/// The register file for one word of a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Padding,
    /// The upper half of the register that holds the word before.
    Upper,
    Vector,
    Integer,
}

/// `None` for a value that is passed in memory.
fn classify(of: &Type) -> Option<Vec<Class>> {
    fn mark(of: &Type, offset: u64, width: u64, words: &mut [Class]) -> Option<()> {
        let class = match &of.kind {
            Kind::Scalar(Format::Extended) | Kind::Opaque => return None,
            Kind::Scalar(Format::Float) | Kind::Array { is_vector: true, .. } => Class::Vector,
            Kind::Scalar(_) | Kind::Pointer { .. } => Class::Integer,
            Kind::Record(record) if record.is_passed_by_address => return None,
            Kind::Record(record) => {
                let mut members = record.members.iter();
                return members
                    .try_for_each(|m| mark(&m.of, offset.checked_add(m.offset?)?, m.width, words));
            }
            Kind::Array { element, count, .. } => {
                let width = element.width().min(128);
                return (0..count.unwrap_or(0).min(MOST_ELEMENTS))
                    .try_for_each(|index| mark(element, offset + index * width, width, words));
            }
        };
        let is_packed = width == of.width() && !offset.is_multiple_of(width);
        (!is_packed && offset < 128 && width <= 128).then_some(())?;
        let own = words.get_mut(offset as usize / 64..(offset + width).div_ceil(64) as usize)?;
        let rest = if class == Class::Vector { Class::Upper } else { class };
        for (word, class) in own.iter_mut().zip([class, rest]) {
            *word = class.max(*word);
        }
        Some(())
    }
    let mut words = vec![Class::Padding; (of.size <= 16).then_some(of.size.div_ceil(8) as usize)?];
    mark(of, 0, of.width(), &mut words)?;
    if let [Class::Integer, second @ Class::Upper] = &mut words[..] {
        *second = Class::Vector;
    }
    Some(words)
}

/// Takes the registers for `words`, unless too few are left.
fn assign(
    words: &[Class],
    integers: &mut &[u16],
    vectors: &mut std::ops::Range<u16>,
) -> Option<Storage> {
    let count = |class| words.iter().filter(|word| **word == class).count();
    (count(Class::Integer) <= integers.len() && count(Class::Vector) <= vectors.len())
        .then_some(())?;
    if words == [Class::Vector, Class::Upper] {
        return vectors.next().map(Storage::Register);
    }
    let registers = words.iter().map(|class| match class {
        Class::Integer => integers.split_off_first().copied(),
        Class::Vector => vectors.next(),
        Class::Padding | Class::Upper => None,
    });
    Some(Storage::from_words(
        registers.map(|register| register.map_or(Storage::missing("padding"), Storage::Register)),
    ))
}

/// Where it is returned, if it is a `long double` in a struct, or may be a complex one.
fn in_x87(of: &Type) -> Option<Storage> {
    let is_extended = |of: &Type| matches!(of.kind, Kind::Scalar(Format::Extended));
    match &of.kind {
        Kind::Record(record) if !record.is_passed_by_address => match &record.members[..] {
            [only] if of.size == 16 => in_x87(&only.of),
            [real, _] if real.name == "real" && is_extended(&real.of) => {
                Some(Storage::missing(UNKNOWN_RESULT))
            }
            _ => None,
        },
        _ => is_extended(of).then_some(Storage::Register(x86::ST0)),
    }
}

/// Where a struct or a vector is just after the return.
pub fn aggregate_result(of: &Type) -> Storage {
    if matches!(of.kind, Kind::Array { .. }) {
        return Storage::Register(x86::XMM0);
    }
    let (integers, vectors) = (&mut &[x86::AX, x86::DX][..], &mut (x86::XMM0..x86::XMM0 + 2));
    let in_registers = classify(of).and_then(|words| assign(&words, integers, vectors));
    in_registers.or_else(|| in_x87(of)).unwrap_or(Storage::Memory(Expr::Register(x86::AX)))
}

/// Where the last of `parameters` is at the entry of a function.
pub fn last_parameter(parameters: &[Rc<Type>], result: &Type) -> Option<Storage> {
    let in_memory = |of: &Type| {
        matches!(of.kind, Kind::Record(_)) && classify(of).is_none() && in_x87(of).is_none()
    };
    let mut integers = &Arch::X86_64.argument_registers()[in_memory(result).into()..];
    let (mut vectors, mut stacked, mut place) = (x86::XMM0..x86::XMM0 + 8, 0_u64, None);
    for of in parameters {
        (!matches!(of.kind, Kind::Opaque | Kind::Array { .. })).then_some(())?;
        let is_by_address = of.is_passed_by_address();
        let passed = if is_by_address { &Type::word() } else { of };
        let found = classify(passed).and_then(|words| assign(&words, &mut integers, &mut vectors));
        let found = found.or_else(|| {
            let start =
                stacked.checked_next_multiple_of(if passed.is_widely_aligned { 16 } else { 8 })?;
            stacked = start.checked_add(passed.size)?;
            Some(Storage::Memory(Expr::Register(x86::SP).plus(start).plus(8)))
        })?;
        place = Some(if is_by_address { found.pointee(0) } else { found });
    }
    place
}
