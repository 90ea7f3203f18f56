//! Writes the counting copies of basic blocks.

use std::ops::Range;

use anyhow::Result;
use arcprof_isa::x86_64::instruction::{continues, direct_target};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic};

use super::assembler::Scratch::{self, Rax, Rcx};
use super::assembler::{Assembler, Blank, CALL_NEAR, JUMP, JUMP_SIZE, LOAD_ADDRESS, TRAP};
use super::decoding::Reader;
use super::routines::{CALL, DISPATCH, FUNCTION, HOOK, RETURN, routines};
use super::table::PROLOGUE_SIZE;
use super::threads::*;
use crate::blocks::slots::counter_offset;
use crate::blocks::translation::{Batch, Block, Patch, Stage, Translation};
use crate::code_map::Byte;

/// How many instructions to search for the one that overwrites the flags.
const FLAGS_HORIZON: usize = 24;
/// Bounds the work of entering a block in the middle, which copies the rest of it.
const LONGEST_BLOCK: usize = 64;

impl Translation {
    /// Translates all the code that is known beforehand.
    pub fn begin(&mut self, leaders: &[u64]) -> Result<Vec<Patch>> {
        let span = &self.map.span;
        let routines = routines(span.start + self.bias..span.end + self.bias, self.arena.start);
        self.end += routines.len() as u64;
        let mut patches = vec![(self.routines, routines), self.translate(leaders)?];
        let stretches = self.map.stretches(|byte| byte != Byte::Outside);
        patches.extend(self.whole_table(&stretches));
        Ok(patches)
    }

    /// Makes a block that starts at `address`, which the program is about to execute.
    pub fn extend(&mut self, address: u64) -> Result<Vec<Patch>> {
        let (found, starts) = self.discover(address);
        let mut patches = vec![self.translate(&starts)?];
        patches.extend(starts.iter().map(|&start| self.table_entry(start)));
        patches.extend(found.iter().map(|code| (code.ip() + self.bias, vec![TRAP; code.len()])));
        Ok(patches)
    }

    fn translate(&mut self, starts: &[u64]) -> Result<Patch> {
        let contents = self.map.contents.clone();
        let code = Translator::new(self, &contents, starts).run();
        let is_in_reach = !code.is_out_of_reach && code.here() - self.routines < FUNCTION.into();
        self.append(code.bytes, is_in_reach)
    }
}

struct Translator<'a> {
    translation: &'a mut Translation,
    batch: Batch<'a>,
    reader: Reader<'a>,
    code: Assembler,
    /// Each with the original address that it leads to.
    links: Vec<(Blank, u64)>,
    /// The calls whose second halves wait for a place that nothing falls through to.
    open_calls: Vec<(Blank, Instruction)>,
}

impl<'a> Translator<'a> {
    fn new(translation: &'a mut Translation, contents: &'a [u8], starts: &'a [u64]) -> Self {
        let batch = Batch::new(translation, starts);
        let reader = Reader::new(contents, translation.map.span.start);
        let code = Assembler::new(translation.end);
        let (links, open_calls) = Default::default();
        Self { translation, batch, reader, code, links, open_calls }
    }

    fn run(mut self) -> Assembler {
        for (index, &start) in self.batch.starts.iter().enumerate() {
            self.batch.following = self.batch.starts.get(index + 1).copied();
            let mut rest = self.block(start);
            while let Some(start) = rest {
                rest = self.block(start);
            }
        }
        for &(blank, address) in &self.links {
            let head = self.translation.head(address).expect("only blocks are linked to");
            self.code.fill(blank, head);
        }
        self.code
    }

    fn has_block(&self, address: u64) -> bool {
        self.batch.has_block(self.translation, address)
    }

    fn is_entry(&self, address: u64) -> bool {
        self.translation.scope.is_entry(address)
    }

    fn mark(&mut self, original: u64, stage: Stage) {
        self.translation.mark(self.code.here(), original, stage);
    }

    fn link(&mut self, opcode: &[u8], address: u64) {
        let blank = self.code.with_blank(opcode);
        self.links.push((blank, address));
    }

    /// Translates one block. If it was cut for its length, this gives where the rest starts.
    fn block(&mut self, start: u64) -> Option<u64> {
        let first_point = self.translation.points.len() as u32;
        if self.is_entry(start) {
            self.prologue(start);
        }
        self.translation.set_head(start, self.code.here());
        self.count(start);
        let (mut last, mut instructions) = (start, 0);
        let (end, is_cut, decoded) = loop {
            self.mark(last, Stage::Counted);
            let outline = self.translation.map.outline_at(last);
            let decoded = (!outline.is_movable()).then(|| self.reader.instruction_at(last));
            match &decoded {
                Some(instruction) => self.instruction(instruction),
                None => {
                    self.code.raw(&self.translation.map.bytes_at(last)[..outline.length() as usize])
                }
            }
            instructions += 1;
            let end = decoded.map_or(last + outline.length(), |it| it.next_ip());
            let goes_on = decoded.is_none_or(|it| it.flow_control() == FlowControl::Next)
                && self.translation.map.at(end) == Byte::Start
                && !self.has_block(end);
            if !goes_on || instructions == LONGEST_BLOCK {
                break (end, goes_on, decoded);
            }
            last = end;
        };
        let falls_through = decoded.is_none_or(|it| continues(&it));
        let runs_on = is_cut || (falls_through && self.batch.runs_into(self.translation, end));
        if !runs_on {
            if falls_through && !self.translation.map.outline_at(last).is_call() {
                self.mark(end, Stage::Next);
                self.go_to(end, last..end);
            }
            self.finish_calls(last);
        }
        let call = decoded.and_then(|last| self.counted_callee(&last)).map(|callee| (callee, end));
        let points = first_point..self.translation.points.len() as u32;
        self.translation.blocks.push(Block { points, call });
        is_cut.then_some(end)
    }

    /// The function whose calls from this instruction are the count of its block.
    fn counted_callee(&self, from: &Instruction) -> Option<u64> {
        let target = direct_target(from)?;
        let is_call = match from.code() {
            Code::Call_rel32_64 => self.is_entry(target),
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => {
                self.translation.enters_function(target, from.ip())
                    && self.translation.names_site(from.ip())
            }
            _ => false,
        };
        (is_call && self.has_block(target)).then_some(target)
    }

    fn prologue(&mut self, start: u64) {
        let head = self.code.here() + PROLOGUE_SIZE;
        self.mark(start, Stage::Next);
        self.code.store(Rax, SAVED_RAX);
        self.code.set(Rax, start + self.translation.bias);
        self.code.jump(self.translation.routines + CALL);
        debug_assert_eq!(self.code.here(), head);
    }

    fn count(&mut self, start: u64) {
        self.mark(start, Stage::Head);
        if self.translation.hook == Some(start) {
            self.code.store(Rax, SAVED_RAX);
            let rest = self.code.with_blank(&LOAD_ADDRESS);
            self.code.store(Rax, TARGET);
            self.code.jump(self.translation.routines + HOOK);
            self.code.fill(rest, self.code.here());
        }
        let counter = counter_offset(self.translation.next_counter());
        if self.overwrites_flags(start) {
            return self.code.increment(counter);
        }
        self.code.store(Rax, SAVED_RAX);
        self.code.load(Rax, counter);
        self.code.increment_rax();
        self.code.store(Rax, counter);
        self.mark(start, Stage::Borrowed);
        self.code.load(Rax, SAVED_RAX);
    }

    /// Whether the code sets all the flags that `inc` changes before anything can read them.
    fn overwrites_flags(&mut self, mut address: u64) -> bool {
        for _ in 0..FLAGS_HORIZON {
            if !self.translation.map.is_code(address) {
                return false;
            }
            let outline = self.translation.map.outline_at(address);
            if outline.reads_flags() || outline.sets_flags() {
                return !outline.reads_flags();
            }
            if outline.is_movable() {
                address += outline.length();
                continue;
            }
            let instruction = self.reader.instruction_at(address);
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
            (Code::Call_rel32_64, _) => self.call(instruction),
            (Code::Jmp_rel8_64 | Code::Jmp_rel32_64, Some(target)) => {
                match self.counted_callee(instruction) {
                    Some(callee) => self.link(&[JUMP], callee),
                    None => self.go_to(target, instruction.ip()..instruction.next_ip()),
                }
            }
            (_, Some(target)) => self.branch(instruction, target),
            (Code::Call_rm64, _) => {
                self.load_target(instruction);
                self.mark(instruction.ip(), Stage::Borrowed);
                self.call(instruction);
            }
            (Code::Jmp_rm64, _) => self.indirect_jump(instruction),
            (Code::Retnq | Code::Retnq_imm16, _) => self.ret(instruction),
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

    /// The copy of a call is a call if it can be, so that the processor predicts the return. That
    /// comes to the landing here, by way of `RETURN`.
    fn call(&mut self, call: &Instruction) {
        let only_pushes = direct_target(call) == Some(call.next_ip());
        if only_pushes || !self.batch.runs_into(self.translation, call.next_ip()) {
            return self.push_and_jump(call);
        }
        let second_half = self.code.with_blank(&[CALL_NEAR]);
        self.open_calls.push((second_half, *call));
        self.mark(call.ip(), Stage::Between);
        self.code.store_rax_below_stack();
        self.code.load(Rax, SAVED_RAX);
    }

    /// Each moves the landing's address from the stack to the cache of returns, and goes on.
    fn finish_calls(&mut self, original: u64) {
        let mut calls = std::mem::take(&mut self.open_calls);
        for (second_half, call) in calls.drain(..) {
            self.mark(original, Stage::Between);
            self.code.fill(second_half, self.code.here());
            let return_address = call.next_ip() + self.translation.bias;
            let entry = 8 * u32::from(return_address as u8);
            self.code.pop_to(RETURN_TARGETS + entry);
            let push = self.code.push_blank();
            self.code.pop_to(RETURN_KEYS + entry);
            self.push_and_jump(&call);
            self.code.word(push, key(return_address));
        }
        self.open_calls = calls;
    }

    /// A direct call passes by the callee's prologue, since its block counts it.
    fn push_and_jump(&mut self, call: &Instruction) {
        let push = self.code.push_blank();
        self.mark(call.ip(), Stage::Between);
        match direct_target(call) {
            Some(target) if self.has_block(target) => self.link(&[JUMP], target),
            Some(target) => self.leave_for(target, None),
            None => self.code.jump(self.translation.routines + CALL),
        }
        self.code.word(push, call.next_ip() + self.translation.bias);
    }

    fn ret(&mut self, ret: &Instruction) {
        self.code.store(Rax, SAVED_RAX);
        self.mark(ret.ip(), Stage::Borrowed);
        self.code.pop_rax();
        self.mark(ret.ip(), Stage::Between);
        if ret.code() == Code::Retnq {
            return self.code.jump(self.translation.routines + RETURN);
        }
        self.code.drop_from_stack(ret.immediate16());
        self.code.store_zero(SITE);
        self.code.jump(self.translation.routines + DISPATCH);
    }

    fn load_target(&mut self, branch: &Instruction) {
        self.code.store(Rax, SAVED_RAX);
        self.mark(branch.ip(), Stage::Borrowed);
        self.code.load_operand(branch, self.translation.bias);
    }

    /// Each jump keeps an indirect jump of its own, for the processor to predict.
    fn indirect_jump(&mut self, jump: &Instruction) {
        let routines = self.translation.routines;
        self.load_target(jump);
        self.mark(jump.ip(), Stage::Between);
        if self.translation.scope.is_in_stub(jump.ip()) {
            return self.code.jump(routines + CALL);
        }
        let site = self.site(jump.ip()..jump.next_ip());
        self.code.store(Rcx, SAVED_RCX);
        self.code.look_up_ax(JUMP_KEYS);
        self.code.unless_key_matches(|code| {
            set_site(code, Rcx, site);
            code.load(Rcx, SAVED_RCX);
            code.jump(routines + DISPATCH);
        });
        self.code.look_up_ax(JUMP_TARGETS);
        self.code.store(Rcx, TARGET);
        self.code.load(Rax, SAVED_RAX);
        self.code.load(Rcx, SAVED_RCX);
        self.code.jump_through(TARGET);
    }

    fn site(&self, jump: Range<u64>) -> Option<u64> {
        self.translation.names_site(jump.start).then(|| jump.end + self.translation.bias)
    }

    fn branch(&mut self, branch: &Instruction, target: u64) {
        let condition = (branch.condition_code() as u8).wrapping_sub(1);
        if branch.is_jcc_short_or_near()
            && self.has_block(target)
            && !self.translation.enters_function(target, branch.ip())
        {
            return self.link(&[0x0f, 0x80 + condition], target);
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
        self.go_to(target, branch.ip()..branch.next_ip());
        self.code.fill(not_taken, self.code.here());
    }

    /// `from` is the instruction that jumps or falls through.
    fn go_to(&mut self, target: u64, from: Range<u64>) {
        match self.has_block(target) && !self.translation.enters_function(target, from.start) {
            true => self.link(&[JUMP], target),
            false => self.leave_for(target, self.site(from)),
        }
    }

    /// Goes where no link can lead.
    fn leave_for(&mut self, target: u64, site: Option<u64>) {
        let running = target.wrapping_add(self.translation.bias);
        if self.translation.map.at(target) == Byte::Outside {
            return self.code.jump(running);
        }
        self.code.store(Rax, SAVED_RAX);
        set_site(&mut self.code, Rax, site);
        self.code.set(Rax, running);
        self.code.jump(self.translation.routines + DISPATCH);
    }
}

fn set_site(code: &mut Assembler, scratch: Scratch, site: Option<u64>) {
    match site {
        Some(site) => {
            code.set(scratch, site);
            code.store(scratch, SITE);
        }
        None => code.store_zero(SITE),
    }
}
