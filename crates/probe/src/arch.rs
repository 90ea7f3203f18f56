//! Registers by their DWARF numbers and by the names that the kernel gives them.

use anyhow::{Result, bail};
use arcprof_symbols::Binary;
use object::{Architecture, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Aarch64,
    Ppc64le,
}

pub mod x86 {
    pub use arcprof_isa::x86_64::registers::{FS_BASE, SP};

    pub const AX: u16 = 0;
    pub const DX: u16 = 1;
    pub const R14: u16 = 14;
    pub const IP: u16 = 16;
    pub const XMM0: u16 = 17;
    pub const ST0: u16 = 33;
    pub(super) const NAMES: [&str; 17] = [
        "ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13",
        "r14", "r15", "ip",
    ];
}

pub mod aarch64 {
    pub const GOROUTINE: u16 = 28;
    pub const LR: u16 = 30;
    pub const SP: u16 = 31;
    pub const PC: u16 = 32;
    /// `TPIDR_EL0`
    pub const THREAD_POINTER: u16 = 36;
    pub const V0: u16 = 64;
    /// Those above may hold a signature.
    pub const ADDRESS_BITS: u8 = 48;
}

impl Arch {
    /// Of the programs that are probed live.
    pub const NATIVE: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub fn of(binary: &Binary) -> Result<Self> {
        let is_64_le = binary.with_object(|object| object.is_little_endian() && object.is_64());
        Ok(match (binary.architecture(), is_64_le) {
            (Architecture::X86_64, true) => Self::X86_64,
            (Architecture::Aarch64, true) => Self::Aarch64,
            (Architecture::PowerPc64, true) => Self::Ppc64le,
            (other, _) => bail!(
                "{} is built for {other:?}; probes need x86-64, aarch64 or ppc64le",
                binary.path().display()
            ),
        })
    }

    /// `None` for a register that the kernel's probes cannot read.
    pub fn register_name(self, number: u16) -> Option<String> {
        match (self, number) {
            (Self::X86_64, _) => x86::NAMES.get(usize::from(number)).map(|&name| name.into()),
            (Self::Aarch64, 0..=30) => Some(format!("x{number}")),
            (Self::Aarch64, 31) => Some("sp".into()),
            (Self::Ppc64le, 0..=31) => Some(format!("gpr{number}")),
            (Self::Ppc64le, 65) => Some("link".into()),
            _ => None,
        }
    }

    pub fn register_number(self, name: &str) -> Option<u16> {
        let short = name.strip_prefix(['r', 'e']).unwrap_or(name);
        (0..=65).find(|&number| self.register_name(number).is_some_and(|n| n == name || n == short))
    }

    pub fn stack_pointer(self) -> u16 {
        match self {
            Self::X86_64 => x86::SP,
            Self::Aarch64 => aarch64::SP,
            Self::Ppc64le => 1,
        }
    }

    pub fn program_counter(self) -> Option<u16> {
        match self {
            Self::X86_64 => Some(x86::IP),
            Self::Aarch64 => Some(aarch64::PC),
            Self::Ppc64le => None,
        }
    }

    /// Where a call leaves the return address, unless it pushes it.
    pub fn link_register(self) -> Option<u16> {
        match self {
            Self::X86_64 => None,
            Self::Aarch64 => Some(aarch64::LR),
            Self::Ppc64le => Some(65),
        }
    }

    pub fn goroutine_register(self) -> u16 {
        match self {
            Self::X86_64 => x86::R14,
            Self::Aarch64 => aarch64::GOROUTINE,
            Self::Ppc64le => 30,
        }
    }

    /// The distance from the stack pointer at a function's entry to its frame's address.
    pub fn frame_offset_at_entry(self) -> u64 {
        if self == Self::X86_64 { 8 } else { 0 }
    }

    pub fn argument_registers(self) -> &'static [u16] {
        match self {
            Self::X86_64 => &[5, 4, 1, 2, 8, 9],
            Self::Aarch64 => &[0, 1, 2, 3, 4, 5, 6, 7],
            Self::Ppc64le => &[3, 4, 5, 6, 7, 8, 9, 10],
        }
    }

    /// The registers in which an integer and a float are returned.
    pub fn result_registers(self) -> (u16, u16) {
        match self {
            Self::X86_64 => (x86::AX, x86::XMM0),
            Self::Aarch64 => (0, aarch64::V0),
            Self::Ppc64le => (3, 33),
        }
    }

    pub fn is_kept_across_calls(self, register: u16) -> bool {
        match self {
            Self::X86_64 => matches!(register, 3 | 6 | 12..=15),
            Self::Aarch64 => matches!(register, 19..=29),
            Self::Ppc64le => matches!(register, 14..=31),
        }
    }
}
