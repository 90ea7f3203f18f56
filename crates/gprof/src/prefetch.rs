//! Asks for memory ahead of its use. The tables of a large program are read in no order, and a
//! step that waits for each of its rows takes several times as long.

#[inline]
#[allow(unsafe_code, reason = "the standard library has no stable form of this hint")]
pub fn prefetch<T: ?Sized>(value: &T) {
    let first = std::ptr::from_ref(value).cast::<u8>();
    for byte in [first, first.wrapping_add(size_of_val(value).saturating_sub(1))] {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the instruction only fills the cache, and cannot fault.
        unsafe {
            std::arch::asm!("prefetcht0 [{}]", in(reg) byte, options(nostack, readonly, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) byte, options(nostack, readonly, preserves_flags));
        }
    }
}

/// The rows that come a little after the one at `position`, the furthest first. What one row's
/// memory points to can be asked for only once that has come, so each step of the way has its own.
#[inline]
pub fn upcoming<T: Copy, const STEPS: usize>(rows: &[T], position: usize) -> [Option<T>; STEPS] {
    const STRIDE: usize = 4;
    std::array::from_fn(|step| rows.get(position + STRIDE * (STEPS - step)).copied())
}
