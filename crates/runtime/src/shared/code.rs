//! Machine code: making a function of glibc jump to ours, and standing in front of another.

use core::ptr;

use arcprof_abi::text;

use super::link_map::Function;
use crate::{libc, sys};

pub(super) use arch::intercept;

/// The arguments of an intercepted call, as far as registers hold them.
pub type Arguments = [usize; 6];

fn code_of(function: Function) -> &'static [u8] {
    // SAFETY: the bytes are those of a function of glibc.
    unsafe {
        core::slice::from_raw_parts(ptr::with_exposed_provenance(function.address), function.size)
    }
}

/// The function at `address` with the padding after it, if all that it does is to return.
pub fn empty_function(address: usize) -> Option<Function> {
    (address != 0).then_some(())?;
    let size = arch::size_of_empty(address, code_of(Function { address, size: 16 }))?;
    Some(Function { address, size })
}

/// Replaces the start of `function`, which no thread may be running. Returns whether it could.
pub fn redirect(function: Function, target: usize) -> bool {
    const AT_PAGESZ: usize = 6;
    const READ_EXECUTE: usize = 5;
    const WRITE: usize = 2;
    let code = code_of(function);
    let kept = if code.starts_with(&arch::LANDING_PAD) { arch::LANDING_PAD.len() } else { 0 };
    let (start, mut jump) = (function.address + kept, [0; 16]);
    let length = arch::jump(start, target, &mut jump);
    let has_breakpoint =
        [0, kept].iter().any(|&at| code.get(at..).is_some_and(arch::is_breakpoint));
    if kept + length > function.size || has_breakpoint {
        return false;
    }
    let page = start & !libc::auxiliary(AT_PAGESZ).wrapping_sub(1);
    // SAFETY: the pages stay executable throughout, and only the function's own bytes change.
    unsafe {
        let protect = |access| sys::call(sys::MPROTECT, [page, start + length - page, access]);
        if protect(READ_EXECUTE | WRITE).is_err() {
            return false;
        }
        let to = core::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), length);
        text::copy(&jump, to);
        arch::flush(start, length);
        _ = protect(READ_EXECUTE);
    }
    true
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::text;

    /// `endbr64`
    pub const LANDING_PAD: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

    pub fn is_breakpoint(code: &[u8]) -> bool {
        code.first() == Some(&0xcc)
    }

    /// A `ret`, and `nop`s up to the next function, which is aligned as this one is.
    pub fn size_of_empty(address: usize, code: &[u8]) -> Option<usize> {
        let body = code.strip_prefix(&LANDING_PAD).unwrap_or(code);
        let body = body.strip_prefix(&[0xf3]).unwrap_or(body);
        let is_padded =
            matches!(body, [0xc3, 0x66, ..] | [0xc3, 0x0f, 0x1f, ..] | [0xc3, 0x90, 0x66, ..]);
        (is_padded && address.is_multiple_of(16)).then_some(16)
    }

    /// Writes a jump that changes no register, and returns its length.
    pub fn jump(from: usize, to: usize, code: &mut [u8; 16]) -> usize {
        if let Ok(distance) = i32::try_from(to.wrapping_sub(from + 5) as isize) {
            code[0] = 0xe9;
            text::copy(&distance.to_le_bytes(), &mut code[1..]);
            return 5;
        }
        // Through the word that follows.
        (code[0], code[1]) = (0xff, 0x25);
        text::copy(&to.to_le_bytes(), &mut code[6..]);
        14
    }

    pub fn flush(_: usize, _: usize) {}

    /// The body of a naked function that calls `$before` with its arguments, and then jumps to the
    /// address that this returns. The callee finds the stack as the program's call left it.
    macro_rules! intercept {
        ($before:ident) => {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "mov rdi, rsp",
                "call {}",
                "mov r11, rax",
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp r11",
                ".cfi_endproc",
                sym $before
            )
        };
    }
    pub(crate) use intercept;
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::text;

    /// `bti c`
    pub const LANDING_PAD: [u8; 4] = 0xd503_245f_u32.to_le_bytes();

    pub fn is_breakpoint(code: &[u8]) -> bool {
        code.first_chunk()
            .is_some_and(|word| u32::from_le_bytes(*word) & 0xffe0_001f == 0xd420_0000)
    }

    pub fn size_of_empty(_: usize, code: &[u8]) -> Option<usize> {
        const RETURN: [u8; 4] = 0xd65f_03c0_u32.to_le_bytes();
        let body = code.strip_prefix(&LANDING_PAD).unwrap_or(code);
        body.starts_with(&RETURN).then_some(code.len() - body.len() + RETURN.len())
    }

    /// Writes a jump that changes at most x16, as any call may, and returns its length.
    pub fn jump(from: usize, to: usize, code: &mut [u8; 16]) -> usize {
        let distance = to.wrapping_sub(from) as isize;
        if (-1 << 27..1 << 27).contains(&distance) {
            text::copy(&(0x1400_0000 | (distance as u32 >> 2) & 0x3ff_ffff).to_le_bytes(), code);
            return 4;
        }
        // `ldr x16, 8; br x16`
        text::copy(&0xd61f_0200_5800_0050_u64.to_le_bytes(), code);
        text::copy(&to.to_le_bytes(), &mut code[8..]);
        16
    }

    pub fn flush(start: usize, length: usize) {
        for address in [start, start + length - 1] {
            // SAFETY: these only bring the instruction cache up to date.
            unsafe {
                core::arch::asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address)
            };
        }
    }

    /// The body of a naked function that calls `$before` with its arguments, and then jumps to the
    /// address that this returns. The callee finds the stack as the program's call left it.
    macro_rules! intercept {
        ($before:ident) => {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "hint #34",
                "stp x0, x1, [sp, #-80]!",
                ".cfi_def_cfa_offset 80",
                "stp x2, x3, [sp, #16]",
                "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]",
                "str x30, [sp, #64]",
                ".cfi_offset x30, -16",
                "mov x0, sp",
                "bl {}",
                "mov x16, x0",
                "ldr x30, [sp, #64]",
                "ldp x6, x7, [sp, #48]",
                "ldp x4, x5, [sp, #32]",
                "ldp x2, x3, [sp, #16]",
                "ldp x0, x1, [sp], #80",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                sym $before
            )
        };
    }
    pub(crate) use intercept;
}
