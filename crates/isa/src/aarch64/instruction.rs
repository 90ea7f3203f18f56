//! Decoding the instructions that branch, or depend on where and how they run.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

use crate::instruction::InstructionKind;

/// `brk #0`
pub const BREAKPOINT: [u8; 4] = 0xd420_0000u32.to_le_bytes();
/// `svc #0`
pub const SYSCALL: [u8; 4] = 0xd400_0001u32.to_le_bytes();
pub const SIZE: u64 = 4;
pub const LONGEST: usize = 4;
/// The architecture promises progress only to exclusive sequences of up to this many bytes.
pub const LONGEST_SEQUENCE: usize = 128;
pub const LINK_REGISTER: u8 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Branch {
        target: u64,
    },
    /// `b.cond`, `bc.cond`, `cbz`, `cbnz`, `tbz` or `tbnz`
    ConditionalBranch {
        target: u64,
    },
    Call {
        target: u64,
    },
    IndirectBranch {
        register: u8,
        is_authenticated: bool,
    },
    IndirectCall {
        register: u8,
        is_authenticated: bool,
    },
    Return {
        register: u8,
        is_authenticated: bool,
    },
    /// `adr` or `adrp`
    Address {
        register: u8,
        value: u64,
    },
    LoadLiteral {
        register: u8,
        address: u64,
        kind: Literal,
    },
    LoadExclusive,
    StoreExclusive,
    ClearExclusive,
    Syscall,
    /// `brk`, `hlt`, `udf`, `hvc` or `smc`
    Trap,
    Nop,
    /// `bti`
    LandingPad,
    /// `paciasp` or `pacibsp`, which are landing pads too.
    SignReturn,
    /// `autiasp` or `autibsp`
    AuthenticateReturn,
    Other,
}

/// What is loaded, by the name of the register that takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Literal {
    W,
    X,
    SignedW,
    S,
    D,
    Q,
    Prefetch,
}

pub fn decode(word: u32, address: u64) -> Instruction {
    use Instruction::*;
    let is = |mask: u32, value: u32| word & mask == value;
    let signed =
        |low: u32, width: u32| i64::from((word << (32 - low - width)) as i32 >> (32 - width));
    let relative = |low, width| address.wrapping_add_signed(signed(low, width) * 4);
    let register = (word & 31) as u8;
    match word {
        0xd503_201f => Nop,
        0xd503_233f | 0xd503_237f => SignReturn,
        0xd503_23bf | 0xd503_23ff => AuthenticateReturn,
        _ if is(0xffff_ff3f, 0xd503_241f) => LandingPad,
        _ if is(0xffff_f0ff, 0xd503_305f) => ClearExclusive,
        _ if is(0xfc00_0000, 0x1400_0000) => Branch { target: relative(0, 26) },
        _ if is(0xfc00_0000, 0x9400_0000) => Call { target: relative(0, 26) },
        // The conditions `al` and `nv` always hold.
        _ if is(0xff00_000e, 0x5400_000e) => Branch { target: relative(5, 19) },
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            ConditionalBranch { target: relative(5, 19) }
        }
        _ if is(0x7e00_0000, 0x3600_0000) => ConditionalBranch { target: relative(5, 14) },
        _ if is(0xfe9f_f000, 0xd61f_0000) => {
            let (register, is_authenticated) = ((word >> 5 & 31) as u8, word & 0x800 != 0);
            match word >> 21 & 3 {
                0 => IndirectBranch { register, is_authenticated },
                1 => IndirectCall { register, is_authenticated },
                2 if is_authenticated => Return { register: LINK_REGISTER, is_authenticated },
                2 => Return { register, is_authenticated },
                _ => Other,
            }
        }
        _ if is(0x1f00_0000, 0x1000_0000) => {
            let offset = signed(5, 19) << 2 | i64::from(word >> 29 & 3);
            let value = match word >> 31 {
                0 => address.wrapping_add_signed(offset),
                _ => (address & !0xfff).wrapping_add_signed(offset << 12),
            };
            Address { register, value }
        }
        _ if is(0x3b00_0000, 0x1800_0000) => {
            use Literal::*;
            let index = (word >> 24 & 4 | word >> 30) as usize;
            let load = |&kind| LoadLiteral { register, address: relative(5, 19), kind };
            [W, X, SignedW, Prefetch, S, D, Q].get(index).map_or(Other, load)
        }
        // Of the pairs, those with the top bit clear are `casp`.
        _ if is(0x3fa0_0000, 0x0800_0000) || is(0xbfa0_0000, 0x8820_0000) => {
            if word & 1 << 22 != 0 { LoadExclusive } else { StoreExclusive }
        }
        _ if is(0xffe0_001f, 0xd400_0001) => Syscall,
        _ if is(0xff00_0000, 0xd400_0000) || is(0xffff_0000, 0) => Trap,
        _ => Other,
    }
}

impl Instruction {
    /// Where it branches or calls to, if it says so itself.
    pub fn target(self) -> Option<u64> {
        match self {
            Self::Branch { target }
            | Self::ConditionalBranch { target }
            | Self::Call { target } => Some(target),
            _ => None,
        }
    }

    /// Whether the next instruction may run after this one.
    pub fn continues(self) -> bool {
        use Instruction::*;
        !matches!(self, Branch { .. } | IndirectBranch { .. } | Return { .. } | Trap)
    }

    pub fn is_pc_relative(self) -> bool {
        self.target().is_some() || matches!(self, Self::Address { .. } | Self::LoadLiteral { .. })
    }

    pub fn kind(self) -> InstructionKind {
        match self {
            Self::Call { .. } | Self::IndirectCall { .. } => InstructionKind::Call,
            Self::IndirectBranch { .. } => InstructionKind::IndirectJump,
            Self::Return { .. } => InstructionKind::Return,
            Self::Syscall => InstructionKind::Syscall,
            Self::LoadExclusive => InstructionKind::LoadExclusive,
            _ => InstructionKind::Other,
        }
    }
}

pub fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes))
}

/// The address, word and meaning of each instruction in `code`, which is at `address`.
pub fn decode_all(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u32, Instruction)> {
    let addresses = (0..).map(move |index| address.wrapping_add(index * SIZE));
    words(code).zip(addresses).map(|(word, address)| (address, word, decode(word, address)))
}

pub fn instructions<'a>(
    binary: &'a Binary,
    at: &Range<u64>,
) -> impl Iterator<Item = (u64, u32, Instruction)> + use<'a> {
    let bytes = binary.bytes_at(ModuleAddress(at.start), at.end - at.start).unwrap_or_default();
    decode_all(bytes, at.start)
}

/// An instruction's kind and length.
pub fn classify(code: &[u8]) -> (InstructionKind, u64) {
    (decode(words(code).next().unwrap_or(0), 0).kind(), SIZE)
}

/// Whether it can be stepped at another address.
pub fn can_be_displaced(code: &[u8]) -> bool {
    use Instruction::*;
    let instruction = decode(words(code).next().unwrap_or(0), 0);
    !matches!(instruction, Syscall | Trap | LoadExclusive | StoreExclusive)
}

/// From an exclusive load to its store, which fails if the thread traps in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExclusiveSequence {
    pub addresses: Range<u64>,
    /// Its end, and the targets of the branches that leave it.
    pub exits: Vec<u64>,
}

/// `code` starts with the load. `None` if no store follows closely, or not without a call.
pub fn exclusive_sequence(code: &[u8], address: u64) -> Option<ExclusiveSequence> {
    use Instruction::*;
    let mut all = decode_all(&code[..code.len().min(LONGEST_SEQUENCE)], address);
    (all.next()?.2 == LoadExclusive).then_some(())?;
    let (mut targets, mut found, mut is_open) = (Vec::new(), None, true);
    for (at, _, instruction) in all {
        // One load may have two stores, of which a branch chooses one.
        is_open |= targets.contains(&at);
        match instruction {
            StoreExclusive if is_open => {
                (found, is_open) = (Some((at + SIZE, targets.len())), false)
            }
            Branch { target } | ConditionalBranch { target } => targets.push(target),
            LoadExclusive | Call { .. } | IndirectCall { .. } | Syscall => break,
            IndirectBranch { .. } | Return { .. } => break,
            _ => {}
        }
    }
    let (end, count) = found?;
    let addresses = address..end;
    let mut exits = vec![end];
    exits.extend(targets[..count].iter().filter(|target| !addresses.contains(target)));
    exits.sort_unstable();
    exits.dedup();
    Some(ExclusiveSequence { addresses, exits })
}

/// Whether a trap at `address` would make an exclusive store fail every time. `read` gives the code
/// of up to so many bytes at an address.
pub fn is_in_exclusive_sequence(address: u64, read: impl Fn(u64, usize) -> Vec<u8>) -> bool {
    let starts = (0..LONGEST_SEQUENCE as u64).step_by(LONGEST).map(|it| address.wrapping_sub(it));
    let is_load =
        |&start: &u64| classify(&read(start, LONGEST)).0 == InstructionKind::LoadExclusive;
    let mut loads = starts.filter(is_load);
    let sequence = loads.next().and_then(|it| exclusive_sequence(&read(it, LONGEST_SEQUENCE), it));
    sequence.is_some_and(|sequence| sequence.addresses.contains(&address))
}
