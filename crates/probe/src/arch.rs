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
    pub const AX: u16 = 0;
    pub const DX: u16 = 1;
    pub const BP: u16 = 6;
    pub const SP: u16 = 7;
    pub const R14: u16 = 14;
    pub const IP: u16 = 16;
    pub const XMM0: u16 = 17;
    pub const ST0: u16 = 33;
    pub const FS_BASE: u16 = 58;
    pub(super) const NAMES: [&str; 17] = [
        "ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13",
        "r14", "r15", "ip",
    ];
}

impl Arch {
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
            Self::Aarch64 => 31,
            Self::Ppc64le => 1,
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
            Self::Aarch64 => (0, 64),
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
