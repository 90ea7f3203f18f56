//! As heap.c, for Rust. With `--cfg own`, blocks come from an allocator that never calls `malloc`.

use std::hint::black_box;

#[cfg(own)]
mod own {
    use std::alloc::{GlobalAlloc, Layout};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static mut MEMORY: [u8; 1 << 20] = [0; 1 << 20];
    static USED: AtomicUsize = AtomicUsize::new(0);

    struct Bump;

    unsafe impl GlobalAlloc for Bump {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let start = &raw mut MEMORY as usize + USED.fetch_add(layout.size() + layout.align(), Relaxed);
            start.next_multiple_of(layout.align()) as *mut u8
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }

    #[global_allocator]
    static BUMP: Bump = Bump;
}

/// 800 + 8,000 + 5,000 in 3; 5,000 left.
#[inline(never)]
fn by_vec() {
    let mut numbers = black_box(Vec::<u64>::with_capacity(100));
    numbers.reserve_exact(black_box(1000));
    black_box(numbers);
    black_box(vec![0u8; black_box(5000)].leak());
}

fn main() {
    by_vec();
}
