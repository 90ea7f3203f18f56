//! What planning asks about a module's instructions.

use std::ops::Range;

use arcprof_isa::aarch64::encode::{SVC, movz};
use arcprof_isa::aarch64::instruction::{Instruction, Literal, SIZE, instructions};
use arcprof_symbols::Binary;

use crate::flow::{Flow, FlowKind};
use crate::pieces::Piece;
use crate::ranges::{joined, overlap};

pub const SP: u8 = 31;
/// The address of a function's frame at its entry and its exits: `sp`.
pub const FRAME_AT_ENTRY: (u16, i32) = (SP as u16, 0);
/// The kernel requires this before each abort handler, in any process in which glibc has registered.
pub const RSEQ_SIGNATURE: u32 = 0xd428_bc00;

/// An instruction's address, word and meaning.
pub type Decoded = (u64, u32, Instruction);

/// What a branch that passes by a function's entry must make up for.
pub struct Care {
    /// The instruction before the hook, if that signs the return address.
    pub signing: Option<u32>,
}

impl Care {
    pub fn of(binary: &Binary, piece: &Piece, _is_surely_function: bool) -> Self {
        Self { signing: signing_at(binary, piece.addresses.start) }
    }
}

pub fn signing_at(binary: &Binary, address: u64) -> Option<u32> {
    let (_, word, instruction) = instruction_at(binary, address)?;
    (instruction == Instruction::SignReturn).then_some(word)
}

pub fn instruction_at(binary: &Binary, address: u64) -> Option<Decoded> {
    address.is_multiple_of(SIZE).then_some(())?;
    instructions(binary, &(address..address.checked_add(SIZE)?)).next()
}

/// The register that an instruction mostly writes, and its first and second source.
pub fn registers_of(word: u32) -> [u8; 3] {
    [(word & 31) as u8, (word >> 5 & 31) as u8, (word >> 16 & 31) as u8]
}

/// What `add xd, xn, #immediate` adds.
pub fn added_immediate(word: u32) -> Option<u64> {
    (word & 0xff80_0000 == 0x9100_0000)
        .then(|| u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1)))
}

/// The bytes that a load from a literal reads.
pub fn literal_of(instruction: Instruction) -> Option<Range<u64>> {
    let Instruction::LoadLiteral { address, kind, .. } = instruction else { return None };
    let size = match kind {
        Literal::W | Literal::SignedW | Literal::S => 4,
        Literal::X | Literal::D => 8,
        Literal::Q => 16,
        Literal::Prefetch => return None,
    };
    Some(address..address.saturating_add(size))
}

/// Three of the sixteen groups of encodings are unallocated, or almost. SME has the rest of one.
fn is_unallocated(word: u32) -> bool {
    matches!(word >> 25 & 15, 1 | 3) || (word >> 25 & 15 == 0 && matches!(word >> 16, 1..0x8000))
}

/// The instructions at these addresses, without the data among them, of which much reads as branches.
/// Where there are signs of data, only what can be reached from the start is code.
pub fn code_in(binary: &Binary, at: &Range<u64>) -> Vec<Decoded> {
    let mut all: Vec<_> = instructions(binary, at).collect();
    let literals = all.iter().filter_map(|it| literal_of(it.2));
    let literals = joined(literals.filter(|it| at.contains(&it.start)).collect());
    let is_sign = |&(_, word, instruction): &Decoded| match instruction {
        Instruction::Address { value, .. } => word >> 31 == 0 && at.contains(&value),
        _ => is_unallocated(word),
    };
    if !at.start.is_multiple_of(SIZE) {
        all.clear();
    } else if !literals.is_empty() || all.iter().any(is_sign) {
        let is_literal = |address| overlap(&literals, &(address..address + 1));
        let is_reached = reached(&all, &is_literal);
        let computes = all.iter().zip(&is_reached).any(|(it, &is_reached)| {
            is_reached && matches!(it.2, Instruction::IndirectBranch { .. })
        });
        let mut is_reached = is_reached.into_iter();
        all.retain(|&(address, word, _)| {
            is_reached.next() == Some(true)
                || (computes && !is_literal(address) && !is_unallocated(word))
        });
    }
    all
}

/// For each instruction, whether direct branches lead there from the first.
fn reached(all: &[Decoded], is_literal: &dyn Fn(u64) -> bool) -> Vec<bool> {
    let (mut is_reached, mut pending) = (vec![false; all.len()], vec![0]);
    while let Some(index) = pending.pop() {
        let Some(&(address, word, instruction)) = all.get(index) else { continue };
        if is_reached[index] || is_literal(address) || is_unallocated(word) {
            continue;
        }
        is_reached[index] = true;
        pending.extend(instruction.continues().then_some(index + 1));
        pending.extend(instruction.target().map(|to| (to.wrapping_sub(all[0].0) / SIZE) as usize));
    }
    is_reached
}

fn flow_of((address, _, instruction): Decoded) -> Flow {
    let kind = match instruction {
        Instruction::Branch { .. } => FlowKind::Jump,
        Instruction::ConditionalBranch { .. } => FlowKind::ConditionalJump,
        Instruction::Call { .. } | Instruction::IndirectCall { .. } => FlowKind::Call,
        Instruction::IndirectBranch { register: 30, .. } | Instruction::Return { .. } => {
            FlowKind::Return
        }
        Instruction::IndirectBranch { .. } => FlowKind::IndirectJump,
        Instruction::Trap => FlowKind::Trap,
        _ => FlowKind::Next,
    };
    Flow { address, next: address + SIZE, kind, target: instruction.target() }
}

/// Without filler.
pub fn flows(binary: &Binary, at: &Range<u64>) -> impl Iterator<Item = Flow> + use<> {
    code_in(binary, at).into_iter().filter(|it| it.2 != Instruction::Nop).map(flow_of)
}

pub fn flow_at(binary: &Binary, address: u64) -> Option<Flow> {
    instruction_at(binary, address).map(flow_of)
}

/// An indirect call must land on the `bti` or the `paciasp`, so that stays.
pub fn hook_address(binary: &Binary, piece: &Piece) -> u64 {
    let start = piece.addresses.start;
    let has_pad = instruction_at(binary, start)
        .is_some_and(|it| matches!(it.2, Instruction::LandingPad | Instruction::SignReturn));
    if has_pad && piece.addresses.contains(&(start + SIZE)) { start + SIZE } else { start }
}

/// Unwinders know a signal frame by these very instructions.
pub fn is_signal_return(binary: &Binary, address: u64) -> bool {
    let words = [0, SIZE].map(|offset| Some(instruction_at(binary, address + offset)?.1));
    words == [Some(movz(8, libc::SYS_rt_sigreturn as u16, 0)), Some(SVC)]
}

/// The few instructions before `address` that lead straight to it, the nearest first.
pub fn straight_before(binary: &Binary, address: u64) -> impl Iterator<Item = Decoded> {
    const FEW: u64 = 16;
    let before =
        (1..=FEW).map_while(move |back| instruction_at(binary, address.checked_sub(back * SIZE)?));
    before.take_while(|&it| matches!(flow_of(it).kind, FlowKind::Next | FlowKind::ConditionalJump))
}

/// Whether the code before a branch gives back stack. Before version 15, Clang's call-frame
/// information does not tell that.
pub fn has_just_left_frame(binary: &Binary, address: u64) -> bool {
    let pops = |word: u32| {
        // ldp or ldr, with the base moved afterwards
        let is_load = word & 0x3bc0_0000 == 0x28c0_0000 || word & 0x3b60_0c00 == 0x3840_0400;
        is_load && registers_of(word)[1] == SP
    };
    // ldp x29, x30, [sp, offset]
    let loads_frame_record = |word: u32| word & 0xffc0_7fff == 0xa940_7bfd;
    let is_branch = |it: Flow| matches!(it.kind, FlowKind::Jump | FlowKind::IndirectJump);
    flow_at(binary, address).is_some_and(is_branch)
        && straight_before(binary, address)
            .take_while(|it| it.2.target().is_none())
            .any(|(_, word, _)| pops(word) || loads_frame_record(word))
}

/// If the piece starts with a load and a return, the address after them.
pub fn after_lone_load(binary: &Binary, piece: &Piece) -> Option<u64> {
    let mut code = instructions(binary, &piece.addresses);
    let ((_, load, _), last) = code.next().zip(code.next())?;
    (load & 0x3f40_0000 == 0x3940_0000 && flow_of(last).kind == FlowKind::Return)
        .then_some(last.0 + SIZE)
}

/// That of `adrp x16, page; ldr x17, [x16, offset]`.
pub fn slot_of_stub(binary: &Binary, stub: &Range<u64>) -> Option<u64> {
    let mut code = instructions(binary, stub).skip_while(|it| it.2 == Instruction::LandingPad);
    let ((_, _, first), (_, load, _)) = code.next().zip(code.next())?;
    let Instruction::Address { register, value } = first else { return None };
    (load & 0xffc0_0000 == 0xf940_0000 && registers_of(load)[1] == register)
        .then(|| value + u64::from(load >> 10 & 0xfff) * 8)
}

/// Whether the indirect jump is like the one by which a loader goes on to a function that it has bound.
pub fn may_end_binding(binary: &Binary, address: u64) -> bool {
    instruction_at(binary, address)
        .is_some_and(|it| matches!(it.2, Instruction::IndirectBranch { register: 16, .. }))
}

/// Leaves of the `ends` of signatures those that are whole instructions.
pub fn keep_signatures(_: &Binary, _: &Piece, ends: &mut Vec<u64>) {
    ends.retain(|end| end.is_multiple_of(SIZE));
}
