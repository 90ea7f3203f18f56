//! Where the calling convention puts arguments and results, which DWARF does not say.

mod aarch64;
mod bounds;
mod x86_64;

use std::rc::Rc;

use self::bounds::{UNKNOWN_RESULT, has_known_place};
use super::expr::Expr;
use super::storage::Storage;
use super::types::{Format, Kind, Type};
use crate::arch::aarch64::ADDRESS_BITS;
use crate::arch::{Arch, x86};

/// Where a result is just after the return. `is_standard` is false for Rust's own convention.
pub fn result(arch: Arch, of: &Type, is_standard: bool) -> Storage {
    let (integer, float) = arch.result_registers();
    let is_pair = of.name == "&str" || matches!(of.kind, Kind::Scalar(_));
    match (&of.kind, arch) {
        (Kind::Scalar(Format::Extended), _) => Storage::Register(x86::ST0),
        (Kind::Scalar(Format::Float), _) => Storage::Register(float),
        (Kind::Scalar(_) | Kind::Pointer { .. }, _) if of.size <= 8 => Storage::Register(integer),
        // `rdx` and `x1` have the same number.
        (_, Arch::X86_64 | Arch::Aarch64) if is_pair => {
            Storage::from_words([integer, integer + 1].map(Storage::Register))
        }
        _ if !has_known_place(of) => Storage::missing(UNKNOWN_RESULT),
        (_, Arch::X86_64) if is_standard => x86_64::aggregate_result(of),
        (_, Arch::Aarch64) if is_standard => aarch64::aggregate_result(of),
        _ => Storage::missing(UNKNOWN_RESULT),
    }
}

/// Where the last of `parameters` is at a function's entry.
pub fn last_parameter(arch: Arch, parameters: &[Rc<Type>], result: &Type) -> Option<Storage> {
    (parameters.iter().all(|it| has_known_place(it)) && has_known_place(result)).then_some(())?;
    match arch {
        Arch::X86_64 => x86_64::last_parameter(parameters, result),
        Arch::Aarch64 => aarch64::last_parameter(parameters),
        Arch::Ppc64le => None,
    }
}

/// The address of a function's frame and its return address, at its entry.
pub fn frame_at_entry(arch: Arch) -> (Expr, Expr) {
    let stack = Expr::Register(arch.stack_pointer());
    let return_address = match arch.link_register() {
        Some(link) => Expr::Register(link).bits(0, ADDRESS_BITS),
        None => stack.clone().load(8),
    };
    (stack.plus(arch.frame_offset_at_entry()), return_address)
}

/// The integer argument of that index, from 0, at a function's entry.
pub fn nth_argument(arch: Arch, index: usize) -> Storage {
    let registers = arch.argument_registers();
    let Some(slot) = index.checked_sub(registers.len()) else {
        return Storage::Register(registers[index]);
    };
    let first = if arch == Arch::Ppc64le { 96 } else { arch.frame_offset_at_entry() };
    Storage::Memory(Expr::Register(arch.stack_pointer()).plus(first + slot as u64 * 8))
}
