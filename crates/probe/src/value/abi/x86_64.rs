//! The System V convention for x86-64.

use std::rc::Rc;

use crate::arch::{Arch, x86};
use crate::value::expr::Expr;
use crate::value::storage::Storage;
use crate::value::types::{Format, Kind, Type};

/// The register file for one word of a value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Class {
    Padding,
    Vector,
    Integer,
}

/// `None` for a value that is passed in memory.
fn classify(of: &Type) -> Option<Vec<Class>> {
    fn mark(of: &Type, offset: u64, width: u64, words: &mut [Class]) -> Option<()> {
        let class = match &of.kind {
            Kind::Scalar(Format::Extended) | Kind::Opaque => return None,
            Kind::Scalar(Format::Float) => Class::Vector,
            Kind::Scalar(_) | Kind::Pointer { .. } => Class::Integer,
            Kind::Record(record) if record.is_passed_by_address => return None,
            Kind::Record(record) => {
                let mut members = record.members.iter();
                return members
                    .try_for_each(|m| mark(&m.of, offset.checked_add(m.offset?)?, m.width, words));
            }
            Kind::Array { element, count } => {
                // Elements without a size lie in one place, and arrays of them could nest for ever.
                let width = element.width().min(128);
                let count = count.unwrap_or(0).min(if width == 0 { 1 } else { 16 });
                return (0..count)
                    .try_for_each(|index| mark(element, offset + index * width, width, words));
            }
        };
        let is_packed = width == of.width() && !offset.is_multiple_of(width);
        (!is_packed && offset < 128 && width <= 128).then_some(())?;
        for word in words.get_mut(offset as usize / 64..(offset + width).div_ceil(64) as usize)? {
            *word = if class > *word { class } else { *word };
        }
        Some(())
    }
    let mut words = vec![Class::Padding; (of.size <= 16).then_some(of.size.div_ceil(8) as usize)?];
    mark(of, 0, of.width(), &mut words).map(|()| words)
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
    let registers = words.iter().map(|class| match class {
        Class::Integer => integers.split_off_first().copied(),
        Class::Vector => vectors.next(),
        Class::Padding => None,
    });
    Some(Storage::from_words(
        registers.map(|register| register.map_or(Storage::missing("padding"), Storage::Register)),
    ))
}

/// Where a struct or a vector is just after the return.
pub fn aggregate_result(of: &Type) -> Storage {
    if matches!(of.kind, Kind::Array { .. }) {
        return Storage::Register(x86::XMM0);
    }
    let (integers, vectors) = (&mut &[x86::AX, x86::DX][..], &mut (x86::XMM0..x86::XMM0 + 2));
    let in_registers = classify(of).and_then(|words| assign(&words, integers, vectors));
    in_registers.unwrap_or(Storage::Memory(Expr::Register(x86::AX)))
}

/// Where the last of `parameters` is at the entry of a function.
pub fn last_parameter(parameters: &[Rc<Type>], result: &Type) -> Option<Storage> {
    let in_memory = |of: &Type| matches!(of.kind, Kind::Record(_)) && classify(of).is_none();
    let mut integers = &Arch::X86_64.argument_registers()[in_memory(result).into()..];
    let (mut vectors, mut stacked, mut place) = (x86::XMM0..x86::XMM0 + 8, 0_u64, None);
    for of in parameters {
        let is_by_address = match &of.kind {
            Kind::Opaque | Kind::Array { .. } => return None,
            Kind::Record(record) => record.is_passed_by_address,
            _ => false,
        };
        let passed = if is_by_address { &Type::word() } else { of };
        let found = classify(passed).and_then(|words| assign(&words, &mut integers, &mut vectors));
        let found = found.or_else(|| {
            let start = stacked.checked_next_multiple_of(if passed.is_widely_aligned() {
                16
            } else {
                8
            })?;
            stacked = start.checked_add(passed.size)?;
            Some(Storage::Memory(Expr::Register(x86::SP).plus(start).plus(8)))
        })?;
        place = Some(if is_by_address { found.pointee(0) } else { found });
    }
    place
}
