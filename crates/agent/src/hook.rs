//! What a trampoline tells the agent.

/// Where an allocating function has its parameters, each by its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub size: u8,
    /// By which the size is multiplied.
    pub count: Option<u8>,
    /// The block that is resized.
    pub old: Option<u8>,
    /// Whether the block is stored through the first parameter, and the result is an error number.
    pub stores_block: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Allocating(Signature),
    /// At a `ret` by which such a call may end.
    Returning,
    /// At a jump by which it ends in `memset` or the like, which returns its first parameter.
    Filling,
    /// The block is the first parameter.
    Freeing,
    /// An exception is about to leave whatever call is open.
    Throwing,
    /// The process is about to end.
    Exiting,
    /// Before a system call that may be `futex`, and after it.
    Syscall,
    AfterSyscall,
}

impl Hook {
    pub fn number(self) -> u32 {
        let optional = |position: Option<u8>| position.map_or(0, |it| 4 | u32::from(it));
        match self {
            Self::Returning => 1,
            Self::Freeing => 2,
            Self::Throwing => 3,
            Self::Syscall => 4,
            Self::AfterSyscall => 5,
            Self::Filling => 6,
            Self::Exiting => 7,
            Self::Allocating(Signature { size, count, old, stores_block }) => {
                u32::from(size) << 4
                    | optional(count) << 8
                    | optional(old) << 12
                    | u32::from(stores_block) << 16
            }
        }
    }

    pub fn of_number(number: u32) -> Self {
        let position = |shift: u32| (number >> shift & 3) as u8;
        let optional = |shift: u32| (number >> shift & 4 != 0).then(|| position(shift));
        match number {
            1 => Self::Returning,
            2 => Self::Freeing,
            3 => Self::Throwing,
            4 => Self::Syscall,
            5 => Self::AfterSyscall,
            6 => Self::Filling,
            7 => Self::Exiting,
            _ => Self::Allocating(Signature {
                size: position(4),
                count: optional(8),
                old: optional(12),
                stores_block: number >> 16 != 0,
            }),
        }
    }
}

/// Added to a block's size to give its chance of being sampled, so that an empty one has some.
pub const SIZE_BONUS: u64 = 16;

/// A call this far down the stack from an open one is no part of that.
pub const DEEPEST_NESTING: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapMode {
    Sampled,
    Exact,
}

/// What the agent is to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watched {
    pub heap: Option<HeapMode>,
    pub locks: bool,
}

impl Watched {
    pub fn is_any(self) -> bool {
        self != Self::default()
    }
}
