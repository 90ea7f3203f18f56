//! Writes the counting copies of basic blocks.

use anyhow::Result;
use arcprof_isa::aarch64::encode;
use arcprof_isa::aarch64::instruction::Instruction as Operation;
use arcprof_isa::aarch64::relocate::inverted;

use super::assembler::{Assembler, BRANCH, Blank, PARK, STRIP_X16, UNPARK, X16, X30};
use super::decoding::{Instruction, continues, ends_block, is_call, starts_block};
use super::layout::{PROLOGUE_SIZE, table_start};
use super::routines::{CALL, HOOK, JUMP, JUMP_WITH_SITE};
use crate::blocks::translation::{Batch, Block, Patch, Stage, Translation};
use crate::code_map::Byte;

impl Translation {
    pub fn translate(&mut self, starts: &[u64]) -> Result<Patch> {
        let (batch, code) = (Batch::new(self, starts), Assembler::new(self.end, self.routines));
        let code = Translator { translation: self, batch, code, links: Vec::new() }.run();
        self.append(encode::bytes(&code.words), !code.is_out_of_reach)
    }
}

pub struct Translator<'a> {
    pub translation: &'a mut Translation,
    batch: Batch<'a>,
    pub code: Assembler,
    /// Each with the original address that it leads to.
    links: Vec<(Blank, u64)>,
}

impl Translator<'_> {
    fn run(mut self) -> Assembler {
        for (index, &start) in self.batch.starts.iter().enumerate() {
            self.batch.following = self.batch.starts.get(index + 1).copied();
            self.block(start);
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

    fn running(&self, address: u64) -> u64 {
        address.wrapping_add(self.translation.bias)
    }

    pub fn mark(&mut self, original: u64, stage: Stage) {
        self.translation.mark(self.code.here(), original, stage);
    }

    fn link(&mut self, address: u64) {
        let blank = self.code.with_blank(BRANCH);
        self.links.push((blank, address));
    }

    /// Leaves the borrowed registers parked.
    pub fn increment(&mut self) {
        self.code.increment(self.translation.next_counter(), self.translation.layout.directory);
    }

    fn block(&mut self, start: u64) {
        if self.translation.scope.is_entry(start) {
            let head = self.code.here() + PROLOGUE_SIZE;
            self.mark(start, Stage::Next);
            self.code.call_parked(CALL);
            debug_assert_eq!(self.code.here(), head);
        }
        let first_point = self.translation.points.len() as u32;
        self.translation.set_head(start, self.code.here());
        self.mark(start, Stage::Head);
        if self.translation.hook == Some(start) {
            self.code.call_parked(HOOK);
        }
        let mut last = self.translation.map.instruction_at(start);
        if starts_block(&last) {
            return self.exclusive_sequence(start);
        }
        self.increment();
        self.mark(start, Stage::Borrowed);
        self.code.raw(UNPARK);
        loop {
            self.mark(last.ip(), Stage::Counted);
            self.instruction(&last);
            let goes_on = !ends_block(&last, false)
                && self.translation.map.at(last.next_ip()) == Byte::Start
                && !self.has_block(last.next_ip());
            if !goes_on && !self.exits_without_stack(&last) {
                break;
            }
            last = self.translation.map.instruction_at(last.next_ip());
        }
        let end = last.next_ip();
        if continues(&last) && !is_call(&last) && !self.batch.runs_into(self.translation, end) {
            // A thread in a system call must be shown to its handler where it is.
            match last.operation {
                Operation::Syscall => self.mark(end, Stage::Next),
                _ => self.mark(last.ip(), Stage::Between),
            }
            self.go_to(end, last.ip());
        }
        let call = self.counted_callee(&last).map(|callee| (callee, end));
        let points = first_point..self.translation.points.len() as u32;
        self.translation.blocks.push(Block { points, call });
    }

    /// Whether this is the `munmap` of a thread's own stack, before its `exit`, as in musl. A counter
    /// between the two would fault while SIGSEGV is blocked, which removes the program's handler.
    fn exits_without_stack(&self, call: &Instruction) -> bool {
        let map = &self.translation.map;
        let is_at = |distance: i64, word: u32| {
            let address = call.ip().wrapping_add_signed(distance);
            map.is_code(address) && map.instruction_at(address).word == word
        };
        let number = |number: i64| encode::movz(8, number as u16, 0);
        call.word == encode::SVC
            && is_at(-4, number(libc::SYS_munmap))
            && is_at(4, number(libc::SYS_exit))
            && is_at(8, encode::SVC)
    }

    /// The function whose calls from this instruction are the count of its block.
    fn counted_callee(&self, from: &Instruction) -> Option<u64> {
        let translation = &*self.translation;
        let callee = match from.operation {
            Operation::Call { target } => translation.scope.is_entry(target).then_some(target),
            Operation::Branch { target } => (translation.enters_function(target, from.ip())
                && translation.names_site(from.ip()))
            .then_some(target),
            _ => None,
        };
        callee.filter(|&callee| self.has_block(callee))
    }

    pub fn instruction(&mut self, instruction: &Instruction) {
        let (at, word) = (instruction.ip(), instruction.word);
        match instruction.operation {
            Operation::Call { target } => {
                self.code.set(X30, self.running(instruction.next_ip()));
                // It passes by the callee's prologue, since its block counts the call.
                match self.has_block(target) {
                    true => self.link(target),
                    false => self.leave_for(target, None),
                }
            }
            Operation::Branch { target } => match self.counted_callee(instruction) {
                Some(callee) => self.link(callee),
                None => self.go_to(target, at),
            },
            // Its reach is short, so it only skips a branch.
            Operation::ConditionalBranch { target } => {
                let not_taken = self.code.with_blank(inverted(word).expect("it has a condition"));
                self.mark(at, Stage::Between);
                self.go_to(target, at);
                self.code.fill(not_taken, self.code.here());
            }
            Operation::IndirectCall { register, is_authenticated } => {
                self.check_target(register, is_authenticated, JUMP);
                self.indirect_call(instruction);
            }
            Operation::IndirectBranch { register, is_authenticated } => {
                let site = self.translation.names_site(at).then_some(at);
                self.check_target(register, is_authenticated, routine_for(site));
                self.code.raw(word);
                self.name_site(site);
            }
            // One that takes another register than `x30` is a jump, but tells nothing of its caller.
            Operation::Return { register, is_authenticated } if register != X30 => {
                self.check_target(register, is_authenticated, JUMP);
                self.code.raw(word);
            }
            Operation::Address { .. } | Operation::LoadLiteral { .. } => {
                self.code.copy_relative(word, self.running(at))
            }
            _ => self.code.raw(word),
        }
    }

    fn check_target(&mut self, register: u8, is_signed: bool, routine: u64) {
        self.code.raw(PARK);
        if register != X16 {
            self.code.raw(encode::mov(X16, register));
        }
        if is_signed {
            self.code.raw(STRIP_X16);
        }
        self.code.call(routine);
        self.code.raw(UNPARK);
    }

    /// A jump with the original's return address. If the call reads `x30`, that moves to `x16` or
    /// `x17`, which any call may lose to a PLT stub.
    fn indirect_call(&mut self, call: &Instruction) {
        const LINKS: u32 = 1 << 21;
        const HAS_MODIFIER: u32 = 1 << 24;
        let mut jump = call.word & !LINKS;
        let fields: &[u32] = if jump & HAS_MODIFIER != 0 { &[5, 0] } else { &[5] };
        let register = |shift: u32| (call.word >> shift & 31) as u8;
        let spare = if fields.iter().any(|&shift| register(shift) == 17) { X16 } else { 17 };
        for &shift in fields.iter().filter(|&&shift| register(shift) == X30) {
            self.code.raw(encode::mov(spare, X30));
            jump = jump & !(31 << shift) | u32::from(spare) << shift;
        }
        self.code.set(X30, self.running(call.next_ip()));
        self.code.raw(jump);
    }

    /// Follows the jump that follows a call of `JUMP_WITH_SITE`.
    fn name_site(&mut self, jump: Option<u64>) {
        if let Some(jump) = jump {
            self.code.raw((jump + 4 - table_start(&self.translation.map)) as u32);
        }
    }

    /// `from` is the instruction that jumps or falls through.
    pub fn go_to(&mut self, target: u64, from: u64) {
        match self.has_block(target) && !self.translation.enters_function(target, from) {
            true => self.link(target),
            false => self.leave_for(target, self.translation.names_site(from).then_some(from)),
        }
    }

    /// Goes where no link can lead, by way of the original code.
    fn leave_for(&mut self, target: u64, site: Option<u64>) {
        let translation = &*self.translation;
        if translation.layout.islands.binary_search(&target).is_ok()
            && let Some(copy) = translation.copy_inside_block(target)
        {
            return self.code.enter_block_at(copy);
        }
        let running = self.running(target);
        let is_named_call = site.is_some() && translation.scope.is_entry(target);
        if !is_named_call && translation.map.at(target) != Byte::Unknown {
            return self.code.branch(running);
        }
        self.code.raw(PARK);
        self.code.set(X16, running);
        self.code.call(routine_for(site));
        self.code.raw(UNPARK);
        self.code.branch(running);
        self.name_site(site);
    }
}

fn routine_for(site: Option<u64>) -> u64 {
    if site.is_some() { JUMP_WITH_SITE } else { JUMP }
}
