//! The agent's entry.

mod blocks;
mod futex;
mod heap;
mod rules;
mod sampling;
mod stacks;
mod thread;
mod walk;

use crate::cpu::{PARAMETERS, RESULT, Registers, STACK_POINTER};
use crate::hook::Hook;
use crate::memory::Process;
use crate::record::kind;
use thread::Thread;

#[cfg(in_process)]
crate::entry_point!(handle);

/// A signal handler that runs this far above an interrupted hook has a stack of its own.
const LARGEST_STACK: u64 = 8 << 20;

/// # Safety
/// The registers must be the thread's own at that hook, and `table` the offset of its table.
pub unsafe extern "C" fn handle(registers: &Registers, hook: u32, table: u64, process: &Process) {
    // SAFETY: the caller vouches for the table.
    let Some(thread) = (unsafe { Thread::new(process, table) }) else { return };
    let (sp, busy_at) = (registers[STACK_POINTER], &thread.room.writer.busy_at);
    // A handler that has left by `longjmp` is no longer below the hook that it interrupted.
    if busy_at.get() != 0 && sp.wrapping_sub(busy_at.get()) >= LARGEST_STACK {
        if matches!(Hook::of_number(hook), Hook::Allocating(_) | Hook::Freeing) {
            thread.count_as_lost();
        }
        return;
    }
    busy_at.set(sp);
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
    if thread.is_wanted() {
        // SAFETY: each gets the registers of its own kind of place.
        unsafe {
            match Hook::of_number(hook) {
                hook @ (Hook::Returning | Hook::Filling) => {
                    let result = if hook == Hook::Filling { PARAMETERS[0] } else { RESULT };
                    heap::returning(thread, registers, registers[result % 16]);
                }
                Hook::Freeing => heap::freeing(thread, registers),
                Hook::Allocating(signature) => heap::allocating(thread, registers, signature),
                Hook::Throwing => heap::close_call(thread),
                Hook::Exiting => _ = thread.write(kind::EXITING, 0, 0, []),
                Hook::Syscall => futex::before(thread, registers),
                Hook::AfterSyscall => futex::after(thread, registers),
            }
        }
    }
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
    busy_at.set(0);
}
