//! Tells the scope's instructions from data that lies among them, which must not be overwritten.
//!
//! A piece that reads as ordinary code from end to end is code. In any other, only what control
//! flow is seen to reach is. Addresses here are link-time addresses.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use arcprof_instrument::immovable::has_text_relocations;
use arcprof_instrument::pieces::{Evidence, Piece, check_span};
use arcprof_isa::native::instruction::LONGEST;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

use crate::cpu::decoding::*;
use crate::scope::Selection;

const LONGEST_INSTRUCTION: u64 = LONGEST as u64;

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
    pub outlines: Outlines,
    /// The contents of the span.
    pub contents: Rc<[u8]>,
    /// Addresses that an instruction reads or writes, or that are otherwise known to hold data.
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
        let outlines = Outlines::new(bytes.len());
        let contents = contents(&selection.binary, &span, pieces);
        let (selection, accessed) = (selection.clone(), known_data(&selection.binary, pieces));
        let mut map = Self { selection, span, bytes, outlines, contents, accessed };

        // Whether a piece is accessed as data is known only when all have been read.
        let surveys: Vec<_> = pieces.iter().map(|piece| map.survey(piece)).collect();
        let mut seeds = Vec::new();
        for (piece, survey) in pieces.iter().zip(surveys) {
            match survey.filter(|_| !map.is_accessed(piece.addresses.clone())) {
                Some(found) => seeds.extend(found),
                None => {
                    map.fill(piece.addresses.clone(), Byte::Unknown);
                    seeds.push((piece.addresses.start, piece.start));
                }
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
        let index = address.wrapping_sub(self.span.start) as usize;
        let rest = self.contents.get(index..).unwrap_or_default();
        &rest[..rest.len().min(LONGEST_INSTRUCTION as usize)]
    }

    pub fn instruction_at(&self, address: u64) -> Instruction {
        decode(self.bytes_at(address), address)
    }

    pub fn leaders(&self) -> Vec<u64> {
        let bytes = self.bytes.iter().zip(self.span.start..);
        bytes.filter(|(byte, _)| **byte == Byte::Leader).map(|(_, address)| address).collect()
    }

    /// The stretches that are known to be code.
    pub fn code(&self) -> Vec<Range<u64>> {
        self.stretches(|byte| !matches!(byte, Byte::Outside | Byte::Unknown))
    }

    pub fn stretches(&self, test: impl Fn(Byte) -> bool) -> Vec<Range<u64>> {
        let (mut stretches, mut end) = (Vec::new(), 0);
        let find = |from: usize, wanted: bool| {
            Some(from + self.bytes[from..].iter().position(|&byte| test(byte) == wanted)?)
        };
        while let Some(start) = find(end, true) {
            end = find(start, false).unwrap_or(self.bytes.len());
            stretches.push(self.span.start + start as u64..self.span.start + end as u64);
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
        let unknown = self.stretches(|byte| byte == Byte::Unknown);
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
        if !is_direct_call(call) {
            return false;
        }
        let function = |address| self.selection.function_at(address);
        let is_short = |&target: &u64| (1..256).contains(&target.wrapping_sub(call.next_ip()));
        let target = direct_target(call).filter(is_short);
        target.and_then(function).is_some_and(|owner| Some(owner) == function(call.ip()))
    }

    fn vouches_for_next(&self, instruction: &Instruction) -> bool {
        continues(instruction) && !self.calls_over_data(instruction)
    }

    /// If a piece reads as ordinary code, marks it so and gives the places that it leads to. Also
    /// notes the data that it accesses.
    fn survey(&mut self, piece: &Piece) -> Option<Vec<(u64, Evidence)>> {
        let (binary, mut ends_well) = (self.selection.binary.clone(), true);
        let (mut seeds, mut is_leader, mut last) = (Vec::new(), true, Instruction::default());
        let bytes = binary.bytes_at(
            ModuleAddress(piece.addresses.start),
            piece.addresses.end - piece.addresses.start,
        )?;
        let mut reader = Reader::new(bytes, piece.addresses.start);
        self.fill(piece.addresses.clone(), Byte::Inside);
        while reader.read_next(&mut last) {
            if is_odd(&last, &binary) || self.calls_over_data(&last) {
                return None;
            }
            if let Some(address) = accessed_address(&last).filter(|at| self.span.contains(at)) {
                self.accessed.insert(address);
            }
            if !is_filler(&last) {
                ends_well = !continues(&last) || may_not_return(&last);
            }
            is_leader = self.mark_start(&last, is_leader, &mut seeds);
        }
        seeds.extend(self.vouches_for_next(&last).then(|| (last.next_ip(), Evidence::Likely)));
        ends_well.then_some(seeds)
    }

    /// Marks consecutive instructions as code, and adds the places that they lead to to `seeds`.
    fn accept(&mut self, code: &[Instruction], seeds: &mut Vec<(u64, Evidence)>) {
        let mut is_leader = true;
        for instruction in code {
            self.fill(instruction.ip()..instruction.next_ip(), Byte::Inside);
            is_leader = self.mark_start(instruction, is_leader, seeds);
        }
        if let Some(last) = code.last().filter(|last| self.vouches_for_next(last)) {
            seeds.push((last.next_ip(), Evidence::Likely));
        }
    }

    /// Tells whether the next instruction begins a block.
    fn mark_start(
        &mut self,
        instruction: &Instruction,
        is_leader: bool,
        seeds: &mut Vec<(u64, Evidence)>,
    ) -> bool {
        let index = (instruction.ip() - self.span.start) as usize;
        let is_leader = is_leader || starts_block(instruction);
        self.bytes[index] = if is_leader { Byte::Leader } else { Byte::Start };
        self.outlines.note(index, instruction);
        if let Some(target) = direct_target(instruction) {
            seeds.push((target, Evidence::Certain));
        }
        ends_block(instruction, is_leader)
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
        for piece in pieces {
            if is_kept && self.selection.covers(&piece.addresses) {
                continue;
            }
            for address in piece.addresses.clone() {
                if self.at(address) != Byte::Inside {
                    (was_kept, is_kept) = (is_kept, self.selection.contains(address));
                }
                if !is_kept {
                    self.fill(address..address + 1, Byte::Outside);
                } else if !was_kept && self.at(address) == Byte::Start {
                    self.fill(address..address + 1, Byte::Leader);
                }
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

/// Each piece is read with what follows it, which an instruction or a jump may reach into.
fn contents(binary: &Binary, span: &Range<u64>, pieces: &[&Piece]) -> Rc<[u8]> {
    let mut contents = vec![0; (span.end - span.start) as usize];
    for Range { start, end } in pieces.iter().map(|piece| piece.addresses.clone()) {
        let read = |more| binary.bytes_at(ModuleAddress(start), end - start + more);
        let bytes = (0..=LONGEST_INSTRUCTION).rev().find_map(read).unwrap_or_default();
        contents[(start - span.start) as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    contents.into()
}

/// The code of a scope, if breakpoints can cover all of it.
pub fn coverable_code(selection: &Rc<Selection>) -> Option<Vec<Range<u64>>> {
    check_span(&selection.binary).ok()?;
    let map = CodeMap::new(selection.clone());
    (map.data_bytes() == 0 && !has_text_relocations(&selection.binary)).then(|| map.code())
}
