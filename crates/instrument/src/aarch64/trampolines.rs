//! Writes a module's trampolines: one for each hooked instruction, and one for each counted branch.

use arcprof_isa::aarch64::encode::{NOP, SVC};
use arcprof_isa::aarch64::instruction::{Instruction, LINK_REGISTER, SIZE};
use arcprof_symbols::unwind::Saved;
use rustc_hash::{FxHashMap, FxHashSet};

use super::assembler::{Blank, CALL, JUMP};
use super::code::{Decoded, instruction_at, signing_at};
use super::hook_code::{JumpTarget, if_bit_is_set};
use crate::assembler::{Assembler, Role};
use crate::hooks::{Planner, Target};
use crate::probes::{ProbeHook, Stage};
use crate::routines::INDEX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Label {
    /// In the module.
    Original(u64),
    /// Where the instruction at this address runs, past the count of an arrival.
    Body(u64),
    /// The same, past the beginning of a timed call too.
    Again(u64),
    /// Where the branch at this address leads instead of to its target.
    Stub(u64),
}

pub struct Writer<'a> {
    planner: &'a Planner<'a>,
    /// `None` unless the process is probed. Otherwise the offsets of the hooks' programs.
    programs: Option<FxHashMap<u32, u32>>,
    /// The number of the module's first counter.
    first_counter: u32,
    /// The hooks to which loops lead back.
    loop_heads: FxHashSet<u64>,
    pub assembler: Assembler,
    offsets: FxHashMap<Label, u32>,
    references: Vec<(Blank, Label)>,
    /// For each patch: its address, `b` or `bl`, and the offset to which it leads.
    pub ways_in: Vec<(u64, u32, u32)>,
}

impl<'a> Writer<'a> {
    pub fn write(planner: &'a Planner<'a>, first_counter: u32, is_probed: bool) -> Self {
        let (mut assembler, programs) = Assembler::for_region(planner.binary, &planner.probes);
        assembler.align(SIZE as usize);
        let (offsets, references, ways_in) = Default::default();
        let mut writer = Self {
            planner,
            programs: is_probed.then_some(programs),
            first_counter,
            loop_heads: planner.hooks.loops.values().copied().collect(),
            assembler,
            offsets,
            references,
            ways_in,
        };
        let displaced = planner.windows.displaced.iter();
        displaced
            .filter_map(|&at| instruction_at(planner.binary, at))
            .for_each(|it| writer.displace(it));
        for (blank, label) in std::mem::take(&mut writer.references) {
            writer.assembler.fill(blank, writer.offsets[&label]);
        }
        writer
    }

    fn label(&mut self, label: Label) {
        self.offsets.insert(label, self.assembler.here());
    }

    fn jump(&mut self, label: Label) {
        match label {
            Label::Original(address) => self.assembler.outward(JUMP, address),
            _ => self.references.push((self.assembler.with_blank(JUMP), label)),
        }
    }

    fn number(&self, counter: usize) -> u32 {
        self.first_counter + counter as u32
    }

    fn displace(&mut self, decoded @ (address, _, instruction): Decoded) {
        let Planner { hooks, probes, .. } = self.planner;
        let is_entered = hooks.entries.contains_key(&address) || self.loop_heads.contains(&address);
        // A call for a call keeps the prediction of returns right, but x30 is lost.
        let is_call =
            matches!(instruction, Instruction::Call { .. } | Instruction::IndirectCall { .. });
        let is_linked = is_call && !is_entered;
        let way_in = if is_linked { CALL } else { JUMP };
        let stub = instruction.target().and_then(|target| self.stub(address, target));
        if let Some(stub) = stub
            && !is_entered
            && probes.at(address).is_empty()
            && !matches!(instruction, Instruction::ConditionalBranch { .. })
        {
            return self.ways_in.push((address, way_in, stub));
        }
        self.ways_in.push((address, way_in, self.assembler.here()));
        if let Some(entry) = hooks.entries.get(&address) {
            self.assembler.count_entry(address, self.number(entry.counter));
            self.label(Label::Body(address));
        }
        self.probe(address, |stage| stage <= Stage::Beginning);
        self.label(Label::Again(address));
        self.probe(address, |stage| stage > Stage::Beginning);
        self.run(decoded, is_linked);
    }

    fn probe(&mut self, address: u64, is_due: impl Fn(Stage) -> bool) {
        let Some(programs) = &self.programs else { return };
        let Planner { probes, unwind, .. } = self.planner;
        for ProbeHook { stage, hook, fetch, frame, .. } in
            probes.at(address).iter().filter(|it| is_due(it.stage))
        {
            let words = fetch.map_or(&[][..], |fetch| &fetch.words);
            // After a prologue, x30 may have been put to other use.
            let saved = match (stage, unwind.saved(address, LINK_REGISTER.into())) {
                (Stage::Beginning, Saved::At(offset)) => Some(offset),
                _ => None,
            };
            self.assembler.hit((address, programs[&hook.number()]), words, *frame, saved);
        }
    }

    /// Runs the instruction and goes on as it would. If it `is_linked`, its patch has set x30.
    fn run(&mut self, (address, word, instruction): Decoded, is_linked: bool) {
        const LINKS: u32 = 1 << 21;
        let (hooks, next) = (&self.planner.hooks, address + SIZE);
        if let Instruction::IndirectBranch { register, .. } = instruction
            && let Some((counter, inside)) = hooks.indirect_jumps.get(&address)
        {
            let target = JumpTarget::Register(register);
            self.assembler.count_jump(address, self.number(*counter), target, inside.clone());
        }
        let destination = |target| match self.offsets.contains_key(&Label::Stub(address)) {
            true => Label::Stub(address),
            false => Label::Original(target),
        };
        let destination = instruction.target().map(destination);
        self.assembler.mark(Role::Moved, address);
        match (instruction, destination) {
            (Instruction::Syscall, _) => self.watch_syscall(address),
            (Instruction::Call { .. } | Instruction::IndirectCall { .. }, _) => {
                if !is_linked {
                    self.assembler.load_address(LINK_REGISTER, next);
                }
                match destination {
                    Some(destination) => self.jump(destination),
                    // From pages that are not guarded, `br` may land wherever `blr` may.
                    None => self.assembler.emit(&[word & !LINKS]),
                }
            }
            (Instruction::Branch { .. }, Some(destination)) => self.jump(destination),
            (_, Some(destination)) => {
                let taken = self.assembler.with_blank(word);
                self.go_on(next);
                self.assembler.fill(taken, self.assembler.here());
                self.assembler.mark(Role::Moved, address);
                self.jump(destination);
            }
            _ => {
                // The load of a vector from a literal borrows a register and some stack.
                if matches!(instruction, Instruction::LoadLiteral { .. }) {
                    self.assembler.mark(Role::CountingAside, address);
                }
                self.assembler.copy(word, address);
                if instruction.continues() {
                    self.go_on(next);
                }
            }
        }
    }

    fn go_on(&mut self, address: u64) {
        let Planner { binary, survey, hooks, windows, .. } = self.planner;
        // An exclusive store is sure to succeed only if it lies close to its load.
        if let Some(next) = instruction_at(binary, address).filter(|_| survey.must_stay(address)) {
            return self.run(next, false);
        }
        if hooks.syscalls.contains(&address) && !windows.is_displaced(address) {
            return self.watch_syscall(address);
        }
        self.assembler.mark(Role::Moved, address);
        self.jump(Label::Original(address));
    }

    /// If the branch is counted or is a loop, writes where it is to lead, and gives the offset.
    fn stub(&mut self, from: u64, to: u64) -> Option<u32> {
        let (Planner { binary, hooks, .. }, start) = (self.planner, self.assembler.here());
        match hooks.branches.get(&from).map(|&(counter, target)| (self.number(counter), target)) {
            Some((counter, Target::Body(hook))) => self.count_and_enter(counter, to, hook),
            Some((counter, Target::Slot { stub, slot })) => {
                self.count_and_jump(from, counter, JumpTarget::Slot(slot), stub);
            }
            Some((counter, Target::Address(function))) => {
                self.count_and_jump(from, counter, JumpTarget::Address(function), function);
            }
            None => {
                let &hook = hooks.loops.get(&from)?;
                self.pass_pad(to, hook, signing_at(binary, to));
                self.jump(Label::Again(hook));
            }
        }
        self.offsets.insert(Label::Stub(from), start);
        Some(start)
    }

    /// Does what lies between the target of a branch and the hook after it.
    fn pass_pad(&mut self, to: u64, hook: u64, signing: Option<u32>) {
        self.assembler.mark(Role::Counting, to);
        self.assembler.emit(signing.filter(|_| to != hook).as_slice());
        self.assembler.mark(Role::Counting, hook);
    }

    fn count_and_jump(&mut self, from: u64, counter: u32, target: JumpTarget, to: u64) {
        self.assembler.count_jump(from, counter, target, 0..0);
        self.assembler.mark(Role::Counting, to);
        self.jump(Label::Original(to));
    }

    fn count_and_enter(&mut self, counter: u32, function: u64, hook: u64) {
        let Planner { binary, hooks, probes, .. } = self.planner;
        self.assembler.count_direct(function, counter);
        self.pass_pad(function, hook, hooks.entries[&hook].care.signing);
        // To repeat a plain instruction saves a jump.
        let is_plain = |it: &Decoded| {
            it.2 == Instruction::Other
                && !probes.has_any_in(hook..hook + SIZE)
                && !hooks.syscalls.contains(&(hook + SIZE))
        };
        match instruction_at(binary, hook).filter(is_plain) {
            Some(first) => self.run(first, false),
            None => self.jump(Label::Body(hook)),
        }
    }

    /// Nothing of ours is on the stack during the call, since a new thread gets another.
    fn watch_syscall(&mut self, address: u64) {
        let (after, assembler) = (address + SIZE, &mut self.assembler);
        let make = |assembler: &mut Assembler| {
            assembler.mark(Role::Moved, address);
            assembler.emit(&[SVC]);
            // A thread that is in the system call stands at this `nop`.
            assembler.mark(Role::Moved, after);
            assembler.emit(&[NOP]);
        };
        assembler.enter(address);
        assembler.call(INDEX.before_syscall);
        // What to do for each bit of its answer
        let sequels =
            [None, Some(INDEX.after_clone), Some(INDEX.after_vfork), Some(INDEX.end_change)];
        let ways: Vec<_> = (0..)
            .zip(sequels)
            .map(|(bit, it)| (assembler.with_blank(if_bit_is_set(bit)), it))
            .collect();
        assembler.leave();
        if self.planner.windows.is_displaced(address) {
            make(assembler);
            assembler.outward(JUMP, after);
        } else {
            assembler.mark(Role::Moved, address);
            assembler.outward(JUMP, address);
        }
        for (way, sequel) in ways {
            assembler.fill(way, assembler.here());
            assembler.mark(Role::CountingAside, address);
            assembler.leave();
            if let Some(routine) = sequel {
                make(assembler);
                assembler.enter(after);
                assembler.call(routine);
                assembler.leave();
            }
            assembler.mark(Role::Moved, after);
            assembler.outward(JUMP, after);
        }
    }
}
