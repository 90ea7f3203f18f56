//! Writes a module's trampolines: one for each window, and one for each counted branch.

use arcprof_isa::x86_64::instruction::{continues, direct_target};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use iced_x86::{Code, Decoder, Instruction};
use rustc_hash::FxHashMap;

use super::assembler::{Blank, CALL, JUMP};
use super::counting::{Miss, RED_ZONE};
use super::intercepting::InterceptWriter;
use super::windows::{Form, Window, Windows};
use crate::assembler::{Assembler, Role};
use crate::hooks::{Hooks, Planner, Target};
use crate::probes::{ProbeHook, ProbeHooks, Stage};
use crate::routines;

/// A window up to this long is repeated after the count of each branch to it, which saves a jump.
const LONGEST_REPEATED: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub enum Label {
    /// In the module.
    Original(u64),
    /// Where the window that starts here leads.
    Trampoline(u64),
    /// Where the instruction at this address runs, with its hooks.
    Copy(u64),
    /// The same, past the count of an arrival.
    Body(u64),
    /// The same, past the beginning of a timed call too.
    Again(u64),
    /// Counts the branch at this address, and goes on to its target.
    Stub(u64),
}

/// The offsets of the labels of a displaced instruction.
struct Copied {
    address: u64,
    trampoline: u32,
    copy: u32,
    body: u32,
    again: u32,
}

pub struct Writer<'a> {
    binary: &'a Binary,
    windows: &'a Windows<'a>,
    hooks: &'a Hooks,
    probes: &'a ProbeHooks<'a>,
    /// `None` unless the process is probed. Otherwise the offsets of the hooks' programs.
    programs: Option<FxHashMap<u32, u32>>,
    /// The number of the module's first counter.
    first_counter: u32,
    pub assembler: Assembler,
    /// In order of address.
    copied: Vec<Copied>,
    stubs: FxHashMap<u64, u32>,
    references: Vec<(Blank, Label)>,
    misses: Vec<Miss>,
    pub intercepts: InterceptWriter<'a>,
}

impl<'a> Writer<'a> {
    pub fn write(planner: &'a Planner<'a>, first_counter: u32, is_probed: bool) -> Self {
        let Planner { binary, windows, hooks, probes, .. } = planner;
        let (mut assembler, programs) = Assembler::for_region(binary, probes);
        let (copied, stubs, references, misses) = Default::default();
        let mut writer = Self {
            intercepts: InterceptWriter::new(&hooks.intercepts, &mut assembler),
            binary,
            windows,
            hooks,
            probes,
            programs: is_probed.then_some(programs),
            first_counter,
            assembler,
            copied,
            stubs,
            references,
            misses,
        };
        windows.windows.values().for_each(|window| writer.trampoline(window));
        let mut branches: Vec<_> = hooks.branches.iter().collect();
        branches.sort_unstable_by_key(|&(from, _)| from);
        branches
            .into_iter()
            .for_each(|(&from, &(counter, target))| writer.stub(from, counter, target));
        std::mem::take(&mut writer.misses).into_iter().for_each(|miss| writer.assembler.miss(miss));
        writer.intercepts.finish(&mut writer.assembler);
        for (blank, label) in std::mem::take(&mut writer.references) {
            let offset = writer.offset_of(label).expect("only written labels are referred to");
            writer.assembler.fill(blank, offset);
        }
        writer
    }

    /// Where a branch of the program is to lead instead.
    pub fn destination(&self, from: u64, to: u64) -> Label {
        if self.hooks.branches.contains_key(&from) {
            return Label::Stub(from);
        }
        match self.hooks.loops.get(&from) {
            Some(&hook) if matches!(self.landing(hook), Label::Copy(_)) => Label::Again(hook),
            _ => self.landing(to),
        }
    }

    pub fn offset_of(&self, label: Label) -> Option<u32> {
        let copied = |address| {
            Some(&self.copied[self.copied.binary_search_by_key(&address, |it| it.address).ok()?])
        };
        match label {
            Label::Original(_) => None,
            Label::Trampoline(address) => copied(address).map(|it| it.trampoline),
            Label::Copy(address) => copied(address).map(|it| it.copy),
            Label::Body(address) => copied(address).map(|it| it.body),
            Label::Again(address) => copied(address).map(|it| it.again),
            Label::Stub(from) => self.stubs.get(&from).copied(),
        }
    }

    fn landing(&self, address: u64) -> Label {
        match self.windows.window_at(address) {
            Some(window) if window.form != Form::Call => Label::Copy(address),
            _ => Label::Original(address),
        }
    }

    /// An instruction that ends in the distance to `label`.
    fn to(&mut self, opcode: &[u8], label: Label) {
        match label {
            Label::Original(address) => self.assembler.outward(opcode, address),
            _ => self.references.push((self.assembler.with_blank(opcode), label)),
        }
    }

    fn number(&self, counter: usize) -> u32 {
        self.first_counter + counter as u32
    }

    fn trampoline(&mut self, window: &Window) {
        self.assembler.align(16);
        let trampoline = self.assembler.here();
        if window.form == Form::Call {
            self.assembler.mark(Role::CountingAside, window.addresses.start);
            self.assembler.move_stack(8);
        }
        self.run(window, &|writer, address| {
            let copy = writer.assembler.here();
            if let Some(entry) = writer.hooks.entries.get(&address) {
                let counter = writer.number(entry.counter);
                match entry.care.keeps_flags {
                    true => writer.assembler.count_keeping_flags(address, counter, true),
                    false => writer.misses.push(writer.assembler.count_entry(
                        address,
                        counter,
                        entry.care.keeps_red_zone,
                    )),
                }
            }
            let body = writer.assembler.here();
            writer.probe(address, |stage| stage <= Stage::Beginning);
            let again = writer.assembler.here();
            writer.probe(address, |stage| stage > Stage::Beginning);
            writer.intercepts.write(&mut writer.assembler, address);
            writer.copied.push(Copied { address, trampoline, copy, body, again });
        });
    }

    fn probe(&mut self, address: u64, is_due: impl Fn(Stage) -> bool) {
        let Some(programs) = &self.programs else { return };
        for ProbeHook { hook, fetch, frame, .. } in
            self.probes.at(address).iter().filter(|it| is_due(it.stage))
        {
            let words = fetch.map_or(&[][..], |fetch| &fetch.words);
            self.assembler.hit(address, programs[&hook.number()], words, *frame);
        }
    }

    /// Runs the window's instructions, each after what `before` writes, and goes on as they would.
    fn run(&mut self, window: &Window, before: &dyn Fn(&mut Self, u64)) {
        let (start, end) = (window.addresses.start, window.addresses.end);
        let bytes = self.binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        let mut decoder = Decoder::with_ip(64, bytes, start, 0);
        let mut goes_on = true;
        while decoder.can_decode() {
            let instruction = decoder.decode();
            before(self, instruction.ip());
            let original = &bytes[(instruction.ip() - start) as usize..][..instruction.len()];
            let displacement = decoder.get_constant_offsets(&instruction).displacement_offset();
            goes_on = self.moved(&instruction, original, displacement);
        }
        if goes_on && self.windows.window_at(end).is_none() {
            self.intercepts.write(&mut self.assembler, end);
        }
        if goes_on && self.hooks.syscalls.contains(&end) {
            self.watch_syscall(end);
        } else if goes_on {
            self.assembler.mark(Role::Moved, end);
            self.to(JUMP, self.landing(end));
        }
    }

    /// Returns whether the code after it is reached.
    fn moved(&mut self, instruction: &Instruction, original: &[u8], displacement: usize) -> bool {
        let address = instruction.ip();
        if instruction.is_jmp_near_indirect()
            && let Some((counter, inside)) = self.hooks.indirect_jumps.get(&address)
        {
            let push =
                |it: &mut Assembler, pushed| it.with_operand(instruction, Code::Push_rm64, pushed);
            self.misses.push(self.assembler.count_jump(
                address,
                self.number(*counter),
                inside.clone(),
                push,
            ));
        }
        self.assembler.mark(Role::Moved, address);
        if instruction.is_call_near() || instruction.is_call_near_indirect() {
            self.call_from(instruction);
            return false;
        }
        match (direct_target(instruction), instruction.condition_code() as u8) {
            (Some(to), 0) => self.to(JUMP, self.destination(address, to)),
            (Some(to), condition) => {
                self.to(&[0x0f, 0x7f + condition], self.destination(address, to))
            }
            (None, _) => self.assembler.copy(instruction, original, displacement),
        }
        continues(instruction)
    }

    /// The callee must find the return address that it would have had.
    fn call_from(&mut self, call: &Instruction) {
        let assembler = &mut self.assembler;
        // push rax
        assembler.raw(&[0x50]);
        assembler.mark(Role::CountingAside, call.ip());
        overwrite_top_of_stack(assembler, call.next_ip());
        match direct_target(call) {
            Some(target) => assembler.outward(JUMP, target),
            None => assembler.with_operand(call, Code::Jmp_rm64, 8),
        }
    }

    fn stub(&mut self, from: u64, counter: usize, target: Target) {
        let counter = self.number(counter);
        self.assembler.align(16);
        self.stubs.insert(from, self.assembler.here());
        let (miss, to) = match target {
            Target::Body(hook) => return self.count_and_enter(counter, hook),
            Target::Slot { stub, slot } => (
                self.assembler
                    .count_jump(from, counter, 0..0, |it, _| it.outward(&[0xff, 0x35], slot)),
                stub,
            ),
            Target::Address(function) => {
                let push = |assembler: &mut Assembler, _| {
                    assembler.raw(&[0x50]);
                    overwrite_top_of_stack(assembler, function);
                };
                (self.assembler.count_jump(from, counter, 0..0, push), function)
            }
        };
        self.misses.push(miss);
        self.assembler.mark(Role::Counting, to);
        self.assembler.outward(JUMP, to);
    }

    fn count_and_enter(&mut self, counter: u32, hook: u64) {
        match self.hooks.entries[&hook].care.keeps_flags {
            true => self.assembler.count_keeping_flags(hook, counter, false),
            false => self.misses.push(self.assembler.count_direct(hook, counter)),
        }
        let is_short = |it: &&Window| {
            it.addresses.end - it.addresses.start <= LONGEST_REPEATED
                && !self.probes.has_any_in(it.addresses.clone())
                && self.hooks.intercepts.by_address.range(it.addresses.clone()).next().is_none()
        };
        match self.windows.windows.get(&hook).filter(is_short) {
            Some(window) => self.run(window, &|_, _| {}),
            None => {
                self.assembler.mark(Role::Counting, hook);
                self.to(JUMP, Label::Body(hook));
            }
        }
    }

    fn watch_syscall(&mut self, address: u64) {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        let after = address + SYSCALL.len() as u64;
        let call = |assembler: &mut Assembler, routine| {
            assembler.mark(Role::CountingAside, address);
            assembler.move_stack(-RED_ZONE);
            assembler.inward(CALL, routines::START + routine);
            assembler.move_stack(RED_ZONE);
        };
        call(&mut self.assembler, routines::INDEX.before_syscall);
        // These change no flag: jrcxz to the second jump, and loop past both.
        self.assembler.raw(&[0xe3, 7, 0xe2, 10]);
        self.to(JUMP, self.landing(after));
        self.assembler.outward(JUMP, address);
        let make_then = |writer: &mut Self, routine| {
            writer.assembler.mark(Role::Moved, address);
            writer.assembler.raw(&SYSCALL);
            // A thread that is in the system call stands at this `nop`.
            writer.assembler.mark(Role::Moved, after);
            writer.assembler.raw(&[0x90]);
            call(&mut writer.assembler, routine);
            writer.to(JUMP, writer.landing(after));
        };
        if self.programs.is_none() {
            return make_then(self, routines::INDEX.after_clone);
        }
        // Another loop, past the first of these.
        self.assembler.raw(&[0xe2, 0]);
        let first = self.assembler.code.len();
        make_then(self, routines::INDEX.after_clone);
        self.assembler.code[first - 1] = (self.assembler.code.len() - first) as u8;
        make_then(self, routines::INDEX.end_change);
    }
}

/// `push rax; lea rax, [address]; mov [rsp + 8], rax; pop rax`
fn overwrite_top_of_stack(assembler: &mut Assembler, address: u64) {
    assembler.outward(&[0x50, 0x48, 0x8d, 0x05], address);
    assembler.raw(&[0x48, 0x89, 0x44, 0x24, 0x08, 0x58]);
}
