//! Lists that any thread or signal handler may follow and extend without a lock.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// A pointer to something that is never freed.
#[repr(transparent)]
pub struct Link<T>(AtomicPtr<T>);

fn raw<T>(target: Option<&T>) -> *mut T {
    target.map_or(ptr::null_mut(), |target| ptr::from_ref(target).cast_mut())
}

impl<T: 'static> Link<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or came from a `&'static T`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, target: Option<&'static T>) {
        self.0.store(raw(target), Release);
    }

    /// Sets it only if it is still `old`.
    pub fn replace(&self, old: Option<&T>, new: Option<&'static T>) -> bool {
        self.0.compare_exchange(raw(old), raw(new), AcqRel, Acquire).is_ok()
    }

    /// Puts `item`, whose own link is `next`, at the front of the list that starts here.
    pub fn push(&self, item: &'static T, next: &Self) {
        loop {
            let first = self.get();
            next.set(first);
            if self.replace(first, Some(item)) {
                return;
            }
        }
    }

    /// The list that starts here and goes on through `next`.
    pub fn chain<N: Fn(&T) -> &Self>(
        &self,
        next: N,
    ) -> impl Iterator<Item = &'static T> + use<T, N> {
        core::iter::successors(self.get(), move |item| next(item).get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_push_is_lost_among_threads() {
        struct Node(u32, Link<Node>);
        static FIRST: Link<Node> = Link::empty();
        let push = |number| {
            let node = Box::leak(Box::new(Node(number, Link::empty())));
            FIRST.push(node, &node.1);
        };
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || (thread * 50_000..(thread + 1) * 50_000).for_each(push));
            }
        });
        let mut numbers: Vec<_> = FIRST.chain(|node| &node.1).map(|node| node.0).collect();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..200_000));
    }
}
