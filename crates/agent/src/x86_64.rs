//! All that the agent must know of x86-64.

use core::arch::asm;

/// The program's, by their DWARF numbers.
pub type Registers = [u64; 16];

pub const STACK_POINTER: usize = 7;
pub const FRAME_POINTER: usize = 6;
pub const RESULT: usize = 0;
pub const SYSCALL_NUMBER: usize = 0;
/// The first three serve system calls too.
pub const PARAMETERS: [usize; 4] = [5, 4, 1, 2];
/// Before a system call, a trampoline leaves in this register the address after it.
pub const AFTER_SYSCALL: usize = 2;
/// The bytes by which a trampoline lowers the stack pointer before it pushes a hook's number.
pub const STACK_GAP: i32 = 136;
/// The agent may change only these vector registers, which are saved for it.
pub const VECTORS_SAVED: usize = 4;

pub const FUTEX: u64 = 202;
pub const GETPID: u64 = 39;
pub const GETTID: u64 = 186;

/// At a function's entry or its `ret`: the return address, and the stack pointer after the return.
///
/// # Safety
/// The registers must be the thread's own, at such a place.
pub unsafe fn caller(registers: &Registers) -> (u64, u64) {
    let sp = registers[STACK_POINTER];
    // SAFETY: the call has pushed it.
    (unsafe { *(sp as *const u64) }, sp.wrapping_add(8))
}

pub fn ticks() -> u64 {
    // SAFETY: the patches are taken out of a process before it turns the instruction off.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// # Safety
/// As the call demands.
pub unsafe fn syscall(number: u64, [first, second, third, fourth]: [u64; 4]) -> u64 {
    let result;
    // SAFETY: the kernel changes no other register.
    unsafe {
        asm!("syscall", inout("rax") number => result, in("rdi") first, in("rsi") second,
            in("rdx") third, in("r10") fourth, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

/// Has the recorder store the ids by which it knows this thread. It may not answer.
pub fn ask_for_ids(task: &core::sync::atomic::AtomicU64) {
    // SAFETY: the patcher's routine changes only what a system call does.
    unsafe {
        asm!("lea rcx, [rip + arcprof_agent_start]", "add rcx, [rcx + {ask}]", "call rcx",
            ask = const core::mem::offset_of!(crate::memory::CodeHeader, ask),
            in("rax") GETTID, in("rdi") task.as_ptr(), out("rcx") _, out("r11") _);
    }
}

/// The header and the entry point, which takes a hook's number on the stack and changes only the flags.
#[cfg(in_process)]
#[macro_export]
macro_rules! entry_point {
    ($handle:ident) => {
        core::arch::global_asm!(
            ".pushsection .agent_start, \"ax\"",
            ".globl arcprof_agent_start",
            ".hidden arcprof_agent_start, arcprof_agent_end",
            "arcprof_agent_start:",
            ".ascii \"ARCAGENT\"",
            ".quad arcprof_agent_end - arcprof_agent_start, 0, 0, 0",
            "lea rsp, [rsp - 8]",
            ".irp register, r15, r14, r13, r12, r11, r10, r9, r8, rsp, rbp, rdi, rsi, rbx, rcx, rdx, rax",
            "push \\register",
            ".endr",
            "lea rax, [rsp + 152 + {gap}]",
            "mov [rsp + 56], rax",
            "mov rbx, rsp",
            "and rsp, -16",
            "sub rsp, 64",
            ".irp number, 0, 1, 2, 3",
            "movaps [rsp + 16 * \\number], xmm\\number",
            ".endr",
            "2:",
            "mov rdx, gs:[-8]",
            "lea rcx, [rip + arcprof_agent_start]",
            "test rdx, rdx",
            "jz 3f",
            "mov rdi, rbx",
            "mov esi, [rbx + 144]",
            "mov rcx, [rcx + {process}]",
            "call {handle}",
            ".irp number, 0, 1, 2, 3",
            "movaps xmm\\number, [rsp + 16 * \\number]",
            ".endr",
            "mov rsp, rbx",
            ".irp register, rax, rdx, rcx, rbx, rsi, rdi, r8, r8, r8, r9, r10, r11",
            "pop \\register",
            ".endr",
            "add rsp, 40",
            "ret",
            "3:",
            "add rcx, [rcx + {take_table}]",
            "call rcx",
            "jmp 2b",
            ".popsection",
            handle = sym $handle,
            gap = const $crate::cpu::STACK_GAP,
            process = const core::mem::offset_of!($crate::memory::CodeHeader, process),
            take_table = const core::mem::offset_of!($crate::memory::CodeHeader, take_table),
        );
    };
}
