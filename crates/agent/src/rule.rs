//! How to get from a return address to the next, in one word.

/// Where the frame's address comes from, or how the stack ends.
pub mod kind {
    pub const FROM_STACK_POINTER: u8 = 1;
    pub const FROM_FRAME_POINTER: u8 = 2;
    /// It is stored at the offset from the frame pointer, which points to its own old value.
    pub const REALIGNED: u8 = 3;
    pub const OUTERMOST: u8 = 4;
    pub const CUT: u8 = 5;
}

#[derive(Clone, Copy, Default)]
pub struct Rule {
    pub offset: i32,
    /// From the frame's address. A frame pointer that has not changed is at 0.
    pub frame_pointer_at: i16,
    pub return_address_at: i8,
    pub kind: u8,
}

impl Rule {
    pub fn to_word(self) -> u64 {
        u64::from(self.offset as u32)
            | u64::from(self.frame_pointer_at as u16) << 32
            | u64::from(self.return_address_at as u8) << 48
            | u64::from(self.kind) << 56
    }

    #[inline]
    pub fn of_word(word: u64) -> Self {
        Self {
            offset: word as i32,
            frame_pointer_at: (word >> 32) as i16,
            return_address_at: (word >> 48) as i8,
            kind: (word >> 56) as u8,
        }
    }
}
