//! Allocations. Of the calls that one passes through, only the outermost counts.
//!
//! A block is recorded after it has been allocated and before it is freed, so the times put the
//! uses of an address in order, whichever threads made them.

use super::stacks::slot_of_stack;
use super::thread::Thread;
use super::walk::Frame;
use super::{blocks, sampling};
use crate::cpu::{self, PARAMETERS, Registers, STACK_POINTER};
use crate::hook::{SIZE_BONUS, Signature};
use crate::record::kind;

/// # Safety
/// The registers must be the thread's own, at the entry of such a function.
pub unsafe fn allocating(thread: Thread, registers: &Registers, signature: Signature) {
    let (Thread { fast, .. }, writer) = (thread, &thread.room.writer);
    let parameter = |position: u8| registers[PARAMETERS[usize::from(position % 4)] % 16];
    // The call before has returned where no hook is.
    if fast.frame.get() != 0 && fast.is_armed.get() != 0 {
        thread.count_as_lost();
    }
    let size = parameter(signature.size).saturating_mul(signature.count.map_or(1, parameter));
    let size = size.saturating_add(SIZE_BONUS);
    let old = signature.old.map_or(0, parameter);
    writer.resized.set(if release(thread, kind::RESIZING, old) { old } else { 0 });
    writer.block_at.set(if signature.stores_block { parameter(0) } else { 0 });
    let shift = match thread.is_exact() {
        // Trampolines then open most calls by themselves, and leave them armed.
        true => Some(0).inspect(|_| fast.countdown.set(u64::MAX)),
        false => sampling::choose(thread, size),
    };
    writer.is_sampled.set(shift.is_some().into());
    writer.sample_shift.set(shift.unwrap_or(0));
    fast.is_armed.set((shift.is_some() || writer.resized.get() != 0).into());
    fast.size.set(size);
    // SAFETY: the caller vouches for the place.
    fast.return_address.set(unsafe { cpu::caller(registers) }.0);
    fast.frame.set(registers[STACK_POINTER]);
}

/// # Safety
/// The registers must be the thread's own, at the `ret` of the open call.
#[inline]
pub unsafe fn returning(thread: Thread, registers: &Registers, result: u64) {
    let writer = &thread.room.writer;
    let size = thread.fast.size.get().wrapping_sub(SIZE_BONUS);
    let block = match (writer.block_at.get(), result) {
        (0, block) => block,
        // SAFETY: the function has just stored it.
        (at, error) if error as u32 == 0 => unsafe { (at as *const u64).read_unaligned() },
        _ => 0,
    };
    let kept = match block {
        // Resizing to nothing frees.
        0 => Some(writer.resized.get())
            .filter(|&old| old != 0 && size != 0 && thread.write(kind::KEPT, 0, 0, [])),
        _ if writer.is_sampled.get() == 0 => None,
        _ => {
            // SAFETY: the caller vouches for the place, at which the function has restored the registers.
            let slot = unsafe {
                let (return_address, sp) = cpu::caller(registers);
                slot_of_stack(
                    thread,
                    Frame { return_address, sp, fp: registers[cpu::FRAME_POINTER] },
                    registers,
                )
            };
            let shift = writer.sample_shift.get() as u8;
            let record = |slot| thread.write(kind::ALLOCATED, shift, slot, [block, size]);
            slot.is_some_and(record).then_some(block)
        }
    };
    if let Some(block) = kept.filter(|_| !thread.is_exact()) {
        blocks::add(thread.process, block);
    }
    close_call(thread);
}

#[inline]
pub fn close_call(thread: Thread) {
    thread.room.writer.block_at.set(0);
    thread.room.writer.resized.set(0);
    thread.fast.is_armed.set(thread.is_exact().into());
    thread.fast.frame.set(0);
}

#[inline]
pub fn freeing(thread: Thread, registers: &Registers) {
    release(thread, kind::FREED, registers[PARAMETERS[0]]);
}

#[inline]
fn release(thread: Thread, kind: u8, block: u64) -> bool {
    block != 0
        && (thread.is_exact() || blocks::remove(thread.process, block))
        && thread.write(kind, 0, 0, [block])
}
