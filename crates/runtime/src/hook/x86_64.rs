//! x86-64. Only r11 and the flags are free; r10 may hold a nested function's static chain.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicU8;

use super::fast_path_asm;

/// Where `ucontext_t` has `rip`.
pub const PC_IN_CONTEXT: usize = 168;

pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at the start of the block that it points to.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

/// The names of the hooks, here and in libc.
#[cfg(not(artifact = "object"))]
pub const HOOKS: [(&[u8], extern "C" fn()); 3] =
    [(b"mcount", mcount), (b"_mcount", _mcount), (b"__fentry__", __fentry__)];

/// Where a signal handler returns to. Unwinders know it by these very bytes, if they find no
/// call-frame information for the byte before.
pub fn signal_return() -> Option<usize> {
    #[unsafe(naked)]
    extern "C" fn after_nop() {
        naked_asm!("nop", ".byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0", "syscall")
    }
    Some(after_nop as *const () as usize + 1)
}

#[cfg(artifact = "object")]
core::arch::global_asm!(".hidden mcount, _mcount, __fentry__, {}, {}", sym after_push, sym slow_path);

/// `$site` is where the profiled function's return address lies. Ours is at `[rsp]`.
macro_rules! hook {
    ($site:literal, [$($entry:literal,)*], [$($aside:literal,)*] $($operands:tt)*) => {
        fast_path_asm!(
            ".p2align 6",
            ".cfi_startproc",
            "endbr64",
            $($entry,)*
            "7: mov r11, [rip + {this}]",
            "test r11, r11",
            "jz 6f",
            "mov [rsp - 8], r10",
            "imul r10d, dword ptr fs:[0], {multiplier}",
            "shr r10d, {slot_shift}",
            "mov r11, [r11 + r10 * 8]",
            "mov r10, fs:[0]",
            // Find the thread.
            "2: test r11, r11",
            "jz 5f",
            "cmp r10, [r11 + {owner}]",
            "jne 8f",
            concat!("mov r10d, ", $site),
            "add r10d, [rsp]",
            "imul r10d, r10d, {multiplier}",
            "bswap r10d",
            "and r10d, [r11 + {mask}]",
            "mov r11, [r11 + {buckets}]",
            "mov r11, [r11 + r10 * 8]",
            // Find the record.
            "3: test r11, r11",
            "jz 5f",
            concat!("mov r10, ", $site),
            "cmp r10, [r11 + {site}]",
            "jne 4f",
            "mov r10, [rsp]",
            "cmp r10, [r11 + {target}]",
            "jne 4f",
            // One instruction, so a signal handler cannot come between the read and the write.
            "add qword ptr [r11 + {count}], 1",
            "mov r10, [rsp - 8]",
            "ret",
            "4: mov r11, [r11 + {next}]",
            "jmp 3b",
            "8: mov r11, [r11 + {next_in_slot}]",
            "jmp 2b",
            "5: mov r10, [rsp - 8]",
            "6: cmp byte ptr [rip + {this} + {is_paused}], 0",
            concat!("mov r11, ", $site),
            "je {slow_path}",
            "ret",
            $($aside,)*
            ".cfi_endproc",
            ; slow_path = sym slow_path, $($operands)*
        )
    };
}

/// Called after the prologue, which has set up a frame pointer.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn mcount() {
    hook!("[rbp + 8]", [], [])
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _mcount() {
    hook!("[rbp + 8]", [], [])
}

/// Called before the prologue, with `-mfentry`. GCC's nested functions push r10 first, and are
/// known by the `pop r10` that follows the call.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn __fentry__() {
    hook!(
        "[rsp + 8]",
        ["cmp r10, [rsp + 8]", "je 9f",],
        ["9: mov r11, [rsp]", "cmp word ptr [r11], 0x5a41", "jne 7b", "jmp {after_push}",]
        after_push = sym after_push
    )
}

#[unsafe(naked)]
extern "C" fn after_push() {
    hook!("[rsp + 16]", [], [])
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _mcleanup() {
    naked_asm!(".cfi_startproc", "endbr64", "mov rdi, [rsp]", "jmp {}", ".cfi_endproc", sym crate::api::clean_up)
}

// Without this mark the linker would drop it from the module that the runtime is linked into.
// build.rs has the compiler start each function that may be called indirectly with `endbr64`.
core::arch::global_asm!(
    ".pushsection .note.gnu.property, \"a\", @note",
    ".balign 8",
    ".long 4, 16, 5",
    ".asciz \"GNU\"",
    // Indirect branch tracking and shadow stacks.
    ".long 0xc0000002, 4, 3, 0",
    ".popsection",
);

/// 0 until `cpuid`, which is slow in a virtual machine, has been asked; then 1, or 3 with `xsave`.
static VECTOR_SUPPORT: AtomicU8 = AtomicU8::new(0);

/// Takes the call site in r11. libc's string functions change the upper halves of the vector
/// registers, so those are saved whole.
#[unsafe(naked)]
extern "C" fn slow_path() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rbx",
        ".cfi_offset rbx, -24",
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10",
        "push \\register",
        ".endr",
        "sub rsp, {area}",
        "and rsp, -64",
        "movzx ebx, byte ptr [rip + {support}]",
        "test ebx, ebx",
        "jnz 2f",
        "mov eax, 1",
        "cpuid",
        "mov ebx, ecx",
        "shr ebx, 26",
        "and ebx, 2",
        "or ebx, 1",
        "mov [rip + {support}], bl",
        "2: mov rdi, r11",
        "mov rsi, [rbp + 8]",
        "cmp ebx, 1",
        "je 3f",
        // `xrstor` faults unless the rest of the area's header is zero.
        "xor edx, edx",
        ".irp offset, 512, 520, 528, 536, 544, 552, 560, 568",
        "mov [rsp + \\offset], rdx",
        ".endr",
        "mov eax, {parts}",
        "xsave [rsp]",
        "call {count}",
        "xor edx, edx",
        "mov eax, {parts}",
        "xrstor [rsp]",
        "jmp 4f",
        "3: fxsave [rsp]",
        "call {count}",
        "fxrstor [rsp]",
        "4: lea rsp, [rbp - 72]",
        ".irp register, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbx, rbp",
        "pop \\register",
        ".endr",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        // SSE, AVX, and the upper halves of zmm0 to zmm15, which end at this offset.
        parts = const 0b100_0110,
        area = const 1664,
        support = sym VECTOR_SUPPORT,
        count = sym crate::instance::count_slowly,
    )
}
