//! The code that every translation shares. It is assembled with arcprof, and copied from here.
//!
//! No routine touches the stack, and all leave the registers and flags as they were. Each
//! expects the program's `rax` in `SAVED_RAX`.

use super::slots::*;

/// Offsets in the copy. It starts with three words: where the original code starts, its length,
/// and the address of a table that has, for each byte of it, the offset of its translation from the
/// table, or 0.
pub const DISPATCH: u64 = 32;
pub const COUNT_CALL: u64 = 384;
/// A trap, for addresses that we must look at first.
pub const MISS: u64 = 704;
/// Stops the thread at the loader's hook. We restore its registers, and send it on to `TARGET`.
pub const HOOK: u64 = 720;
/// The `syscall` that changes its signal mask, and the trap that follows.
pub const HOOK_SYSCALL: u64 = 832;
pub const HOOK_TRAP: u64 = 834;
const SIZE: usize = 848;

/// Set in a table entry that leads past the counter of its block.
pub const INSIDE_BLOCK: u32 = 1 << 31;
/// The site of the arcs that count such entries.
pub const INSIDE_BLOCK_SITE: i64 = -1;

std::arch::global_asm!(
    ".pushsection .rodata.arcprof_step_routines, \"a\"",
    ".globl arcprof_step_routines",
    ".hidden arcprof_step_routines",
    "arcprof_step_routines:",
    ".Lstep_start: .quad 0",
    ".Lstep_length: .quad 0",
    ".Lstep_table: .quad 0",

    // Goes to the translation of the address in `rax`, or else to that address.
    ".org arcprof_step_routines + {DISPATCH}, 0xcc",
    "mov gs:[{WANTED}], rax",
    "mov gs:[{TARGET}], rax",
    "mov gs:[{SAVED_RCX}], rcx",
    "mov rcx, rax",
    "lahf",
    "seto al",
    "sub rcx, [rip + .Lstep_start]",
    "cmp rcx, [rip + .Lstep_length]",
    "jae 3f",
    "shl rcx, 2",
    "add rcx, [rip + .Lstep_table]",
    "mov ecx, [rcx]",
    "test ecx, ecx",
    "jz 2f",
    "js 4f",
    "add rcx, [rip + .Lstep_table]",
    "mov gs:[{TARGET}], rcx",
    // Adding to the saved overflow flag overflows exactly if it was set.
    "2: add al, 0x7f",
    "sahf",
    "mov rax, gs:[{SAVED_RAX}]",
    "mov rcx, gs:[{SAVED_RCX}]",
    "jmp qword ptr gs:[{TARGET}]",
    // The address is outside this module. We look at the end whether it was in any other.
    "3: mov gs:[{SAVED_RDX}], rdx",
    "mov rdx, gs:[{WANTED}]",
    "mov ecx, edx",
    "shr ecx, 12",
    "and ecx, {EXIT_COUNT} - 1",
    "mov gs:[8 * rcx + {EXITS}], rdx",
    "mov rdx, gs:[{SAVED_RDX}]",
    "jmp 2b",
    "4: btr ecx, 31",
    "add rcx, [rip + .Lstep_table]",
    "mov qword ptr gs:[{SITE}], {INSIDE_BLOCK_SITE}",
    "add al, 0x7f",
    "sahf",
    "mov rax, rcx",
    "mov rcx, gs:[{SAVED_RCX}]",
    "jmp .Lstep_count_call",

    // Counts a call from `SITE` to the block in `rax`, and goes there.
    ".org arcprof_step_routines + {COUNT_CALL}, 0xcc",
    ".Lstep_count_call:",
    "mov gs:[{TARGET}], rax",
    "mov gs:[{SAVED_RCX}], rcx",
    "mov gs:[{SAVED_RDX}], rdx",
    "lahf",
    "seto al",
    "mov gs:[{SAVED_FLAGS}], rax",
    "mov rax, gs:[{TARGET}]",
    "mov rdx, gs:[{SITE}]",
    "test rdx, rdx",
    "jnz 2f",
    "mov rdx, [rsp]",
    "2: imul ecx, edx, 0x2545f491",
    "add ecx, eax",
    "imul ecx, ecx, 0x2545f491",
    "shr ecx, 32 - {ARC_HASH_BITS}",
    "lea ecx, [4 * rcx + {ARC_CHAINS}]",
    "3: cmp dword ptr gs:[rcx], 0",
    "je 6f",
    "mov ecx, gs:[rcx]",
    "cmp gs:[rcx + 8], rdx",
    "jne 3b",
    "cmp gs:[rcx + 16], rax",
    "jne 3b",
    "4: inc qword ptr gs:[rcx + 24]",
    "5: mov rax, gs:[{SAVED_FLAGS}]",
    "add al, 0x7f",
    "sahf",
    "mov rax, gs:[{SAVED_RAX}]",
    "mov rcx, gs:[{SAVED_RCX}]",
    "mov rdx, gs:[{SAVED_RDX}]",
    "jmp qword ptr gs:[{TARGET}]",
    // A new arc joins the end of its chain.
    "6: mov eax, gs:[{ARC_BYTES_USED}]",
    "cmp eax, {ARC_BYTES}",
    "jae 7f",
    "add dword ptr gs:[{ARC_BYTES_USED}], {ARC_SIZE}",
    "add eax, {ARCS}",
    "mov gs:[rcx], eax",
    "mov ecx, eax",
    "mov rax, gs:[{TARGET}]",
    "mov gs:[rcx + 8], rdx",
    "mov gs:[rcx + 16], rax",
    "jmp 4b",
    "7: inc qword ptr gs:[{LOST_CALLS}]",
    "jmp 5b",

    ".org arcprof_step_routines + {MISS}, 0xcc",
    "int3",

    // A trap while SIGTRAP is blocked would remove the program's handler, so this unblocks it.
    ".org arcprof_step_routines + {HOOK}, 0xcc",
    "mov gs:[{HOOK_REGISTERS}], rcx",
    "mov gs:[{HOOK_REGISTERS} + 8], rdx",
    "mov gs:[{HOOK_REGISTERS} + 16], rsi",
    "mov gs:[{HOOK_REGISTERS} + 24], rdi",
    "mov gs:[{HOOK_REGISTERS} + 32], r10",
    "mov gs:[{HOOK_REGISTERS} + 40], r11",
    "mov eax, {SYS_RT_SIGPROCMASK}",
    "mov edi, {SIG_SETMASK}",
    "lea rsi, [rip + 2f]",
    "mov rdx, gs:[{OWN_ADDRESS}]",
    "lea rdx, [rdx + {SAVED_MASK}]",
    "mov r10d, 8",
    ".org arcprof_step_routines + {HOOK_SYSCALL}, 0x90",
    "syscall",
    "int3",
    "2: .quad ~(1 << ({SIGTRAP} - 1))",
    ".org arcprof_step_routines + {SIZE}, 0xcc",
    ".popsection",
    DISPATCH = const DISPATCH,
    COUNT_CALL = const COUNT_CALL,
    MISS = const MISS,
    HOOK = const HOOK,
    HOOK_SYSCALL = const HOOK_SYSCALL,
    HOOK_REGISTERS = const HOOK_REGISTERS,
    OWN_ADDRESS = const OWN_ADDRESS,
    SAVED_MASK = const SAVED_MASK,
    SYS_RT_SIGPROCMASK = const libc::SYS_rt_sigprocmask,
    SIG_SETMASK = const libc::SIG_SETMASK,
    SIGTRAP = const libc::SIGTRAP,
    EXITS = const EXITS,
    EXIT_COUNT = const EXIT_COUNT,
    INSIDE_BLOCK_SITE = const INSIDE_BLOCK_SITE,
    SIZE = const SIZE,
    SAVED_RAX = const SAVED_RAX,
    SAVED_RCX = const SAVED_RCX,
    SAVED_RDX = const SAVED_RDX,
    SAVED_FLAGS = const SAVED_FLAGS,
    TARGET = const TARGET,
    WANTED = const WANTED,
    SITE = const SITE,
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

pub fn routines(original: std::ops::Range<u64>, table: u64) -> Vec<u8> {
    let words = [original.start, original.end - original.start, table].map(u64::to_le_bytes);
    let words = words.as_flattened();
    [words, &arcprof_step_routines[words.len()..]].concat()
}
