//! Notices that the program is about to confine itself with seccomp. If the runtime's own system
//! calls may then be punished, it reserves plenty of memory and makes no more.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use arcprof_abi::seccomp::{Instruction, always_allows};

use super::code::{Arguments, intercept};
use super::link_map::Next;
use crate::instance::THIS;
use crate::live::MOST_ROOM;
use crate::process::Process;
use crate::{environment, sys};

static NEXT_PRCTL: Next = Next::new();
static NEXT_SYSCALL: Next = Next::new();

/// `struct sock_fprog`.
#[repr(C)]
struct Filter {
    length: u16,
    instructions: *const Instruction,
}

pub fn install() {
    NEXT_PRCTL.address(b"prctl");
    NEXT_SYSCALL.address(b"syscall");
}

#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn prctl() {
    intercept!(before_prctl)
}

#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn syscall() {
    intercept!(before_syscall)
}

extern "C" fn before_prctl(&[option, mode, filter, ..]: &Arguments) -> usize {
    extern "C" fn direct(a: usize, b: usize, c: usize, d: usize, e: usize) -> isize {
        direct_syscall(sys::PRCTL, a, b, c, d, e, 0)
    }
    look_at_prctl(option, mode, filter);
    NEXT_PRCTL.address(b"prctl").unwrap_or(direct as *const () as usize)
}

extern "C" fn before_syscall(&[number, first, second, third, ..]: &Arguments) -> usize {
    const SET_MODE_STRICT: u32 = 0;
    const SET_MODE_FILTER: u32 = 1;
    // Libraries probe for seccomp with arguments that the kernel refuses.
    match (number, first as u32) {
        (sys::PRCTL, _) => look_at_prctl(first, second, third),
        (sys::SECCOMP, SET_MODE_STRICT) if second as u32 == 0 && third == 0 => prepare(None),
        (sys::SECCOMP, SET_MODE_FILTER) => look_at_filter(third),
        _ => {}
    }
    NEXT_SYSCALL.address(b"syscall").unwrap_or(direct_syscall as *const () as usize)
}

/// For an ifunc resolver that runs before the runtime is relocated.
extern "C" fn direct_syscall(
    number: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    // SAFETY: the program has asked for this call.
    unsafe { sys::call_for_program(number, [a, b, c, d, e, f]) }
        .map_or(-1, |result| result as isize)
}

fn look_at_prctl(option: usize, mode: usize, filter: usize) {
    const SET_SECCOMP: u32 = 22;
    match (option as u32, mode as u32) {
        (SET_SECCOMP, 1) => prepare(None),
        (SET_SECCOMP, 2) => look_at_filter(filter),
        _ => {}
    }
}

fn look_at_filter(address: usize) {
    // SAFETY: the program is about to give the kernel this filter, or null.
    let filter = unsafe { ptr::with_exposed_provenance::<Filter>(address).as_ref() };
    if let Some(filter) = filter.filter(|it| !it.instructions.is_null() && it.length > 0) {
        // SAFETY: as above.
        prepare(Some(unsafe {
            core::slice::from_raw_parts(filter.instructions, filter.length.into())
        }));
    }
}

/// `None` stands for strict mode.
fn prepare(filter: Option<&[Instruction]>) {
    let Some(process) = THIS.process.get().filter(|it| !it.is_confined.load(Relaxed)) else {
        return;
    };
    let alone = if process.is_recorded { &[] } else { sys::USED_ONLY_ALONE };
    let mut calls = sys::USED_WHEN_RECORDED.iter().chain(alone);
    if filter.is_some_and(|filter| calls.all(|&call| always_allows(filter, call))) {
        return environment::allow_one_more_filter();
    }
    reserve(process);
    process.is_confined.store(true, Relaxed);
}

fn reserve(process: &Process) {
    process.with(|state| {
        // A recorded program may still be able to load profiled code.
        match process.modules.watched().next() {
            Some(_) => state.reserve_for_calls(MOST_ROOM),
            None if process.is_recorded => state.reserve_for_calls(0),
            None => {}
        }
    });
}
