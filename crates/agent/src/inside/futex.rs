//! Waits and wake-ups. A lock that nobody waits for makes no system call, and so meets no hook.
//! The recorder tells from a wait's stack whether it is for a lock.

use super::stacks::slot_of_stack;
use super::thread::Thread;
use super::walk::Frame;
use crate::cpu::{
    AFTER_SYSCALL, FRAME_POINTER, FUTEX, PARAMETERS, RESULT, Registers, STACK_POINTER,
    SYSCALL_NUMBER,
};
use crate::record::kind;

const PRIVATE: u32 = 128;
/// By their bits: `WAIT`, `LOCK_PI`, `WAIT_BITSET` and `LOCK_PI2`; `WAKE`, `UNLOCK_PI` and `WAKE_BITSET`.
const WAITS: u32 = 1 << 0 | 1 << 6 | 1 << 9 | 1 << 13;
const WAKES: u32 = 1 << 1 | 1 << 7 | 1 << 10;
const VALUE_HAS_CHANGED: i64 = -11;

/// # Safety
/// The registers must be the thread's own, before a system call.
pub unsafe fn before(thread: Thread, registers: &Registers) {
    let [futex, operation, value, _] = PARAMETERS.map(|number| registers[number % 16]);
    let (bit, is_shared) = (1 << (operation % 32), operation as u32 & PRIVATE == 0);
    if u64::from(registers[SYSCALL_NUMBER] as u32) != FUTEX || bit & (WAITS | WAKES) == 0 {
        return;
    }
    let first = Frame {
        return_address: registers[AFTER_SYSCALL],
        sp: registers[STACK_POINTER],
        fp: registers[FRAME_POINTER],
    };
    // SAFETY: a system call is like a call that saves all registers.
    let Some(slot) = (unsafe { slot_of_stack(thread, first, registers) }) else { return };
    if bit & WAKES != 0 {
        thread.write(kind::WAKING, is_shared.into(), slot, [futex]);
    } else if thread.write(kind::WAITING, is_shared.into(), slot, [futex, value]) {
        thread.fast.waiting.set(first.sp);
    }
}

/// A signal handler may make system calls during a wait.
pub fn after(thread: Thread, registers: &Registers) {
    if thread.fast.waiting.get() == registers[STACK_POINTER] {
        thread.fast.waiting.set(0);
        let has_changed = matches!(registers[RESULT] as i64, 0 | VALUE_HAS_CHANGED);
        thread.write(kind::WOKEN, has_changed.into(), 0, []);
    }
}
