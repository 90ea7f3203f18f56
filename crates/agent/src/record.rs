//! The records in a thread's ring. Each has a [`Header`], its time in ticks, and its kind's words.

/// A deeper stack is cut.
pub const MOST_FRAMES: usize = 1 << 14;

pub mod kind {
    /// Of a thread that begins: its id and its process's.
    pub const THREAD: u8 = 1;
    /// Fills a slot: the layout, then return addresses, innermost first. Its detail: it is cut.
    pub const STACK: u8 = 2;
    /// Asks for a stack and its rules: the layout, a return address, and the registers there.
    pub const QUESTION: u8 = 3;
    /// The address and the size. Its detail is the shift at which it was sampled.
    pub const ALLOCATED: u8 = 4;
    /// The address.
    pub const FREED: u8 = 5;
    /// The same for a block that is being resized.
    pub const RESIZING: u8 = 6;
    /// That has failed, so the block lives on.
    pub const KEPT: u8 = 7;
    /// A futex and the value that it has. Its detail: other processes may share it.
    pub const WAITING: u8 = 8;
    /// Its detail: the wait has ended because the futex changed, and not by a timeout or a signal.
    pub const WOKEN: u8 = 9;
    /// A futex. Its detail is as in a wait.
    pub const WAKING: u8 = 10;
    /// The process has called `_exit`.
    pub const EXITING: u8 = 11;
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u8,
    pub detail: u8,
    /// Of its stack.
    pub slot: u16,
    /// With the header and the time.
    pub words: u32,
}

impl Header {
    #[inline]
    pub fn to_word(self) -> u64 {
        u64::from(self.kind)
            | u64::from(self.detail) << 8
            | u64::from(self.slot) << 16
            | u64::from(self.words) << 32
    }

    #[inline]
    pub fn of_word(word: u64) -> Self {
        let (slot, words) = ((word >> 16) as u16, (word >> 32) as u32);
        Self { kind: word as u8, detail: (word >> 8) as u8, slot, words }
    }
}
