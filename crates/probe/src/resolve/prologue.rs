//! Unoptimised code describes its parameters by the stack slots that its prologue has yet to fill.

use gimli::*;

use crate::dwarf::Dwarf;
use crate::dwarf::die::Die;
use crate::dwarf::frame::Frame;
use crate::dwarf::functions::Instance;
use crate::dwarf::variables::parameters;
use crate::value::expr::Expr;
use crate::value::storage::Storage;

/// The first address of the body, if the function must be probed there.
pub fn end<'a, 'd>(dwarf: &Dwarf<'a, 'd>, function: &Instance<'a, 'd>) -> Option<u64> {
    let entry = dwarf.module.local_entry(function.entry);
    is_unoptimised(&Frame::new(dwarf, function, entry), function.die).then_some(())?;
    let code = dwarf.code(function.die);
    let rows = code.rows_in(*function.die.ranges().first()?);
    let marked = rows.iter().find(|row| row.ends_prologue);
    let body =
        marked.or_else(|| rows.iter().find(|row| row.address > entry && row.is_statement))?.address;
    // A body that starts with a loop would be hit on every round.
    if dwarf.module.is_jumped_to(body) {
        log::debug!(
            "{}: probing before its prologue, since its body is a loop",
            function.function.name
        );
        return None;
    }
    (body > entry).then_some(body)
}

fn is_unoptimised<'a, 'd>(frame: &Frame<'_, 'a, 'd>, function: Die<'a, 'd>) -> bool {
    let producer = function.unit_root().text(DW_AT_producer).unwrap_or_default();
    let is_gcc = producer.starts_with("GNU ");
    let level = producer.split(' ').rfind(|word| word.starts_with("-O"));
    if is_gcc
        && producer.contains(" -")
        && level.is_none_or(|level| level == "-O0")
        && !has_location_lists(function)
    {
        return true;
    }
    if !is_gcc && describes_calls(function) {
        return false;
    }
    let parameters = parameters(function);
    let is_in_register =
        |it: Die<'a, 'd>| matches!(frame.storage_of(it), Storage::Register(_) | Storage::Pieces(_));
    // GCC's option holds for a unit, but an attribute can exempt one function.
    let is_exempt = !is_gcc || !has_location_lists(function);
    is_exempt
        && parameters.iter().any(|it| is_unfilled(frame, it.die))
        && !parameters.iter().any(|it| is_in_register(it.die))
}

fn has_location_lists(function: Die) -> bool {
    function
        .children()
        .iter()
        .any(|it| it.own(DW_AT_location).is_some_and(|it| it.exprloc_value().is_none()))
}

/// Whether, at the function's entry, the variable is said to be in a frame that does not exist yet.
pub fn is_unfilled<'a, 'd>(frame: &Frame<'_, 'a, 'd>, variable: Die<'a, 'd>) -> bool {
    let arch = frame.dwarf.module.arch;
    let is_frame_register =
        |number| number == arch.stack_pointer() || arch.is_kept_across_calls(number);
    if !frame.has_canonical_base() {
        // LLVM counts from where these registers will be after the prologue, even in a list.
        let Storage::Memory(mut address) = frame.storage_of(variable) else { return false };
        while let [inner] = address.operands() {
            address = inner.clone();
        }
        return matches!(address, Expr::Register(number) if is_frame_register(number));
    }
    let code = variable.own(DW_AT_location).and_then(|it| it.exprloc_value());
    match code.and_then(|code| code.operations(variable.unit.encoding()).next().ok()?) {
        Some(Operation::FrameOffset { offset }) => offset < 0,
        Some(Operation::RegisterOffset { register, .. }) => is_frame_register(register.0),
        _ => false,
    }
}

/// clang describes calls only when it optimises; rustc leaves no such sign.
pub fn may_be_optimised_by_llvm(function: Die) -> bool {
    let producer = function.unit_root().text(DW_AT_producer).unwrap_or_default();
    producer.contains("rustc") || (!producer.starts_with("GNU ") && describes_calls(function))
}

fn describes_calls(function: Die) -> bool {
    function.own(DW_AT_call_all_calls).or(function.own(DW_AT_GNU_all_call_sites)).is_some()
}
