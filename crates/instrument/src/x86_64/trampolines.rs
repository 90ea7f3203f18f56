//! Writes the code of a module's trampolines, as if they lay at the start of its own code.

use arcprof_isa::x86_64::instruction::{continues, direct_target};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use iced_x86::{Code, Decoder, Encoder, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

use super::arena::{Entry, RegionHeader};
use super::hooks::{Hooks, Target};
use super::routines::{self, COUNTER_SALT};
use super::windows::{Form, Window, Windows};

pub const ROUTINES: usize = size_of::<RegionHeader>();
pub const JUMP: &[u8] = &[0xe9];
pub const CALL: &[u8] = &[0xe8];
const JUMP_IF_UNEQUAL: &[u8] = &[0x0f, 0x85];
const RED_ZONE: i32 = 128;

/// What an instruction of ours stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is the program's, or only leads to it.
    Moved,
    /// It counts, with the stack as the program left it.
    Counting,
    /// It counts, with something of ours on the stack.
    CountingAside,
}

/// From `offset` in the region on, the code stands for the instruction at `address`.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub offset: u32,
    pub role: Role,
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// In the module.
    Original(u64),
    Routine(u32),
    /// Where the window that starts here leads.
    Trampoline(u64),
    /// Where the instruction at this address runs, with its hook.
    Copy(u64),
    /// The same, past the hook.
    Body(u64),
    /// Counts the jump at this address, and goes on to its target.
    JumpStub(u64),
    /// For a counter whose key is not at its first place, and where that returns to.
    Miss(usize),
    Resume(usize),
}

/// Code that is placed after all windows.
enum Aside {
    EntryMiss { counter: usize, address: u64 },
    JumpMiss { counter: usize, address: u64, body: u64 },
    JumpStub { from: u64, to: u64 },
}

pub struct Writer<'a> {
    binary: &'a Binary,
    windows: &'a Windows<'a>,
    hooks: &'a Hooks,
    /// The number of the module's first counter.
    first_counter: u32,
    /// The address that the code is written for.
    pub base: u64,
    pub code: Vec<u8>,
    /// The offsets of the distances that lead into the module.
    pub outward: Vec<u32>,
    pub origins: Vec<Origin>,
    labels: FxHashMap<Label, u32>,
    references: Vec<(u32, Label)>,
    asides: Vec<Aside>,
    pub is_out_of_reach: bool,
}

impl<'a> Writer<'a> {
    pub fn write(
        binary: &'a Binary,
        windows: &'a Windows<'a>,
        hooks: &'a Hooks,
        first_counter: u32,
    ) -> Self {
        let (code, outward, origins, labels, references, asides) = Default::default();
        let (base, is_out_of_reach) = (binary.text().start.0, false);
        let mut writer = Self {
            binary,
            windows,
            hooks,
            first_counter,
            base,
            code,
            outward,
            origins,
            labels,
            references,
            asides,
            is_out_of_reach,
        };
        writer.mark(Role::CountingAside, base);
        writer.code.resize(ROUTINES, 0);
        writer.raw(routines::code());
        for window in windows.windows.values() {
            writer.window(window);
        }
        let staying = windows.retargeted.values().map(|(branch, _)| branch);
        for branch in staying.filter(|branch| windows.window_at(branch.from).is_none()) {
            writer.route(branch.from, branch.to);
        }
        // The stubs of tail calls come first, since they run often.
        while !writer.asides.is_empty() {
            let mut asides = std::mem::take(&mut writer.asides);
            asides.sort_by_key(|aside| !matches!(aside, Aside::JumpStub { .. }));
            asides.into_iter().for_each(|aside| writer.aside(aside));
        }
        for (field, label) in std::mem::take(&mut writer.references) {
            let distance = writer.labels[&label].wrapping_sub(field + 4);
            writer.code[field as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        writer
    }

    /// Where a branch of the program is to lead instead.
    pub fn destination(&self, from: u64, to: u64) -> Label {
        if self.hooks.jumps.contains_key(&from) {
            return Label::JumpStub(from);
        }
        match self.hooks.loops.get(&from) {
            Some(&hook) if self.hooks.entries.contains_key(&hook) => Label::Body(hook),
            _ => self.landing(to),
        }
    }

    pub fn offset_of(&self, label: Label) -> Option<u32> {
        self.labels.get(&label).copied()
    }

    fn landing(&self, address: u64) -> Label {
        match self.windows.window_at(address) {
            Some(window) if window.form != Form::Call => Label::Copy(address),
            _ => Label::Original(address),
        }
    }

    fn route(&mut self, from: u64, to: u64) -> Label {
        let label = self.destination(from, to);
        if let Label::JumpStub(_) = label {
            self.asides.push(Aside::JumpStub { from, to });
        }
        label
    }

    fn window(&mut self, window: &Window) {
        let (start, end) = (window.addresses.start, window.addresses.end);
        self.code.resize(self.code.len().next_multiple_of(16), 0xcc);
        self.define(Label::Trampoline(start));
        if window.form == Form::Call {
            self.mark(Role::CountingAside, start);
            self.move_stack(8);
        }
        let bytes = self.binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        let mut decoder = Decoder::with_ip(64, bytes, start, 0);
        let mut goes_on = true;
        while decoder.can_decode() {
            let instruction = decoder.decode();
            let address = instruction.ip();
            self.define(Label::Copy(address));
            if let Some(entry) = self.hooks.entries.get(&address) {
                self.count_entry(address, entry.counter, entry.keeps_flags);
                self.define(Label::Body(address));
            }
            let original = &bytes[(address - start) as usize..][..instruction.len()];
            let displacement = decoder.get_constant_offsets(&instruction).displacement_offset();
            goes_on = self.moved(&instruction, original, displacement);
        }
        if goes_on && self.hooks.syscalls.contains(&end) {
            self.watch_syscall(end);
        } else if goes_on {
            self.mark(Role::Moved, end);
            self.to(JUMP, self.landing(end));
        }
    }

    /// Returns whether the code after it is reached.
    fn moved(&mut self, instruction: &Instruction, original: &[u8], displacement: usize) -> bool {
        let (address, target) = (instruction.ip(), direct_target(instruction));
        if let Some(&(counter, Target::Operand)) = self.hooks.jumps.get(&address) {
            self.count_jump(address, counter, |writer, pushed| {
                writer.with_operand(instruction, Code::Push_rm64, pushed);
            });
        }
        self.mark(Role::Moved, address);
        if instruction.is_call_near() || instruction.is_call_near_indirect() {
            self.call_from(instruction);
            return false;
        }
        match target {
            Some(to) => {
                let label = self.route(address, to);
                match instruction.condition_code() as u8 {
                    0 => self.to(JUMP, label),
                    condition => self.to(&[0x0f, 0x7f + condition], label),
                }
            }
            None if instruction.is_ip_rel_memory_operand() => {
                let field = self.code.len() + displacement;
                self.raw(original);
                self.lead_outward(field, instruction.ip_rel_memory_address());
            }
            None => self.raw(original),
        }
        continues(instruction)
    }

    /// The callee must find the return address that it would have had.
    fn call_from(&mut self, call: &Instruction) {
        // push rax; push rax; lea rax, [return address]; mov [rsp + 8], rax; pop rax
        self.raw(&[0x50]);
        self.mark(Role::CountingAside, call.ip());
        self.raw(&[0x50]);
        self.to(&[0x48, 0x8d, 0x05], Label::Original(call.next_ip()));
        self.raw(&[0x48, 0x89, 0x44, 0x24, 0x08, 0x58]);
        match direct_target(call) {
            Some(target) => self.to(JUMP, Label::Original(target)),
            None => self.with_operand(call, Code::Jmp_rm64, 8),
        }
    }

    /// Another instruction on the operand of an indirect branch, with `pushed` more bytes on the stack.
    fn with_operand(&mut self, branch: &Instruction, code: Code, pushed: i32) {
        let mut changed = *branch;
        changed.set_code(code);
        changed.set_has_repne_prefix(false);
        if branch.op0_kind() == OpKind::Memory && branch.memory_base() == Register::RSP {
            let displacement = branch.memory_displacement64().wrapping_add_signed(pushed.into());
            changed.set_memory_displacement64(displacement);
            changed.set_memory_displ_size(8);
        }
        let mut encoder = Encoder::new(64);
        self.is_out_of_reach |= encoder.encode(&changed, branch.ip()).is_err();
        let field = self.code.len() + encoder.get_constant_offsets().displacement_offset();
        self.raw(&encoder.take_buffer());
        if branch.is_ip_rel_memory_operand() && !self.is_out_of_reach {
            self.lead_outward(field, branch.ip_rel_memory_address());
        }
    }

    /// The key is the return address plus the counter's salt, and its low bits are its first place.
    fn count_entry(&mut self, address: u64, counter: usize, keeps_flags: bool) {
        if keeps_flags {
            return self.count_aside(address, counter, true, |writer, pushed| {
                writer.push_from_stack(pushed);
                writer.push(0);
            });
        }
        self.mark(Role::Counting, address);
        // Even these registers may be in use, where a compiler knows what its callee changes.
        // mov [rsp - 8], r10; mov [rsp - 16], r11; mov r11, salt
        self.raw(&[0x4c, 0x89, 0x54, 0x24, 0xf8, 0x4c, 0x89, 0x5c, 0x24, 0xf0, 0x49, 0xbb]);
        self.raw(&u64::from(self.number(counter)).wrapping_mul(COUNTER_SALT).to_le_bytes());
        // add r11, [rsp]; movzx r10d, r11w; shl r10d, 4; cmp r11, gs:[r10]
        self.raw(&[0x4c, 0x03, 0x1c, 0x24, 0x45, 0x0f, 0xb7, 0xd3, 0x41, 0xc1, 0xe2, 0x04]);
        self.raw(&[0x65, 0x4d, 0x3b, 0x1a]);
        self.to(JUMP_IF_UNEQUAL, Label::Miss(counter));
        // inc qword gs:[r10 + 8]
        self.raw(&[0x65, 0x49, 0xff, 0x42, 0x08]);
        self.define(Label::Resume(counter));
        // mov r10, [rsp - 8]; mov r11, [rsp - 16]
        self.raw(&[0x4c, 0x8b, 0x54, 0x24, 0xf8, 0x4c, 0x8b, 0x5c, 0x24, 0xf0]);
        self.asides.push(Aside::EntryMiss { counter, address });
    }

    fn count_jump(&mut self, address: u64, counter: usize, push_target: impl Fn(&mut Self, i32)) {
        self.count_aside(address, counter, false, |writer, pushed| {
            writer.push_from_stack(pushed);
            push_target(writer, pushed + 8);
        });
    }

    /// Counts through the routine, below the red zone. `push_two` pushes its first arguments, and is
    /// told how many bytes of ours are on the stack.
    fn count_aside(
        &mut self,
        address: u64,
        counter: usize,
        keeps_flags: bool,
        push_two: impl FnOnce(&mut Self, i32),
    ) {
        const PUSH_FLAGS: u8 = 0x9c;
        const POP_FLAGS: u8 = 0x9d;
        self.mark(Role::CountingAside, address);
        self.move_stack(-RED_ZONE);
        self.code.extend(keeps_flags.then_some(PUSH_FLAGS));
        push_two(self, RED_ZONE + 8 * i32::from(keeps_flags));
        self.push(self.number(counter));
        self.to(CALL, Label::Routine(routines::INDEX.count));
        self.code.extend(keeps_flags.then_some(POP_FLAGS));
        self.move_stack(RED_ZONE);
    }

    fn aside(&mut self, aside: Aside) {
        let push_zeros = |writer: &mut Self, _| (0..2).for_each(|_| writer.push(0));
        match aside {
            Aside::EntryMiss { counter, address } => {
                self.define(Label::Miss(counter));
                self.mark(Role::CountingAside, address);
                self.move_stack(-16);
                self.push_from_stack(16);
                self.push(0);
                self.push(self.number(counter));
                self.to(CALL, Label::Routine(routines::INDEX.count));
                self.move_stack(16);
                self.to(JUMP, Label::Resume(counter));
            }
            Aside::JumpMiss { counter, address, body } => {
                self.define(Label::Miss(counter));
                self.count_aside(address, counter, false, push_zeros);
                self.to(JUMP, Label::Body(body));
            }
            Aside::JumpStub { from, to } => {
                self.define(Label::JumpStub(from));
                let (counter, target) = self.hooks.jumps[&from];
                let next = match target {
                    Target::Body(body) => {
                        match self.hooks.entries[&body].keeps_flags {
                            true => self.count_aside(from, counter, true, push_zeros),
                            false => self.count_direct_jump(from, counter, body),
                        }
                        Label::Body(body)
                    }
                    Target::Slot(slot) => {
                        self.count_jump(from, counter, |it, _| {
                            it.to(&[0xff, 0x35], Label::Original(slot))
                        });
                        Label::Original(to)
                    }
                    Target::Address(function) => {
                        self.count_jump(from, counter, |writer, _| {
                            // push rax; lea rax, [function]; xchg [rsp], rax
                            writer.to(&[0x50, 0x48, 0x8d, 0x05], Label::Original(function));
                            writer.raw(&[0x48, 0x87, 0x04, 0x24]);
                        });
                        Label::Original(to)
                    }
                    Target::Operand => unreachable!("an indirect jump is counted in its window"),
                };
                self.mark(Role::Counting, from);
                self.to(JUMP, next);
            }
        }
    }

    /// It needs no register, since the counter's number is its key.
    fn count_direct_jump(&mut self, address: u64, counter: usize, body: u64) {
        let number = self.number(counter);
        let place = u32::from(number as u16) * size_of::<Entry>() as u32;
        self.mark(Role::Counting, address);
        // cmp qword gs:[place], number
        self.raw(&[0x65, 0x48, 0x81, 0x3c, 0x25]);
        self.raw([place, number].map(u32::to_le_bytes).as_flattened());
        self.to(JUMP_IF_UNEQUAL, Label::Miss(counter));
        // inc qword gs:[place + 8]
        self.raw(&[0x65, 0x48, 0xff, 0x04, 0x25]);
        self.raw(&(place + 8).to_le_bytes());
        self.asides.push(Aside::JumpMiss { counter, address, body });
    }

    fn watch_syscall(&mut self, address: u64) {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        let after = self.landing(address + SYSCALL.len() as u64);
        let call = |writer: &mut Self, routine| {
            writer.mark(Role::CountingAside, address);
            writer.move_stack(-RED_ZONE);
            writer.to(CALL, Label::Routine(routine));
            writer.move_stack(RED_ZONE);
        };
        call(self, routines::INDEX.before_syscall);
        // These change no flag: jrcxz to the second jump, and loop past both.
        self.raw(&[0xe3, 7, 0xe2, 10]);
        self.to(JUMP, after);
        self.to(JUMP, Label::Original(address));
        self.mark(Role::Moved, address);
        self.raw(&SYSCALL);
        // A thread that is in the system call stands here.
        self.mark(Role::Moved, address + SYSCALL.len() as u64);
        self.raw(&[0x90]);
        call(self, routines::INDEX.after_clone);
        self.to(JUMP, after);
    }

    fn number(&self, counter: usize) -> u32 {
        self.first_counter + counter as u32
    }

    fn raw(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    fn define(&mut self, label: Label) {
        self.labels.insert(label, self.code.len() as u32);
    }

    fn mark(&mut self, role: Role, address: u64) {
        self.origins.push(Origin { offset: self.code.len() as u32, role, address });
    }

    /// An instruction that ends in the distance to `label`.
    fn to(&mut self, opcode: &[u8], label: Label) {
        self.raw(opcode);
        let field = self.code.len();
        self.raw(&[0; 4]);
        match label {
            Label::Original(address) => self.lead_outward(field, address),
            Label::Routine(offset) => {
                let distance = (ROUTINES as u32 + offset).wrapping_sub(self.code.len() as u32);
                self.code[field..].copy_from_slice(&distance.to_le_bytes());
            }
            _ => self.references.push((field as u32, label)),
        }
    }

    /// Sets the distance at `field`, in the instruction that was just written.
    fn lead_outward(&mut self, field: usize, address: u64) {
        let distance =
            i32::try_from(address.wrapping_sub(self.base + self.code.len() as u64) as i64);
        self.is_out_of_reach |= distance.is_err();
        self.code[field..][..4].copy_from_slice(&distance.unwrap_or(0).to_le_bytes());
        self.outward.push(field as u32);
    }

    /// `lea rsp, [rsp + bytes]`
    fn move_stack(&mut self, bytes: i32) {
        self.on_stack(&[0x48, 0x8d], 4, bytes);
    }

    /// `push qword [rsp + offset]`
    fn push_from_stack(&mut self, offset: i32) {
        self.on_stack(&[0xff], 6, offset);
    }

    fn on_stack(&mut self, opcode: &[u8], field: u8, offset: i32) {
        self.raw(opcode);
        match i8::try_from(offset) {
            Ok(short) => self.raw(&[0x44 | field << 3, 0x24, short as u8]),
            Err(_) => {
                self.raw(&[0x84 | field << 3, 0x24]);
                self.raw(&offset.to_le_bytes());
            }
        }
    }

    fn push(&mut self, number: u32) {
        match i8::try_from(number) {
            Ok(short) => self.raw(&[0x6a, short as u8]),
            Err(_) => {
                self.raw(&[0x68]);
                self.raw(&number.to_le_bytes());
            }
        }
    }
}
