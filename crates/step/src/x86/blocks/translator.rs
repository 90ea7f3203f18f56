//! Writes the counting copies of basic blocks.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, RflagsBits};

use super::assembler::{Assembler, Blank, JUMP, JUMP_SIZE, LOAD_ADDRESS};
use super::routines::{COUNT_CALL, DISPATCH, HOOK};
use super::slots::{SAVED_RAX, SITE, TARGET, counter_offset};
use super::translation::{Block, Point, Stage, Translation};
use crate::cpu::code_map::{Byte, Reader, continues, direct_target};

/// How far before a function's first block lie the two ways in that count a call.
pub const ENTRY_FROM_OUTSIDE: u64 = 34;
pub const ENTRY_FROM_JUMP: u64 = 21;

/// How many instructions to search for the one that overwrites the flags.
const FLAGS_HORIZON: usize = 24;
/// Bounds the work of entering a block in the middle, which copies the rest of it.
const LONGEST_BLOCK: usize = 64;

pub struct Translator<'a> {
    translation: &'a mut Translation,
    /// In order.
    starts: &'a [u64],
    /// There are no blocks yet, and each leader gets one.
    is_first: bool,
    reader: Reader<'a>,
    code: Assembler,
    /// Each with the original address that it leads to, and how far before that block's head.
    links: Vec<(Blank, u64, u64)>,
}

impl<'a> Translator<'a> {
    pub fn new(translation: &'a mut Translation, contents: &'a [u8], starts: &'a [u64]) -> Self {
        let is_first = translation.blocks.is_empty();
        let reader = Reader::new(contents, translation.map.span.start);
        translation.heads.reserve(starts.len());
        let code = Assembler::new(translation.end);
        Self { translation, starts, is_first, reader, code, links: Vec::new() }
    }

    pub fn run(mut self) -> Assembler {
        for (index, &start) in self.starts.iter().enumerate() {
            let mut rest = self.block(start, self.starts.get(index + 1).copied());
            while let Some(start) = rest {
                rest = self.block(start, self.starts.get(index + 1).copied());
            }
        }
        for &(blank, address, before) in &self.links {
            self.code.fill(blank, self.translation.heads[&address] - before);
        }
        self.code
    }

    fn has_block(&self, address: u64) -> bool {
        if self.is_first {
            return self.translation.map.at(address) == Byte::Leader;
        }
        self.starts.binary_search(&address).is_ok() || self.translation.heads.contains_key(&address)
    }

    fn is_entry(&self, address: u64) -> bool {
        self.translation.scope.is_entry(address)
    }

    fn mark(&mut self, original: u64, stage: Stage) {
        let at = (self.code.here() - self.translation.arena.start) as u32;
        let original = (original - self.translation.map.span.start) as u32;
        self.translation.points.push(Point { at, original, stage });
    }

    fn link(&mut self, opcode: &[u8], address: u64, before: u64) {
        let blank = self.code.with_blank(opcode);
        self.links.push((blank, address, before));
    }

    /// Translates one block. If it was cut for its length, this gives where the rest starts.
    fn block(&mut self, start: u64, following: Option<u64>) -> Option<u64> {
        let first_point = self.translation.points.len() as u32;
        if self.is_entry(start) {
            self.prologue(start);
        }
        self.translation.heads.insert(start, self.code.here());
        self.count(start);
        let (mut address, mut instructions, mut counted) = (start, 0, 0);
        let (last, is_cut) = loop {
            let instruction = self.reader.instruction_at(address);
            self.mark(address, Stage::Counted);
            self.instruction(&instruction);
            counted += u32::from(self.translation.scope.contains(address));
            (address, instructions) = (instruction.next_ip(), instructions + 1);
            let goes_on = instruction.flow_control() == FlowControl::Next
                && self.translation.map.at(address) == Byte::Start
                && !self.has_block(address);
            if !goes_on || instructions == LONGEST_BLOCK {
                break (instruction, goes_on);
            }
        };
        let is_call = last.is_call_near() || last.is_call_near_indirect();
        let runs_into_next = following == Some(address) && !self.is_entry(address);
        if continues(&last) && !is_call && !is_cut && !runs_into_next {
            self.mark(address, Stage::Next);
            self.go_to(address, &last);
        }
        let callee =
            direct_target(&last).filter(|&to| is_call && self.is_entry(to) && self.has_block(to));
        self.translation.blocks.push(Block {
            points: first_point..self.translation.points.len() as u32,
            instructions: counted,
            call: callee.map(|callee| (callee, address)),
        });
        is_cut.then_some(address)
    }

    fn prologue(&mut self, start: u64) {
        let head = self.code.here() + ENTRY_FROM_OUTSIDE;
        self.mark(start, Stage::Next);
        self.code.store_zero(SITE);
        debug_assert_eq!(self.code.here(), head - ENTRY_FROM_JUMP);
        self.code.store_rax(SAVED_RAX);
        self.code.set_rax(head);
        self.code.jump(self.translation.routines + COUNT_CALL);
        debug_assert_eq!(self.code.here(), head);
    }

    fn count(&mut self, start: u64) {
        self.mark(start, Stage::Head);
        if self.translation.hook == Some(start) {
            self.code.store_rax(SAVED_RAX);
            let rest = self.code.with_blank(&LOAD_ADDRESS);
            self.code.store_rax(TARGET);
            self.code.jump(self.translation.routines + HOOK);
            self.code.fill(rest, self.code.here());
        }
        let counter = self.translation.counters.start + self.translation.blocks.len() as u32;
        let counter = counter_offset(counter);
        if self.overwrites_flags(start) {
            return self.code.increment(counter);
        }
        self.code.store_rax(SAVED_RAX);
        self.code.load_rax(counter);
        self.code.increment_rax();
        self.code.store_rax(counter);
        self.mark(start, Stage::Borrowed);
        self.code.load_rax(SAVED_RAX);
    }

    /// Whether the code sets all the flags that `inc` changes before anything can read them.
    fn overwrites_flags(&mut self, mut address: u64) -> bool {
        use Mnemonic::*;
        for _ in 0..FLAGS_HORIZON {
            if !self.translation.map.is_code(address) {
                return false;
            }
            let instruction = self.reader.instruction_at(address);
            if instruction.rflags_read() & !(RflagsBits::CF | RflagsBits::DF) != 0 {
                return false;
            }
            if matches!(
                instruction.mnemonic(),
                Add | Sub | Cmp | Test | And | Or | Xor | Neg | Inc | Dec
            ) {
                return true;
            }
            address = match instruction.flow_control() {
                FlowControl::Next => instruction.next_ip(),
                _ if instruction.is_jmp_short_or_near() || instruction.is_call_near() => {
                    instruction.near_branch_target()
                }
                _ => return false,
            };
        }
        false
    }

    fn instruction(&mut self, instruction: &Instruction) {
        match (instruction.code(), direct_target(instruction)) {
            (Code::INVALID, _) => self.code.raw(&[0x0f, 0x0b]),
            (Code::Call_rel32_64, Some(target)) => self.call(instruction, target),
            (Code::Jmp_rel8_64 | Code::Jmp_rel32_64, Some(target)) => {
                self.go_to(target, instruction)
            }
            (_, Some(target)) => self.branch(instruction, target),
            (Code::Call_rm64 | Code::Jmp_rm64 | Code::Retnq | Code::Retnq_imm16, _) => {
                self.indirect(instruction);
            }
            _ => {
                let Translation { map, bias, .. } = &*self.translation;
                let original = &map.bytes_at(instruction.ip())[..instruction.len()];
                if !instruction.is_ip_rel_memory_operand() {
                    return self.code.raw(original);
                }
                let data = instruction.ip_rel_memory_address().wrapping_add(*bias);
                self.code.copy_relative(
                    original,
                    self.reader.displacement_offset(instruction),
                    data,
                );
            }
        }
    }

    /// Its calls are the count of its block, so it passes by the callee's prologue.
    fn call(&mut self, call: &Instruction, target: u64) {
        let return_address = self.code.push_blank();
        self.mark(call.ip(), Stage::Between);
        match self.has_block(target) {
            true => self.link(&[JUMP], target, 0),
            false => self.go_to(target, call),
        }
        self.place_return_address(return_address, call);
    }

    fn place_return_address(&mut self, push: Blank, call: &Instruction) {
        self.code.fill(push, self.code.here());
        self.code.raw(&(call.next_ip() + self.translation.bias).to_le_bytes());
    }

    fn indirect(&mut self, instruction: &Instruction) {
        let (address, bias) = (instruction.ip(), self.translation.bias);
        let is_return = instruction.flow_control() == FlowControl::Return;
        self.code.store_rax(SAVED_RAX);
        self.set_site(instruction);
        self.mark(address, Stage::Borrowed);
        if is_return {
            self.code.pop_rax();
        } else {
            if self.names_site(instruction) {
                self.code.load_rax(SAVED_RAX);
                self.mark(address, Stage::Borrowed);
            }
            self.code.load_operand(instruction, bias);
        }
        let push = instruction.is_call_near_indirect().then(|| {
            self.mark(address, Stage::Borrowed);
            self.code.push_blank()
        });
        self.mark(address, Stage::Between);
        if instruction.code() == Code::Retnq_imm16 {
            self.code.drop_from_stack(instruction.immediate16());
        }
        self.code.jump(self.translation.routines + DISPATCH);
        if let Some(push) = push {
            self.place_return_address(push, instruction);
        }
    }

    /// Whether a function that this enters is called from here, and not from its return address.
    fn names_site(&self, instruction: &Instruction) -> bool {
        !matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Ret)
            && self.translation.scope.contains(instruction.ip())
            && !self.translation.scope.is_in_stub(instruction.ip())
    }

    /// It may change `rax`.
    fn set_site(&mut self, instruction: &Instruction) {
        if self.names_site(instruction) {
            self.code.set_rax(instruction.next_ip() + self.translation.bias);
            self.code.store_rax(SITE);
        } else {
            self.code.store_zero(SITE);
        }
    }

    /// Whether a direct jump is a tail call.
    fn enters_function(&self, target: u64, from: &Instruction) -> bool {
        let (scope, from) = (&self.translation.scope, from.ip());
        scope.is_entry(target) && !(scope.contains(from) && scope.function_at(from) == Some(target))
    }

    fn branch(&mut self, branch: &Instruction, target: u64) {
        let condition = (branch.condition_code() as u8).wrapping_sub(1);
        if branch.is_jcc_short_or_near()
            && self.has_block(target)
            && !self.enters_function(target, branch)
        {
            return self.link(&[0x0f, 0x80 + condition], target, 0);
        }
        // Taken, it skips the jump that follows it, and so comes to the code that leaves.
        if branch.is_jcc_short_or_near() {
            self.code.raw(&[0x70 + condition, JUMP_SIZE as u8]);
        } else {
            let distance_size = if branch.mnemonic() == Mnemonic::Xbegin { 4 } else { 1 };
            self.code
                .raw(&self.translation.map.bytes_at(branch.ip())[..branch.len() - distance_size]);
            self.code.raw(&JUMP_SIZE.to_le_bytes()[..distance_size]);
        }
        self.mark(branch.ip(), Stage::Between);
        let not_taken = self.code.with_blank(&[JUMP]);
        self.go_to(target, branch);
        self.code.fill(not_taken, self.code.here());
    }

    fn go_to(&mut self, target: u64, from: &Instruction) {
        let running = target.wrapping_add(self.translation.bias);
        if self.translation.map.at(target) == Byte::Outside {
            return self.code.jump(running);
        }
        if self.has_block(target) && !self.enters_function(target, from) {
            return self.link(&[JUMP], target, 0);
        }
        self.code.store_rax(SAVED_RAX);
        self.set_site(from);
        if self.has_block(target) {
            self.code.load_rax(SAVED_RAX);
            self.link(&[JUMP], target, ENTRY_FROM_JUMP);
        } else {
            self.code.set_rax(running);
            self.code.jump(self.translation.routines + DISPATCH);
        }
    }
}
