//! The code that every translation shares. It is assembled with arcprof, and copied from here.
//!
//! All routines leave the registers, the flags and the stack as they were. Each expects the
//! program's `rax` in `SAVED_RAX`.

use super::threads::*;
use crate::blocks::slots::*;

/// Offsets in the copy. It starts with three words: where the original code starts, its length,
/// and the address of a table that has, for each byte of it, the offset of its translation from the
/// routines, or 0.
pub const RETURN: u64 = 64;
pub const CALL: u64 = 256;
pub const DISPATCH: u64 = 512;
/// A trap, for addresses that we must look at first.
pub const MISS: u64 = 1088;
/// Stops the thread at the loader's hook. We restore its registers, and send it on to `TARGET`.
pub const HOOK: u64 = 1104;
/// The `syscall` that changes its signal mask, and the trap that follows.
pub const HOOK_SYSCALL: u64 = 1216;
pub const HOOK_TRAP: u64 = 1218;
const SIZE: usize = 1232;

/// Set in a table entry that leads past the counter of its block.
pub const INSIDE_BLOCK: u32 = 1 << 31;
/// Set in a table entry that leads to the start of a function.
pub const FUNCTION: u32 = 1 << 30;

std::arch::global_asm!(
    ".pushsection .rodata.arcprof_step_routines, \"a\"",
    ".globl arcprof_step_routines",
    ".hidden arcprof_step_routines",
    "arcprof_step_routines:",
    ".Lstep_start: .quad 0",
    ".Lstep_length: .quad 0",
    ".Lstep_table: .quad 0",

    // Returns to the address in `rax`, which has been popped. The processor predicts the `ret`,
    // since the copy of a call is a call. Its landing restores `rax` and the word on the stack.
    ".org arcprof_step_routines + {RETURN}, 0xcc",
    "mov gs:[{SAVED_RCX}], rcx",
    "movzx ecx, al",
    "mov rcx, gs:[8 * rcx + {RETURN_KEYS}]",
    "lea rcx, [rcx + rax + {KEY_BIAS}]",
    "jrcxz 3f",
    // This `ret` keeps the prediction of the outer returns in step.
    "lea rcx, [rip + 2f]",
    "push rcx",
    "ret",
    "3: movzx ecx, al",
    "push qword ptr gs:[8 * rcx + {RETURN_TARGETS}]",
    "mov rcx, gs:[{SAVED_RCX}]",
    "ret",
    "2: mov [rsp - 8], rax",
    "mov rcx, gs:[{SAVED_RCX}]",
    "mov qword ptr gs:[{SITE}], 0",
    "jmp .Lstep_dispatch",

    // Keeps the address in `rax` in `rdx`, and frees `rax`, `rcx` and the flags.
    ".macro arcprof_step_save",
    "mov gs:[{SAVED_RCX}], rcx",
    "mov gs:[{SAVED_RDX}], rdx",
    "mov rdx, rax",
    "lahf",
    "seto al",
    "mov gs:[{SAVED_FLAGS}], eax",
    ".endm",
    // Adding to the saved overflow flag overflows exactly if it was set.
    ".macro arcprof_step_go_to_target",
    "mov eax, gs:[{SAVED_FLAGS}]",
    "add al, 0x7f",
    "sahf",
    "mov rax, gs:[{SAVED_RAX}]",
    "mov rcx, gs:[{SAVED_RCX}]",
    "mov rdx, gs:[{SAVED_RDX}]",
    "jmp qword ptr gs:[{TARGET}]",
    ".endm",
    // Puts in `rcx` the offset of the chain for the arc from `rax` to `rdx`, less `ARC_CHAINS`.
    ".macro arcprof_step_hash_arc",
    "lea ecx, [rdx + 4 * rax]",
    "and ecx, (4 << {ARC_HASH_BITS}) - 4",
    ".endm",

    // Like `DISPATCH`, with the return address as the site. An arc that has been taken before leads
    // straight to the callee's copy, in whichever module.
    ".org arcprof_step_routines + {CALL}, 0xcc",
    "arcprof_step_save",
    "mov rax, [rsp]",
    "arcprof_step_hash_arc",
    "mov ecx, gs:[rcx + {ARC_CHAINS}]",
    "3: test ecx, ecx",
    "jz 2f",
    "cmp gs:[rcx + 8], rax",
    "jne 4f",
    "cmp gs:[rcx + 16], rdx",
    "jne 4f",
    "movsxd rax, dword ptr gs:[rcx + 4]",
    "test eax, eax",
    "jz 2f",
    "add rax, rdx",
    "mov gs:[{TARGET}], rax",
    "inc qword ptr gs:[rcx + 24]",
    "arcprof_step_go_to_target",
    "4: mov ecx, gs:[rcx]",
    "jmp 3b",
    "2: mov qword ptr gs:[{SITE}], 0",
    "jmp .Lstep_look_up",

    // Goes to the translation of the address in `rax`, or else to that address. If a function starts
    // there, it counts a call from `SITE`.
    ".org arcprof_step_routines + {DISPATCH}, 0xcc",
    ".Lstep_dispatch:",
    "arcprof_step_save",
    ".Lstep_look_up:",
    "mov gs:[{WANTED}], rdx",
    "mov gs:[{TARGET}], rdx",
    "mov rcx, rdx",
    "sub rcx, [rip + .Lstep_start]",
    "cmp rcx, [rip + .Lstep_length]",
    "jae .Lstep_outside",
    "mov rax, [rip + .Lstep_table]",
    "mov eax, [rax + 4 * rcx]",
    "test eax, eax",
    "jz .Lstep_leave",
    "mov ecx, eax",
    "and ecx, {FUNCTION} - 1",
    "mov gs:[{TARGET}], rcx",
    "lea rcx, [rip + .Lstep_start]",
    "add gs:[{TARGET}], rcx",
    "cmp eax, {FUNCTION}",
    "jae .Lstep_count",
    "cmp eax, {MISS}",
    "je .Lstep_leave",
    "movzx ecx, dx",
    "mov rax, gs:[{TARGET}]",
    "mov gs:[8 * rcx + {JUMP_TARGETS}], rax",
    "lea rax, [rdx + {KEY_BIAS}]",
    "neg rax",
    "mov gs:[8 * rcx + {JUMP_KEYS}], rax",
    "jmp .Lstep_leave",
    // The address is outside this module. We look at the end whether it was in any other.
    ".Lstep_outside:",
    "mov ecx, edx",
    "shr ecx, 12",
    "and ecx, {EXIT_COUNT} - 1",
    "mov gs:[8 * rcx + {EXITS}], rdx",
    "jmp .Lstep_leave",
    ".Lstep_count:",
    "test eax, eax",
    "mov rax, {INSIDE_BLOCK_SITE}",
    "js 2f",
    "mov rax, gs:[{SITE}]",
    "test rax, rax",
    "jnz 2f",
    "mov rax, [rsp]",
    "2: arcprof_step_hash_arc",
    "add ecx, {ARC_CHAINS}",
    "6: cmp dword ptr gs:[rcx], 0",
    "je 4f",
    "mov ecx, gs:[rcx]",
    "cmp gs:[rcx + 8], rax",
    "jne 6b",
    "cmp gs:[rcx + 16], rdx",
    "jne 6b",
    "3: mov rax, gs:[{TARGET}]",
    "sub eax, edx",
    "mov gs:[rcx + 4], eax",
    "inc qword ptr gs:[rcx + 24]",
    ".Lstep_leave:",
    "arcprof_step_go_to_target",
    // A new arc joins the end of its chain.
    "4: mov edx, gs:[{ARC_BYTES_USED}]",
    "cmp edx, {ARC_BYTES}",
    "jae 5f",
    "add dword ptr gs:[{ARC_BYTES_USED}], {ARC_SIZE}",
    "add edx, {ARCS}",
    "mov gs:[rcx], edx",
    "mov ecx, edx",
    "mov rdx, gs:[{WANTED}]",
    "mov gs:[rcx + 8], rax",
    "mov gs:[rcx + 16], rdx",
    "jmp 3b",
    "5: inc qword ptr gs:[{LOST_CALLS}]",
    "jmp .Lstep_leave",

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
    RETURN = const RETURN,
    CALL = const CALL,
    FUNCTION = const FUNCTION,
    KEY_BIAS = const KEY_BIAS,
    RETURN_KEYS = const RETURN_KEYS,
    RETURN_TARGETS = const RETURN_TARGETS,
    JUMP_KEYS = const JUMP_KEYS,
    JUMP_TARGETS = const JUMP_TARGETS,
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
