//! The records that all dialects share, and the shape of their numbers.

/// The size and byte order of addresses, which no file states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub is_64: bool,
    pub is_big_endian: bool,
}

impl Shape {
    pub const LITTLE_64: Self = Self { is_64: true, is_big_endian: false };
    pub(super) const ALL: [Self; 4] = [
        Self::LITTLE_64,
        Self { is_64: false, is_big_endian: false },
        Self { is_64: true, is_big_endian: true },
        Self { is_64: false, is_big_endian: true },
    ];

    pub fn address_size(self) -> usize {
        if self.is_64 { 8 } else { 4 }
    }

    pub(crate) fn largest_address(self) -> u64 {
        if self.is_64 { u64::MAX } else { u32::MAX.into() }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let order = if self.is_big_endian { "big" } else { "little" };
        write!(out, "{}-bit {order}-endian", self.address_size() * 8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Gnu,
    LdProfile,
    OldBsd,
    /// As FreeBSD, NetBSD, MinGW, Cygwin and Cygwin's profiler write it.
    Bsd44,
    /// 4.4BSD's layout from Cygwin's single-stepper, whose samples are instructions.
    Ssp,
    MacOs,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gnu => "GNU",
            Self::LdProfile => "LD_PROFILE",
            Self::OldBsd => "old BSD",
            Self::Bsd44 => "4.4BSD",
            Self::Ssp => "4.4BSD from ssp",
            Self::MacOs => "Mac OS X",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawArc {
    /// A return address, perhaps rounded down; 0 for a caller outside the module.
    pub caller: u64,
    pub callee: u64,
    pub count: u64,
}

/// How often the basic block at an address ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: u64,
    pub count: u64,
}
