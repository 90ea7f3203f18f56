//! The functions that the compiler calls on its own. The shared runtime imports none, so that any
//! loader can link it. The accesses are volatile, or each loop would become a call to itself.

core::arch::global_asm!(".hidden memcpy, memmove, memset, bcmp, strlen");

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
    // SAFETY: as for libc's function.
    (0..size).for_each(|index| unsafe { to.add(index).write_volatile(*from.add(index)) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
    let indices =
        (0..size).map(|index| if to.cast_const() < from { index } else { size - 1 - index });
    // SAFETY: as for libc's function.
    indices.for_each(|index| unsafe { to.add(index).write_volatile(*from.add(index)) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, size: usize) -> *mut u8 {
    // SAFETY: as for libc's function.
    (0..size).for_each(|index| unsafe { to.add(index).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(a: *const u8, b: *const u8, size: usize) -> i32 {
    // SAFETY: as for libc's function.
    (0..size).any(|index| unsafe { a.add(index).read_volatile() != *b.add(index) }).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    // SAFETY: as for libc's function.
    (0..).take_while(|&index| unsafe { text.add(index).read_volatile() } != 0).count()
}
