//! aarch64. `_mcount` is an ordinary call, so the scratch registers are free.

use core::arch::{asm, naked_asm};

use super::fast_path_asm;

/// Where `ucontext_t` has `pc`.
pub const PC_IN_CONTEXT: usize = 440;

pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: reading this register has no effect.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags))
    };
    pointer
}

/// The names of the hooks, here and in libc.
#[cfg(not(artifact = "object"))]
pub const HOOKS: [(&[u8], extern "C" fn()); 1] = [(b"_mcount", _mcount)];

/// The kernel has its own place for a signal handler to return to.
pub fn signal_return() -> Option<usize> {
    None
}

#[cfg(artifact = "object")]
core::arch::global_asm!(".hidden _mcount");

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _mcount() {
    fast_path_asm!(
        ".cfi_startproc",
        // `bti c`
        "hint #34",
        // GCC passes the site in x0, and Clang only from version 20. Both keep a frame record under
        // -pg, where it may be signed.
        "ldr x0, [x29, #8]",
        "and x0, x0, #0xffffffffffff",
        "adrp x15, {this}",
        "add x15, x15, :lo12:{this}",
        "ldr x9, [x15]",
        "cbz x9, 5f",
        "mov w12, #({multiplier} & 0xffff)",
        "movk w12, #({multiplier} >> 16), lsl #16",
        "mrs x10, tpidr_el0",
        "mul w11, w10, w12",
        "lsr w11, w11, #{slot_shift}",
        "ldr x9, [x9, x11, lsl #3]",
        // Find the thread.
        "2: cbz x9, 5f",
        "ldr x11, [x9, #{owner}]",
        "cmp x10, x11",
        "b.ne 8f",
        "add w11, w0, w30",
        "mul w11, w11, w12",
        "rev w11, w11",
        "ldr x10, [x9, #{mask}]",
        "and x11, x11, x10",
        "ldr x9, [x9, #{buckets}]",
        "ldr x9, [x9, x11, lsl #3]",
        // Find the record.
        "3: cbz x9, 5f",
        "ldr x10, [x9, #{site}]",
        "ldr x11, [x9, #{target}]",
        "cmp x10, x0",
        "ccmp x11, x30, #0, eq",
        "b.ne 4f",
        // The store fails if a signal handler came in between.
        "add x9, x9, #{count}",
        "6: ldxr x10, [x9]",
        "add x10, x10, #1",
        "stxr w11, x10, [x9]",
        "cbnz w11, 6b",
        "7: ret",
        "4: ldr x9, [x9, #{next}]",
        "b 3b",
        "8: ldr x9, [x9, #{next_in_slot}]",
        "b 2b",
        "5: ldrb w9, [x15, #{is_paused}]",
        "cbnz w9, 7b",
        "mov x1, x30",
        "b {slowly}",
        ".cfi_endproc",
        ; slowly = sym crate::instance::count_slowly
    )
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _mcleanup() {
    naked_asm!(".cfi_startproc", "hint #34", "mov x0, x30", "b {}", ".cfi_endproc", sym crate::api::clean_up)
}
