//! The code that every translation shares. It is assembled with arcprof, and copied from here.
//!
//! No register is free, so added code parks `x16` and `x30` below the stack pointer, at `FRAME`, and
//! then calls a routine with `bl`. A routine keeps the flags and all other registers. No handler
//! runs while something is parked, since we first step the thread out of the added code.

use std::ops::Range;

use crate::blocks::slots::*;

/// From the stack pointer. It spares the 128 bytes below that, of which Go uses some. The first store
/// is the lowest, so that only it can fault.
pub const FRAME: i64 = -224;
/// Where a request keeps `x0` to `x3`, `x8` and then the signal mask.
pub const REQUEST_FRAME: i64 = FRAME + 48;

/// The bits of the thread pointer that are a thread's index in the directory of slots.
pub const INDEX_SHIFT: u32 = 12;
pub const INDEX_BITS: u32 = 24;

/// Offsets in the copy. It starts with four words: where the original code starts, its length, the
/// address of a table with 32 bits for each instruction, and that of the directory.
pub const CALL: u64 = 32;
pub const INSIDE_BLOCK: u64 = 64;
pub const JUMP: u64 = 256;
pub const JUMP_WITH_SITE: u64 = 288;
/// Each of these stops the thread, for us to do something and send it back to `x30`.
pub const REQUESTS: [(Request, u64); 3] =
    [(Request::Slot, ASK_FOR_SLOT), (Request::Code, ASK_FOR_CODE), (Request::Hook, HOOK)];
pub const ASK_FOR_SLOT: u64 = 512;
const ASK_FOR_CODE: u64 = 560;
pub const HOOK: u64 = 608;
/// Offsets in a request: the system call that changes the signal mask, and the trap.
pub const REQUEST_SYSCALL: u64 = 32;
pub const REQUEST_TRAP: u64 = 36;
pub const SIZE: usize = 656;

/// In the table, for what is not known to be code. A function has the offset of the last instruction
/// of its prologue, and anything else 0.
pub const UNKNOWN: u32 = 1;

#[derive(Clone, Copy)]
pub enum Request {
    /// The directory has no slot for the thread, which wants it in `x16`.
    Slot,
    /// The address in `x0` is about to be executed, and was not known to be code.
    Code,
    /// The thread is at the loader's hook.
    Hook,
}

std::arch::global_asm!(
    ".pushsection .rodata.arcprof_step_routines, \"a\"",
    ".globl arcprof_step_routines",
    ".hidden arcprof_step_routines",
    ".balign 16",
    "arcprof_step_routines:",
    ".Lstep_start: .quad 0",
    ".Lstep_length: .quad 0",
    ".Lstep_table: .quad 0",
    ".Lstep_directory: .quad 0",

    ".macro arcprof_step_save",
    "stp x0, x1, [sp, #{FRAME} + 16]",
    "stp x2, x3, [sp, #{FRAME} + 32]",
    ".endm",
    // Puts the slot in `x16`, and changes `x2`.
    ".macro arcprof_step_find_slot",
    "mrs x16, tpidr_el0",
    "ubfx x16, x16, #{INDEX_SHIFT}, #{INDEX_BITS}",
    "ldr x2, .Lstep_directory",
    "ldr x16, [x2, x16, lsl #3]",
    "cbnz x16, 9f",
    "mov x2, x30",
    "bl .Lstep_ask_for_slot",
    "mov x30, x2",
    "9:",
    ".endm",
    // A trap while SIGTRAP is blocked would remove the program's handler, so this unblocks it.
    ".macro arcprof_step_request",
    "stp x0, x1, [sp, #{REQUEST_FRAME}]",
    "stp x2, x3, [sp, #{REQUEST_FRAME} + 16]",
    "stur x8, [sp, #{REQUEST_FRAME} + 32]",
    "mov x0, #{SIG_SETMASK}",
    "adr x1, .Lstep_mask",
    "sub x2, sp, #-({REQUEST_FRAME} + 40)",
    "mov x3, #8",
    "mov x8, #{SYS_RT_SIGPROCMASK}",
    "svc #0",
    "brk #0",
    ".endm",

    // Counts a call from the program's return address to the function whose prologue this is.
    ".org arcprof_step_routines + {CALL}",
    "arcprof_step_save",
    "ldur x0, [sp, #{FRAME} + 8]",
    "mov x1, x30",
    "b .Lstep_count",

    // Counts an entry into the middle of a block, at the target of the `b` at `x30 + 4`.
    ".org arcprof_step_routines + {INSIDE_BLOCK}",
    "arcprof_step_save",
    "mov x0, #{INSIDE_BLOCK_SITE}",
    "ldr w1, [x30, #4]",
    "sbfiz x1, x1, #2, #26",
    "add x1, x1, x30",
    "add x1, x1, #4",
    // Counts the arc from `x0` to `x1`.
    ".Lstep_count:",
    "arcprof_step_find_slot",
    "add x2, x0, x1",
    "and x2, x2, #(4 << {ARC_HASH_BITS}) - 4",
    "add x2, x2, #{ARC_CHAINS}",
    "add x2, x16, x2",
    "2: ldr w3, [x2]",
    "cbz w3, 4f",
    "add x2, x16, x3",
    "ldr x3, [x2, #8]",
    "eor x3, x3, x0",
    "cbnz x3, 2b",
    "ldr x3, [x2, #16]",
    "eor x3, x3, x1",
    "cbnz x3, 2b",
    "3: ldr x3, [x2, #24]",
    "add x3, x3, #1",
    "str x3, [x2, #24]",
    ".Lstep_leave:",
    "ldp x0, x1, [sp, #{FRAME} + 16]",
    "ldp x2, x3, [sp, #{FRAME} + 32]",
    "ret",
    // A new arc joins the end of its chain.
    "4: ldr w3, [x16, #{ARC_BYTES_USED}]",
    "sub x3, x3, #{ARC_BYTES}",
    "tbz x3, #63, 5f",
    "add x3, x3, #{ARC_BYTES}",
    "add x3, x3, #{ARC_SIZE}",
    "str w3, [x16, #{ARC_BYTES_USED}]",
    "sub x3, x3, #{ARC_SIZE}",
    "add x3, x3, #{ARCS}",
    "str w3, [x2]",
    "add x2, x16, x3",
    "stp x0, x1, [x2, #8]",
    "b 3b",
    "5: add x2, x16, #{LOST_CALLS} - 24",
    "b 3b",

    // Comes before a jump to `x16`. It has unknown code copied, and notes where the module is left.
    ".org arcprof_step_routines + {JUMP}",
    "arcprof_step_save",
    "mov x3, #0",
    "b 2f",
    // The word at `x30 + 8` is the offset of the jump's end in the original. If a function starts at
    // `x16`, this counts a call from there, and returns into the function's prologue instead.
    ".org arcprof_step_routines + {JUMP_WITH_SITE}",
    "arcprof_step_save",
    "ldr w3, [x30, #8]",
    "2: and x0, x16, #~3",
    "3: ldr x2, .Lstep_start",
    "sub x1, x0, x2",
    "ldr x2, .Lstep_length",
    "sub x2, x1, x2",
    "bic x2, x2, x1",
    "tbz x2, #63, 5f",
    "ldr x2, .Lstep_table",
    "ldr w1, [x2, x1]",
    "cbz w1, .Lstep_leave",
    "tbnz w1, #0, 4f",
    "cbz w3, .Lstep_leave",
    "ldr x0, .Lstep_start",
    "add x0, x0, x3",
    "adr x30, .Lstep_start",
    "add x30, x30, x1",
    "mov x1, x30",
    "b .Lstep_count",
    "4: mov x1, x30",
    "bl .Lstep_ask_for_code",
    "mov x30, x1",
    "b 3b",
    // The address is outside this module. We look at the end whether it was in any other.
    "5: arcprof_step_find_slot",
    "ubfx x1, x0, #12, #{EXIT_BITS}",
    "add x16, x16, #{EXITS}",
    "str x0, [x16, x1, lsl #3]",
    "b .Lstep_leave",

    ".org arcprof_step_routines + {ASK_FOR_SLOT}",
    ".Lstep_ask_for_slot: arcprof_step_request",
    ".org arcprof_step_routines + {ASK_FOR_CODE}",
    ".Lstep_ask_for_code: arcprof_step_request",
    ".org arcprof_step_routines + {HOOK}",
    "arcprof_step_request",
    ".Lstep_mask: .quad ~(1 << ({SIGTRAP} - 1))",
    ".org arcprof_step_routines + {SIZE}",
    ".popsection",
    FRAME = const FRAME,
    REQUEST_FRAME = const REQUEST_FRAME,
    INDEX_SHIFT = const INDEX_SHIFT,
    INDEX_BITS = const INDEX_BITS,
    CALL = const CALL,
    INSIDE_BLOCK = const INSIDE_BLOCK,
    JUMP = const JUMP,
    JUMP_WITH_SITE = const JUMP_WITH_SITE,
    ASK_FOR_SLOT = const ASK_FOR_SLOT,
    ASK_FOR_CODE = const ASK_FOR_CODE,
    HOOK = const HOOK,
    SIZE = const SIZE,
    SYS_RT_SIGPROCMASK = const libc::SYS_rt_sigprocmask,
    SIG_SETMASK = const libc::SIG_SETMASK,
    SIGTRAP = const libc::SIGTRAP,
    EXITS = const EXITS,
    EXIT_BITS = const EXIT_COUNT.ilog2(),
    INSIDE_BLOCK_SITE = const INSIDE_BLOCK_SITE,
    ARC_BYTES_USED = const ARC_BYTES_USED,
    LOST_CALLS = const LOST_CALLS,
    ARC_CHAINS = const ARC_CHAINS,
    ARC_HASH_BITS = const ARC_HASH_BITS,
    ARCS = const ARCS,
    ARC_SIZE = const ARC_SIZE,
    ARC_BYTES = const ARC_BYTES,
);

// SAFETY: the assembly above defines it, read-only and with this size.
unsafe extern "C" {
    safe static arcprof_step_routines: [u8; SIZE];
}

pub fn routines(original: Range<u64>, table: u64, directory: u64) -> Vec<u8> {
    let words = [original.start, original.end - original.start, table, directory];
    let words = words.map(u64::to_le_bytes);
    let words = words.as_flattened();
    [words, &arcprof_step_routines[words.len()..]].concat()
}
