//! Follows Go's frame pointers, from a thread's own stack back to a goroutine's.

use arcprof_profile::ModuleAddress;

use super::{registers::Registers, stack::StackMemory, table::UnwindTable};
use crate::branches;
use crate::go::GoFunction;

/// A larger frame is not searched.
const LARGEST_FRAME: u64 = 4096;

/// Go's unwind information does not say that each function with a frame saves the frame pointer,
/// just below its return address. On aarch64 that is just below the stack pointer.
pub(super) fn restore_frame_pointer(
    (callee, is_interrupted): (&Registers, bool),
    caller: &mut Registers,
    stack: &impl StackMemory,
) {
    let abi = callee.abi;
    if abi.link.is_some() {
        let below = |frame: &Registers| frame.sp()?.checked_sub(abi.word);
        let has_record = !is_interrupted || callee.get(abi.fp) == below(callee);
        if has_record && caller.sp() > callee.sp() {
            // A copy of the stack begins above the first record.
            let saved = below(callee).and_then(|record| stack.word(abi, record));
            caller.set(abi.fp, saved.or(below(caller)));
        }
        return;
    }
    let Some(record) = caller.sp().and_then(|sp| sp.checked_sub(2 * abi.word)) else { return };
    if callee.sp() <= Some(record) && (!is_interrupted || callee.get(abi.fp) == Some(record)) {
        caller.set(abi.fp, stack.word(abi, record));
    }
}

/// Whether a function that has made a call at `address` has such a record.
pub(super) fn keeps_record(table: &UnwindTable, address: ModuleAddress) -> bool {
    function_at(table, address).and_then(|it| it.frame_size(address)).is_some_and(|size| size > 0)
}

/// Whether an aarch64 function that switches stacks still has its own frame pointer at `address`.
/// Before Go 1.21 most load that of the other stack.
pub(super) fn keeps_frame_pointer(table: &UnwindTable, address: ModuleAddress) -> bool {
    // `ldr x29, [x28, #N]`
    let is_load = |&word: &[u8; 4]| u32::from_le_bytes(word) & 0xffc0_03ff == 0xf940_039d;
    let start = function_at(table, address).map(|function| function.extent().start);
    let before = start.and_then(|it| table.binary().bytes_at(it, address.0.saturating_sub(it.0)));
    before.is_some_and(|code| !code.as_chunks().0.iter().any(is_load))
}

/// Whether the call that returns to `after` names the function at `address`.
pub(super) fn is_called_before(
    table: &UnwindTable,
    address: ModuleAddress,
    after: ModuleAddress,
) -> bool {
    let own = function_at(table, address).map(|function| function.entry);
    own.is_some() && branches::call_target(table.binary(), after) == own
}

/// Whose record the frame pointer addresses in a function that switches stacks.
pub(super) enum Owner {
    Itself,
    /// It has no frame of its own, and returns here.
    Caller(ModuleAddress),
}

fn function_at(table: &UnwindTable, address: ModuleAddress) -> Option<GoFunction<'_>> {
    table.go()?.function_at(table.binary(), address)
}

/// `outer` is the return address in the record, and `bias` is what was added to the module's addresses.
pub(super) fn owner_of_record(
    (table, address): (&UnwindTable, ModuleAddress),
    (outer, bias): (ModuleAddress, u64),
    registers: &Registers,
    stack: &impl StackMemory,
) -> Option<Owner> {
    let (binary, own) = (table.binary(), function_at(table, address)?.extent().start);
    let called = branches::call_target(binary, outer).and_then(|it| function_at(table, it));
    let called = called.map(|function| function.extent());
    if called.as_ref().is_some_and(|called| called.start == own) {
        return Some(Owner::Itself);
    }
    let calls_us = |after: &ModuleAddress| branches::call_target(binary, *after) == Some(own);
    let sites = called.iter().flat_map(|it| it.start.0..=it.end.0).map(ModuleAddress);
    let sites = Vec::from_iter(sites.filter(calls_us));
    if let [only] = sites[..] {
        return Some(Owner::Caller(only));
    }
    // Its return address is on the goroutine's stack, just below the frame of its caller.
    let (abi, record) = (registers.abi, registers.get(registers.abi.fp)?);
    let mut found = Vec::new();
    for size in (abi.word..LARGEST_FRAME).step_by(abi.word as usize) {
        let Some(word) = record.checked_sub(size).and_then(|slot| stack.word(abi, slot)) else {
            break;
        };
        let after = ModuleAddress(word.wrapping_sub(bias));
        let call = ModuleAddress(after.0.wrapping_sub(1));
        let frame_size = || function_at(table, call)?.frame_size(call).map(u64::from);
        if calls_us(&after)
            && frame_size() == Some(size)
            && (sites.is_empty() || sites.contains(&after))
        {
            found.push(after);
        }
    }
    match (&found[..], sites.first()) {
        (&[only], _) => Some(Owner::Caller(only)),
        // The function is certain, though not which of its calls this is.
        (_, Some(_)) => called.map(|it| Owner::Caller(ModuleAddress(it.start.0 + 1))),
        // A function that has a frame at this point has made the record, whoever called it.
        ([], None) if keeps_record(table, address) => Some(Owner::Itself),
        _ => None,
    }
}
