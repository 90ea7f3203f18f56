//! Tells the scope's instructions from data that lies among them, which must not be overwritten.
//!
//! A piece that reads as ordinary code from end to end is code. In any other, only what control
//! flow is seen to reach is. Addresses here are link-time addresses.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{decode, kind_of};
use crate::scope::{Evidence, Piece, Selection};
use crate::single_step::Kind;

const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Byte {
    /// Not in the scope.
    Outside,
    /// In the scope, and not known to be code.
    Unknown,
    /// The start of an instruction that begins a basic block.
    Leader,
    Start,
    /// A later byte of an instruction.
    Inside,
}

#[derive(Clone)]
pub struct CodeMap {
    pub selection: Rc<Selection>,
    pub span: Range<u64>,
    bytes: Vec<Byte>,
    /// Addresses in the span that an instruction reads or writes.
    accessed: BTreeSet<u64>,
}

impl CodeMap {
    pub fn new(selection: Rc<Selection>) -> Self {
        let all: Vec<_> = selection.pieces.iter().collect();
        let mut near = all.clone();
        near.retain(|piece| selection.overlaps(&piece.addresses));
        let map = Self::read(&selection, &near);
        // Only the code around it may show that a label is an instruction's.
        if near.len() < all.len() && map.data_bytes() > 0 {
            Self::read(&selection, &all)
        } else {
            map
        }
    }

    fn read(selection: &Rc<Selection>, pieces: &[&Piece]) -> Self {
        let span =
            pieces[0].addresses.start..pieces[pieces.len() - 1].addresses.end + LONGEST_INSTRUCTION;
        let bytes = vec![Byte::Outside; (span.end - span.start) as usize];
        let mut map = Self { selection: selection.clone(), span, bytes, accessed: BTreeSet::new() };
        pieces.iter().for_each(|piece| map.fill(piece.addresses.clone(), Byte::Unknown));

        let ordinary: Vec<bool> = pieces.iter().map(|piece| map.survey(piece)).collect();
        let mut seeds = Vec::new();
        for (piece, is_ordinary) in pieces.iter().zip(ordinary) {
            if is_ordinary && !map.is_accessed(piece.addresses.clone()) {
                let code: Vec<_> = instructions(&selection.binary, &piece.addresses).collect();
                map.accept(&code, &mut seeds);
            } else {
                seeds.push((piece.addresses.start, piece.start));
            }
        }
        map.follow(seeds);
        map.keep_only_the_scope(pieces);
        map
    }

    pub fn at(&self, address: u64) -> Byte {
        let index = address.wrapping_sub(self.span.start) as usize;
        self.bytes.get(index).copied().unwrap_or(Byte::Outside)
    }

    pub fn is_code(&self, address: u64) -> bool {
        matches!(self.at(address), Byte::Leader | Byte::Start | Byte::Inside)
    }

    /// The bytes from `address` on that an instruction may take up.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let binary = &self.selection.binary;
        let mut lengths = (1..=LONGEST_INSTRUCTION).rev();
        lengths
            .find_map(|length| binary.bytes_at(ModuleAddress(address), length))
            .unwrap_or_default()
    }

    pub fn instruction_at(&self, address: u64) -> Instruction {
        decode(self.bytes_at(address), address)
    }

    pub fn leaders(&self) -> Vec<u64> {
        self.span.clone().filter(|&address| self.at(address) == Byte::Leader).collect()
    }

    /// The stretches that are known to be code.
    pub fn code(&self) -> Vec<Range<u64>> {
        self.stretches(|address| self.is_code(address))
    }

    pub fn stretches(&self, test: impl Fn(u64) -> bool) -> Vec<Range<u64>> {
        let mut stretches: Vec<Range<u64>> = Vec::new();
        for address in self.span.clone().filter(|&address| test(address)) {
            match stretches.last_mut() {
                Some(last) if last.end == address => last.end += 1,
                _ => stretches.push(address..address + 1),
            }
        }
        stretches
    }

    /// How much of the scope is neither known code nor padding.
    pub fn data_bytes(&self) -> u64 {
        let is_padding = |stretch: &Range<u64>| {
            let binary = &self.selection.binary;
            let bytes = binary.bytes_at(ModuleAddress(stretch.start), stretch.end - stretch.start);
            bytes.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0))
                || instructions(binary, stretch).all(|instruction| is_filler(&instruction))
        };
        let unknown = self.stretches(|address| self.at(address) == Byte::Unknown);
        unknown.iter().filter(|gap| !is_padding(gap)).map(|gap| gap.end - gap.start).sum()
    }

    /// Learns that `address` is about to be executed. Gives the instructions that this reveals.
    pub fn discover(&mut self, address: u64) -> Vec<Instruction> {
        let mut found = self.follow(vec![(address, Evidence::Certain)]);
        if self.at(address) == Byte::Unknown {
            let (instruction, mut seeds) = (self.instruction_at(address), Vec::new());
            self.accept(&[instruction], &mut seeds);
            found.push(instruction);
            found.extend(self.follow(seeds));
        }
        found
    }

    fn fill(&mut self, addresses: Range<u64>, byte: Byte) {
        let index = |address: u64| (address.min(self.span.end) - self.span.start) as usize;
        self.bytes[index(addresses.start)..index(addresses.end)].fill(byte);
    }

    fn is_accessed(&self, addresses: Range<u64>) -> bool {
        self.accessed.range(addresses).next().is_some()
    }

    /// A short call forwards within a function is a way to get the address of what follows it.
    fn calls_over_data(&self, call: &Instruction) -> bool {
        let function = |address| self.selection.function_at(address);
        let is_short = |&target: &u64| (1..256).contains(&target.wrapping_sub(call.next_ip()));
        let target = direct_target(call).filter(|_| call.is_call_near()).filter(is_short);
        target.and_then(function).is_some_and(|owner| Some(owner) == function(call.ip()))
    }

    fn vouches_for_next(&self, instruction: &Instruction) -> bool {
        continues(instruction) && !self.calls_over_data(instruction)
    }

    /// Whether a piece reads as ordinary code. Also notes the data that it accesses.
    fn survey(&mut self, piece: &Piece) -> bool {
        let (binary, mut ends_well) = (self.selection.binary.clone(), true);
        for instruction in instructions(&binary, &piece.addresses) {
            if is_odd(&instruction, &binary) || self.calls_over_data(&instruction) {
                return false;
            }
            self.accessed
                .extend(accessed_address(&instruction).filter(|at| self.span.contains(at)));
            if !is_filler(&instruction) {
                ends_well = !continues(&instruction) || may_not_return(&instruction);
            }
        }
        ends_well
    }

    /// Marks consecutive instructions as code, and adds the places that they lead to to `seeds`.
    fn accept(&mut self, code: &[Instruction], seeds: &mut Vec<(u64, Evidence)>) {
        let mut is_leader = true;
        for instruction in code {
            let address = instruction.ip();
            self.fill(address..instruction.next_ip(), Byte::Inside);
            self.fill(address..address + 1, if is_leader { Byte::Leader } else { Byte::Start });
            is_leader = instruction.flow_control() != FlowControl::Next
                || (is_leader && is_filler(instruction) && instruction.len() > 1);
            seeds.extend(direct_target(instruction).map(|target| (target, Evidence::Certain)));
        }
        if let Some(last) = code.last().filter(|last| self.vouches_for_next(last)) {
            seeds.push((last.next_ip(), Evidence::Likely));
        }
    }

    fn follow(&mut self, mut seeds: Vec<(u64, Evidence)>) -> Vec<Instruction> {
        let mut found = Vec::new();
        while let Some((address, evidence)) = seeds.pop() {
            match self.at(address) {
                Byte::Start => self.fill(address..address + 1, Byte::Leader),
                Byte::Unknown if evidence != Evidence::None => {
                    let run = self.run_from(address, evidence);
                    self.accept(&run, &mut seeds);
                    found.extend(run);
                }
                _ => {}
            }
        }
        found
    }

    /// The instructions up to the first that does not fall through. If they turn into nonsense,
    /// then data began after the last one that need not have returned.
    fn run_from(&self, mut address: u64, evidence: Evidence) -> Vec<Instruction> {
        let mut run = Vec::new();
        while self.at(address) == Byte::Unknown {
            let instruction = self.instruction_at(address);
            let bytes = address..instruction.next_ip();
            if is_odd(&instruction, &self.selection.binary)
                || self.is_accessed(bytes.clone())
                || bytes.clone().any(|address| self.is_code(address))
            {
                let trusted = if evidence == Evidence::Certain { run.len() } else { 0 };
                run.truncate(run.iter().rposition(may_not_return).map_or(trusted, |last| last + 1));
                break;
            }
            run.push(instruction);
            if !self.vouches_for_next(&instruction) {
                break;
            }
            address = bytes.end;
        }
        run
    }

    /// Pieces were read whole, to find where their instructions start; a range may cut them.
    fn keep_only_the_scope(&mut self, pieces: &[&Piece]) {
        let (mut is_kept, mut was_kept) = (false, false);
        for address in pieces.iter().flat_map(|piece| piece.addresses.clone()) {
            if self.at(address) != Byte::Inside {
                (was_kept, is_kept) = (is_kept, self.selection.contains(address));
            }
            if !is_kept {
                self.fill(address..address + 1, Byte::Outside);
            } else if !was_kept && self.at(address) == Byte::Start {
                self.fill(address..address + 1, Byte::Leader);
            }
        }
        for piece in pieces {
            let start = piece.addresses.start;
            if self.at(start) == Byte::Start {
                self.fill(start..start + 1, Byte::Leader);
            }
        }
    }
}

fn instructions<'a>(
    binary: &'a Binary,
    at: &Range<u64>,
) -> impl Iterator<Item = Instruction> + use<'a> {
    let bytes = binary.bytes_at(ModuleAddress(at.start), at.end - at.start).unwrap_or_default();
    Decoder::with_ip(64, bytes, at.start, 0).into_iter()
}

pub fn direct_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// Whether the next instruction may run after this one.
pub fn continues(instruction: &Instruction) -> bool {
    use FlowControl::*;
    let leaves = matches!(
        instruction.flow_control(),
        UnconditionalBranch | IndirectBranch | Return | Exception
    );
    !leaves && instruction.mnemonic() != Mnemonic::Hlt
}

fn may_not_return(instruction: &Instruction) -> bool {
    matches!(kind_of(instruction), Kind::Call | Kind::Syscall)
}

pub fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// The fixed address that an instruction reads or writes, or indexes from.
fn accessed_address(instruction: &Instruction) -> Option<u64> {
    let is_fixed = matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    is_fixed.then(|| instruction.memory_displacement64())
}

/// What programs do not hold, and data readily decodes as.
fn is_odd(instruction: &Instruction, binary: &Binary) -> bool {
    use Mnemonic::*;
    let is_zeros = instruction.code() == iced_x86::Code::Add_rm8_r8
        && instruction.len() == 2
        && (instruction.memory_base(), instruction.op1_register()) == (Register::RAX, Register::AL);
    let is_stray = |target| !binary.text().contains(&ModuleAddress(target));
    instruction.is_invalid()
        || is_zeros
        || (instruction.is_privileged() && instruction.mnemonic() != Hlt)
        || matches!(instruction.mnemonic(), Retf | Iret | Iretd | Int1 | Xlatb)
        || (instruction.is_jcc_short_or_near() && direct_target(instruction).is_some_and(is_stray))
}

/// Whether the loader writes into the file's code, so that the file does not tell what runs.
pub fn has_text_relocations(binary: &Binary) -> bool {
    const DT_TEXTREL: u64 = 22;
    const DT_FLAGS: u64 = 30;
    const DF_TEXTREL: u64 = 4;
    let Some((_, dynamic)) = binary.section(".dynamic") else { return false };
    dynamic.as_chunks::<8>().0.as_chunks::<2>().0.iter().any(|entry| {
        let [tag, value] = entry.map(u64::from_le_bytes);
        tag == DT_TEXTREL || (tag == DT_FLAGS && value & DF_TEXTREL != 0)
    })
}
