//! The walk from a sample's first frame to its last.

use arcprof_profile::ModuleAddress;

use super::go_switch::{self, Owner};
use super::role::interrupted_by_signal;
use super::rule::Role;
use super::step::Step;
use super::{Code, CodeMap, Detour, Exit, Registers, StackMemory, UnwindTable, bare, read_on};
use crate::{CodePointer, RuntimeAddress};

/// A deeper stack is cut.
const MOST_FRAMES: usize = 1 << 16;
/// Garbage could lead round in a circle.
const MOST_SWITCHES_DOWN: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    Cut,
}

pub(super) struct Walk<'a, S, M> {
    pub sampled: Registers,
    /// The frame pointer after the sampled one, whose record may lie below a copy of the stack.
    pub second_record: Option<u64>,
    pub stack: &'a S,
    pub map: &'a M,
    /// The last is the one whose caller is sought.
    pub frames: &'a mut Vec<CodePointer>,
}

/// How a frame is joined to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Call,
    /// The caller was not found from the stack pointer, so it may be on another stack.
    AnyStack,
    Signal,
    /// If the caller is out of reach, the kernel's chain of frame pointers leads on.
    Record,
}

impl<S: StackMemory, M: CodeMap> Walk<'_, S, M> {
    pub fn run(mut self, mut registers: Registers, note: &mut dyn FnMut(u64)) -> Ending {
        let mut pointer = *self.frames.last().expect("it holds the first frame");
        let mut switches_down = 0;
        while self.frames.len() < MOST_FRAMES {
            let is_interrupted = matches!(pointer, CodePointer::Instruction(_));
            let (step, link) = self.step(pointer, &registers, note);
            let mut caller = match step {
                Step::Caller(caller) => caller,
                Step::Outermost => return Ending::Whole,
                Step::Unknown if link == Link::Record => return self.follow_chain(&registers),
                Step::Unknown => break,
            };
            pointer = CodePointer::Return(caller.pc);
            if link == Link::Signal {
                self.mark_as_not_called(registers.pc);
                match self.map.detour_at(caller.pc) {
                    Some(Detour { keeps_stack: false, .. }) => break,
                    Some(detour) => caller.pc = detour.original,
                    None => {}
                }
                pointer = CodePointer::Instruction(caller.pc);
            }
            let (from, to) = (registers.height(), caller.height());
            if to < from || (to == from && !is_interrupted) {
                switches_down += 1;
                if link == Link::Call || switches_down > MOST_SWITCHES_DOWN {
                    break;
                }
            }
            if self.map.code_at(pointer.inside()).is_none() {
                break;
            }
            self.frames.push(pointer);
            note(caller.sp().unwrap_or(0));
            let fp = caller.abi.fp;
            if self.second_record.is_none() && caller.get(fp) != self.sampled.get(fp) {
                self.second_record = caller.get(fp);
            }
            registers = caller;
        }
        Ending::Cut
    }

    /// The last frame's return address was planted, so the byte before it is another function's.
    fn mark_as_not_called(&mut self, pc: RuntimeAddress) {
        *self.frames.last_mut().expect("it holds this frame") = CodePointer::Instruction(pc);
    }

    fn step(
        &mut self,
        pointer: CodePointer,
        registers: &Registers,
        note: &mut dyn FnMut(u64),
    ) -> (Step, Link) {
        let (stack, is_interrupted) = (self.stack, matches!(pointer, CodePointer::Instruction(_)));
        let (table, address) = match self.map.code_at(pointer.inside()) {
            Some(Code::Module(table, address)) => (table, address),
            Some(Code::Generated) => return self.step_by_frame_pointer(registers),
            Some(Code::Straight(code)) => {
                let exit = code.get(usize::from(!is_interrupted)..).and_then(Exit::of);
                return (exit.and_then(|exit| exit.caller(registers, stack)).into(), Link::Call);
            }
            Some(Code::Opaque) | None => return (Step::Unknown, Link::Call),
        };
        let rule = table.rule(address);
        let role = Role::of(table, address, is_interrupted, rule.as_deref());
        let is_aarch64 = registers.abi.link.is_some();
        let read_on = || {
            let next = ModuleAddress(address.0.wrapping_add((!is_interrupted).into()));
            read_on::caller((table.binary(), next), registers, stack)
        };
        let step = match (role, rule) {
            _ if is_interrupted && bare::is_new_aarch64_thread((table, address), registers) => {
                Step::Outermost
            }
            (Role::SignalReturn, _) => {
                return (interrupted_by_signal(registers, stack).into(), Link::Signal);
            }
            (Role::FiberStart, _) => {
                self.mark_as_not_called(registers.pc);
                Step::Outermost
            }
            (Role::GoRoot, _) => Step::Outermost,
            (Role::GoSwitch, _) if is_aarch64 => {
                let is_chained = !is_interrupted && go_switch::keeps_frame_pointer(table, address);
                return (read_on().into(), if is_chained { Link::Record } else { Link::AnyStack });
            }
            (Role::GoSwitch, _) => {
                return self.switch_to_goroutine((table, address), registers, note);
            }
            (_, Some(rule)) => {
                let mut step = rule.step(table, registers, stack);
                if let (Role::Go | Role::GoMovesStack, Step::Caller(caller)) = (role, &mut step) {
                    go_switch::restore_frame_pointer((registers, is_interrupted), caller, stack);
                }
                if role == Role::GoMovesStack {
                    return self.check_go_caller(step, (table, address), registers);
                }
                let is_go_call = role == Role::Go && !is_interrupted;
                let link = match () {
                    _ if rule.is_signal_frame => Link::Signal,
                    _ if rule.uses_frame_record(registers.abi) => Link::Record,
                    _ if is_go_call && matches!(step, Step::Unknown) => Link::Record,
                    _ if rule.uses_stack_pointer(registers.abi) => Link::Call,
                    _ => Link::AnyStack,
                };
                return (step, link);
            }
            _ if table.is_entry_code(address) => Step::Outermost,
            _ if is_aarch64 => read_on().into(),
            _ if !is_interrupted && bare::has_record((table, address), registers.abi) => {
                return self.step_by_frame_pointer(registers);
            }
            _ if !is_interrupted => Step::Unknown,
            _ if bare::is_new_thread((table, address), registers) => Step::Outermost,
            _ => bare::caller_of_interrupted((table, address), registers, stack, self.map).into(),
        };
        (step, Link::Call)
    }

    fn step_by_frame_pointer(&self, registers: &Registers) -> (Step, Link) {
        match registers.get(registers.abi.fp) >= registers.sp() {
            true => (registers.caller_by_record(self.stack).into(), Link::Record),
            false => (Step::Unknown, Link::Call),
        }
    }

    /// Takes the caller that the rule or else the frame pointer gives, if it calls this very function.
    fn check_go_caller(
        &self,
        by_rule: Step,
        (table, address): (&UnwindTable, ModuleAddress),
        registers: &Registers,
    ) -> (Step, Link) {
        let bias = self.bias(address);
        let calls_it = |caller: &Registers| {
            go_switch::is_called_before(
                table,
                address,
                ModuleAddress(caller.pc.0.wrapping_sub(bias)),
            )
        };
        match by_rule {
            Step::Caller(caller) if calls_it(&caller) => (Step::Caller(caller), Link::Call),
            _ => (registers.caller_by_record(self.stack).filter(calls_it).into(), Link::AnyStack),
        }
    }

    /// What was added to the addresses of the last frame's module, in which that frame is at `address`.
    fn bias(&self, address: ModuleAddress) -> u64 {
        self.frames.last().expect("it holds this frame").inside().0.wrapping_sub(address.0)
    }

    /// Adds the frame that the frame pointer leaves out, if there is one.
    fn switch_to_goroutine(
        &mut self,
        (table, address): (&UnwindTable, ModuleAddress),
        registers: &Registers,
        note: &mut dyn FnMut(u64),
    ) -> (Step, Link) {
        let bias = self.bias(address);
        let caller = registers.caller_by_record(self.stack);
        let outer =
            caller.as_ref().map(|it| it.pc.0).or_else(|| self.chain(registers).first().copied());
        let owner = outer.and_then(|outer| {
            let outer = (ModuleAddress(outer.wrapping_sub(bias)), bias);
            go_switch::owner_of_record((table, address), outer, registers, self.stack)
        });
        match owner {
            None => return (Step::Unknown, Link::Call),
            Some(Owner::Itself) => {}
            Some(Owner::Caller(after)) => {
                self.frames.push(CodePointer::Return(RuntimeAddress(after.0.wrapping_add(bias))));
                note(0);
            }
        }
        (caller.into(), Link::Record)
    }

    /// The return addresses that the kernel read along the frame pointers, from this frame's record on.
    fn chain(&self, current: &Registers) -> &[u64] {
        let (abi, chain) = (current.abi, self.stack.frame_chain());
        let is_below_copy = |record| Some(record) < self.sampled.sp() && abi.link.is_some();
        let next = |&record: &u64| {
            self.stack.word(abi, record).or(self.second_record.filter(|_| is_below_copy(record)))
        };
        let mut records = std::iter::successors(self.sampled.get(abi.fp), next).take(chain.len());
        let passed = records.position(|record| Some(record) == current.get(abi.fp));
        passed.map_or(&[], |passed| &chain[passed..])
    }

    /// Goes on beyond the copy, for as long as each function is known to keep a frame pointer.
    fn follow_chain(mut self, current: &Registers) -> Ending {
        for pc in self.chain(current).to_vec().into_iter().map(RuntimeAddress) {
            let pointer = CodePointer::Return(pc);
            let Some(code) = self.map.code_at(pointer.inside()) else { break };
            self.frames.push(pointer);
            let keeps_record = match code {
                Code::Module(table, address) => {
                    let rule = table.rule(address);
                    match (Role::of(table, address, false, rule.as_deref()), rule) {
                        (Role::GoRoot, _) => return Ending::Whole,
                        (Role::GoSwitch, _) if current.abi.link.is_some() => {
                            go_switch::keeps_frame_pointer(table, address)
                        }
                        (Role::Go | Role::GoSwitch | Role::GoMovesStack, _) => {
                            go_switch::keeps_record(table, address)
                        }
                        (Role::FiberStart, _) => {
                            self.mark_as_not_called(pc);
                            return Ending::Whole;
                        }
                        (Role::Plain, Some(rule)) if rule.is_outermost() => return Ending::Whole,
                        (Role::Plain, Some(rule)) => rule.uses_frame_record(current.abi),
                        (Role::Plain, None) => bare::has_record((table, address), current.abi),
                        (Role::SignalReturn, _) => false,
                    }
                }
                Code::Generated => true,
                Code::Straight(_) | Code::Opaque => false,
            };
            if !keeps_record {
                break;
            }
        }
        Ending::Cut
    }
}
