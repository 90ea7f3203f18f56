//! Recognises the call instruction that ends at a return address.

use object::Architecture;

use crate::format::Shape;

/// The most bytes between the start of a call and its return address.
pub const LONGEST: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Direct(u64),
    Indirect,
}

#[derive(Clone, Copy)]
pub enum InstructionSet {
    X86,
    Aarch64,
    /// With Thumb.
    Arm,
    PowerPc,
    RiscV,
    S390,
    Mips,
}

/// The `bits` low bits of `value`, as a signed number.
fn signed(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)) as i32 >> (32 - bits))
}

/// The bytes before a return address.
struct Tail<'a> {
    bytes: &'a [u8],
    end: u64,
    is_big_endian: bool,
}

impl Tail<'_> {
    /// The `size` bytes that start `back` bytes before the end, as a number.
    fn field(&self, back: usize, size: usize) -> Option<u32> {
        let bytes = self.bytes[self.bytes.len().checked_sub(back)?..][..size].iter();
        let append = |number: u32, &byte: &u8| number << 8 | u32::from(byte);
        Some(if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    }

    fn aligned_word(&self, back: usize) -> Option<u32> {
        self.field(back, 4).filter(|_| self.end.is_multiple_of(4))
    }

    /// A call that goes `distance` from the address `back` bytes before the end.
    fn relative(&self, back: u64, distance: i64) -> Option<Call> {
        Some(Call::Direct(self.end.wrapping_sub(back).wrapping_add_signed(distance)))
    }

    fn x86(&self) -> Option<Call> {
        if self.field(5, 1) == Some(0xe8) {
            return self.relative(0, signed(self.field(4, 4)?, 32));
        }
        // `ff /2`, whose length follows from its ModRM and SIB bytes.
        let is_indirect = |length: usize| {
            let Some(start) = self.bytes.len().checked_sub(length) else { return false };
            let &[0xff, modrm, ref rest @ ..] = &self.bytes[start..] else { return false };
            let (mode, has_sib) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
            let base = if has_sib { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
            let displacement = match (mode, base) {
                (0, 5) | (2, _) => 4,
                (1, _) => 1,
                _ => 0,
            };
            modrm >> 3 & 7 == 2 && rest.len() == usize::from(has_sib) + displacement
        };
        (2..=7).any(is_indirect).then_some(Call::Indirect)
    }

    fn aarch64(&self) -> Option<Call> {
        match self.aligned_word(4)? {
            word if word >> 26 == 0b10_0101 => self.relative(4, signed(word, 26) * 4),
            word => (word & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect),
        }
    }

    fn thumb(&self) -> Option<Call> {
        let (first, second) = (self.field(4, 2)?, self.field(2, 2)?);
        if first >> 11 != 0b11110 || second >> 14 != 0b11 {
            return (second & 0xff87 == 0x4780).then_some(Call::Indirect);
        }
        let sign = first >> 10 & 1;
        let high = |bit: u32| !(second >> bit ^ sign) & 1;
        let offset =
            sign << 23 | high(13) << 22 | high(11) << 21 | (first & 0x3ff) << 11 | second & 0x7ff;
        let switches_to_arm = second >> 12 & 1 == 0;
        self.relative(if switches_to_arm { self.end % 4 } else { 0 }, signed(offset, 24) * 2)
    }

    fn arm(&self) -> Option<Call> {
        match self.aligned_word(4)? {
            word if word >> 25 == 0b111_1101 => {
                self.relative(0, 4 + signed(word, 24) * 4 + i64::from(word >> 23 & 2))
            }
            word if word >> 24 & 0xf == 0b1011 => self.relative(0, 4 + signed(word, 24) * 4),
            word => (word & 0x0fff_fff0 == 0x012f_ff30).then_some(Call::Indirect),
        }
    }

    fn power_pc(&self) -> Option<Call> {
        match self.aligned_word(4)? {
            word if word & 0xfc00_0003 == 0x4800_0001 => self.relative(4, signed(word & !3, 26)),
            word => matches!(word, 0x4e80_0421 | 0x4e80_0021).then_some(Call::Indirect),
        }
    }

    fn risc_v(&self) -> Option<Call> {
        let word = self.field(4, 4)?;
        match word & 0xfff {
            0x0ef => {
                let high = word >> 31 << 20 | word & 0xf_f000 | (word >> 20 & 1) << 11;
                self.relative(4, signed(high | word >> 20 & 0x7fe, 21))
            }
            0x0e7 => match self.field(8, 4).filter(|auipc| auipc & 0xfff == 0x097) {
                Some(auipc) => {
                    self.relative(8, signed(auipc & !0xfff, 32) + signed(word >> 20, 12))
                }
                None => Some(Call::Indirect),
            },
            // `c.jalr`, and RV32's `c.jal`.
            _ => (word >> 16 & 0xf07f == 0x9002 || word >> 16 & 0xe003 == 0x2001)
                .then_some(Call::Indirect),
        }
    }

    fn s390(&self) -> Option<Call> {
        if self.field(6, 2).is_some_and(|opcode| opcode & 0xff0f == 0xc005) {
            return self.relative(6, signed(self.field(4, 4)?, 32) * 2);
        }
        (self.field(2, 1)? == 0x0d).then_some(Call::Indirect)
    }

    /// The return address lies after a delay slot.
    fn mips(&self) -> Option<Call> {
        match self.aligned_word(8)? {
            word if word >> 26 == 3 => {
                Some(Call::Direct(self.end & !0xfff_ffff | u64::from(word << 6 >> 4)))
            }
            word if word >> 16 == 0x0411 => self.relative(4, signed(word, 16) * 4),
            word => (word & 0xfc00_003f == 9).then_some(Call::Indirect),
        }
    }
}

impl InstructionSet {
    pub fn of(architecture: Architecture) -> Option<Self> {
        Some(match architecture {
            Architecture::X86_64 | Architecture::X86_64_X32 | Architecture::I386 => Self::X86,
            Architecture::Aarch64 => Self::Aarch64,
            Architecture::Arm => Self::Arm,
            Architecture::PowerPc | Architecture::PowerPc64 => Self::PowerPc,
            Architecture::Riscv32 | Architecture::Riscv64 => Self::RiscV,
            Architecture::S390x => Self::S390,
            Architecture::Mips | Architecture::Mips64 => Self::Mips,
            _ => return None,
        })
    }

    /// The call whose last bytes are the last of `bytes`, which end at the address `end`.
    pub fn call_ending(self, bytes: &[u8], end: u64, shape: Shape) -> Option<Call> {
        // ARM's instructions are little-endian even where its data is not.
        let is_big_endian = shape.is_big_endian && !matches!(self, Self::Aarch64 | Self::Arm);
        let tail = Tail { bytes, end, is_big_endian };
        match self {
            Self::X86 => tail.x86(),
            _ if !end.is_multiple_of(2) => None,
            Self::Aarch64 => tail.aarch64(),
            Self::Arm => tail.thumb().or_else(|| tail.arm()),
            Self::PowerPc => tail.power_pc(),
            Self::RiscV => tail.risc_v(),
            Self::S390 => tail.s390(),
            Self::Mips => tail.mips(),
        }
    }
}
