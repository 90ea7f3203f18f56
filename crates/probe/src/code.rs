//! The few things that must be read from machine code.

use arcprof_isa::aarch64::instruction::{self as aarch64, decode};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{Symbol, SymbolKind};
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use object::{Object, ObjectSection};

use crate::arch::Arch;
use crate::module::Module;

pub fn x86<'a>(module: &'a Module, symbol: &Symbol) -> impl Iterator<Item = Instruction> + 'a {
    Decoder::with_ip(64, module.code_of(symbol), symbol.start.0, DecoderOptions::NONE).into_iter()
}

/// The instructions of fixed width, with their addresses.
pub fn words<'a>(module: &'a Module, symbol: &Symbol) -> impl Iterator<Item = (u64, u32)> + 'a {
    let start = symbol.start.0;
    let words = module.code_of(symbol).as_chunks().0.iter().enumerate();
    words
        .map(move |(index, word)| (start.wrapping_add(index as u64 * 4), u32::from_le_bytes(*word)))
}

/// Where an instruction leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Filler,
    /// A call or a trap, either of which may end a function.
    MayStop,
    Jump(u64),
    ConditionalJump(u64),
    IndirectJump,
    Return,
    Unknown,
}

impl Flow {
    pub fn target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::ConditionalJump(target) = self {
            Some(target)
        } else {
            None
        }
    }
}

/// Each instruction's address and flow. There are none for an architecture that is not probed live.
pub fn flows(module: &Module, symbol: &Symbol) -> Vec<(u64, Flow)> {
    match module.arch {
        Arch::X86_64 => x86(module, symbol).map(|it| (it.ip(), x86_flow(&it))).collect(),
        Arch::Aarch64 => {
            words(module, symbol).map(|(at, word)| (at, aarch64_flow(decode(word, at)))).collect()
        }
        Arch::Ppc64le => Vec::new(),
    }
}

fn x86_flow(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        _ if instruction.is_invalid() => Flow::Unknown,
        FlowControl::Next if instruction.mnemonic() == Mnemonic::Nop => Flow::Filler,
        FlowControl::Next => Flow::Next,
        FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::ConditionalJump(instruction.near_branch_target()),
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return if instruction.code() == Code::Retnq => Flow::Return,
        FlowControl::Return => Flow::Unknown,
        _ => Flow::MayStop,
    }
}

fn aarch64_flow(instruction: aarch64::Instruction) -> Flow {
    use aarch64::Instruction::*;
    match instruction {
        Nop => Flow::Filler,
        Branch { target } => Flow::Jump(target),
        ConditionalBranch { target } => Flow::ConditionalJump(target),
        IndirectBranch { .. } => Flow::IndirectJump,
        Return { register: aarch64::LINK_REGISTER, .. } => Flow::Return,
        Return { .. } => Flow::Unknown,
        Call { .. } | IndirectCall { .. } | Syscall | Trap => Flow::MayStop,
        _ => Flow::Next,
    }
}

/// The start of the instruction that holds `address`. A probe anywhere else would corrupt it.
pub fn instruction_start(module: &Module, symbol: &Symbol, address: u64) -> u64 {
    match module.arch {
        Arch::X86_64 => {
            x86(module, symbol).find(|it| it.next_ip() > address).map_or(address, |it| it.ip())
        }
        _ => address & !3,
    }
}

impl Module {
    /// Whether its own function jumps back to `address`, so that one call may pass it many times.
    pub(crate) fn is_jumped_to(&self, address: u64) -> bool {
        *self.jump_targets.borrow_mut().entry(address).or_insert_with(|| {
            self.symbol_at(address).is_some_and(|symbol| jumps_to(self, symbol, address))
        })
    }
}

fn jumps_to(module: &Module, symbol: &Symbol, address: u64) -> bool {
    flows(module, symbol).iter().any(|&(at, flow)| at >= address && flow.target() == Some(address))
}

/// If a Go function starts by testing for room on its stack, where it goes on once there is enough.
/// It starts again after growing the stack, so only there is each call seen once.
pub fn after_stack_check(module: &Module, entry: u64) -> Option<u64> {
    let symbol = module.symbol_at(entry).filter(|_| module.is_go)?;
    match module.arch {
        Arch::X86_64 => after_x86_stack_check(module, symbol),
        Arch::Aarch64 => after_aarch64_stack_check(module, symbol),
        Arch::Ppc64le => None,
    }
}

fn after_aarch64_stack_check(module: &Module, symbol: &Symbol) -> Option<u64> {
    // It starts with `ldr REGISTER, [x28, #16]` and ends with `b.ls`.
    let mut first = words(module, symbol).take(8);
    first.next().filter(|(_, word)| word & !31 == 0xf940_0b80)?;
    first.find(|(_, word)| word & 0xff00_001f == 0x5400_0009).map(|(address, _)| address + 4)
}

fn after_x86_stack_check(module: &Module, symbol: &Symbol) -> Option<u64> {
    let reads_guard = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Cmp
            && it.memory_base() == iced_x86::Register::R14
            && it.memory_displacement64() == 16
    };
    let mut first = x86(module, symbol).take(5).skip_while(|it| !reads_guard(it));
    first.nth(1).filter(Instruction::is_jcc_short_or_near).map(|jump| jump.next_ip())
}

/// The functions among which an ifunc's resolver chooses: those whose addresses it takes.
pub fn implementations(module: &Module, resolver: &Symbol) -> Vec<u64> {
    let taken: Vec<u64> = match module.arch {
        Arch::X86_64 => x86(module, resolver).filter_map(x86_address).collect(),
        Arch::Aarch64 => aarch64_addresses(module, resolver),
        Arch::Ppc64le => ppc64_addresses(module, resolver),
    };
    let slots = module.slots();
    let through_slot = |address| {
        slots.iter().find(|slot| slot.address == address).map_or(address, |slot| slot.target)
    };
    let is_function = |address: &u64| {
        let symbol = module.symbols.table.find(ModuleAddress(*address));
        module.is_code(*address)
            && *address != resolver.start.0
            && symbol.map_or(module.cfi().frame_address(*address).is_some(), |it| {
                it.start.0 == *address && it.kind != SymbolKind::Stub
            })
    };
    let mut found: Vec<_> = taken.into_iter().map(through_slot).filter(is_function).collect();
    found.sort_unstable();
    found.dedup();
    found
}

fn x86_address(instruction: Instruction) -> Option<u64> {
    match instruction.op1_kind() {
        _ if instruction.is_call_near_indirect() => None,
        _ if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
            if instruction.mnemonic() == Mnemonic::Mov =>
        {
            Some(instruction.immediate(1))
        }
        _ => None,
    }
}

/// What `adr`, and `adrp` with `add` or `ldr`, compute.
fn aarch64_addresses(module: &Module, resolver: &Symbol) -> Vec<u64> {
    let (mut pages, mut found) = ([0_u64; 32], Vec::new());
    for (address, word) in words(module, resolver) {
        let (page, low) = (pages[word as usize >> 5 & 31], u64::from(word >> 10 & 0xfff));
        match (decode(word, address), word >> 22) {
            (aarch64::Instruction::Address { value, .. }, _) if word >> 31 == 0 => {
                found.push(value)
            }
            (aarch64::Instruction::Address { register, value }, _) => {
                pages[usize::from(register)] = value
            }
            (_, 0x244) => found.push(page.wrapping_add(low)),
            (_, 0x3e5) => found.push(page.wrapping_add(low * 8)),
            _ => {}
        }
    }
    found
}

/// What `addis` with `addi` or `ld` computes from the table of contents in r2.
fn ppc64_addresses(module: &Module, resolver: &Symbol) -> Vec<u64> {
    let table =
        module.binary.with_object(|object| object.section_by_name(".got").map(|it| it.address()));
    let (mut bases, mut found) = ([0_u64; 32], Vec::new());
    for (_, word) in words(module, resolver) {
        bases[2] = table.unwrap_or(0).wrapping_add(0x8000);
        let (base, distance) = (bases[word as usize >> 16 & 31], i64::from(word as i16));
        match word >> 26 {
            15 => bases[word as usize >> 21 & 31] = base.wrapping_add_signed(distance << 16),
            14 | 58 => found.push(base.wrapping_add_signed(distance)),
            _ => {}
        }
    }
    found
}
