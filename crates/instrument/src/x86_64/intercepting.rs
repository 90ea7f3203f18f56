//! Writes the hooks of `--heap` and `--locks`. They settle the usual case in a few instructions,
//! and otherwise call the agent. They keep every register, since a compiler that sees a function's
//! code lets its callers rely on those that it leaves alone.

use std::mem::offset_of;

use arcprof_agent::cpu::STACK_GAP;
use arcprof_agent::hook::{DEEPEST_NESTING, Hook, SIZE_BONUS, Signature};
use arcprof_agent::memory::{CodeHeader, FILTER_SHIFT, FILTER_SIZE, Fast, Process};

use super::assembler::{Blank, CALL, JUMP};
use super::counting::RED_ZONE;
use crate::assembler::{Assembler, Role};
use crate::intercepts::InterceptHooks;
use crate::routines;

/// The processor's numbers of rdi, rsi, rdx and rcx.
const PARAMETERS: [u8; 4] = [7, 6, 2, 1];
const RAX: u8 = 0;
const RCX: u8 = 1;
const RSP: u8 = 4;
const LOAD: u8 = 0x8b;
const STORE: u8 = 0x89;
const COMPARE: u8 = 0x3b;
const IF_EQUAL: &[u8] = &[0x0f, 0x84];
const IF_NOT_EQUAL: &[u8] = &[0x0f, 0x85];
const IF_NOT_BELOW: &[u8] = &[0x0f, 0x83];

/// The rare ways of a hook, which lie apart.
struct Aside {
    address: u64,
    hook: Hook,
    to_agent: Vec<Blank>,
    /// Taken if a call is open, which this one may be a part of.
    if_open: Option<Blank>,
    resume: u32,
}

pub struct InterceptWriter<'a> {
    hooks: &'a InterceptHooks,
    /// The offset of the agent's code, if there are any hooks.
    pub agent: Option<u32>,
    asides: Vec<Aside>,
}

impl<'a> InterceptWriter<'a> {
    pub fn new(hooks: &'a InterceptHooks, assembler: &mut Assembler) -> Self {
        let agent = (!hooks.by_address.is_empty()).then(|| {
            assembler.align(64);
            let start = assembler.here();
            assembler.raw(arcprof_agent::CODE);
            for (field, routine) in [
                (offset_of!(CodeHeader, take_table), routines::INDEX.take_table),
                (offset_of!(CodeHeader, ask), routines::INDEX.ask),
            ] {
                let distance = i64::from(routines::START + routine) - i64::from(start);
                assembler.code[start as usize + field..][..8]
                    .copy_from_slice(&distance.to_le_bytes());
            }
            start
        });
        Self { hooks, agent, asides: Vec::new() }
    }

    /// What runs before the instruction at `address`.
    pub fn write(&mut self, assembler: &mut Assembler, address: u64) {
        let hooks = self.hooks;
        for &hook in hooks.by_address.get(&address).into_iter().flatten() {
            assembler.mark(Role::Counting, address);
            let (mut to_agent, mut if_open) = (Vec::new(), None);
            match hook {
                Hook::Allocating(signature) => {
                    if_open = Some(self.open_call(assembler, signature, &mut to_agent));
                }
                Hook::Freeing if !self.hooks.is_exact => {
                    assembler.on_stack(&[0x48, STORE], RAX, -8);
                    to_agent.push(self.unless_unsampled(assembler, 0));
                }
                Hook::Returning | Hook::Filling => to_agent.push(close_call(assembler)),
                Hook::Freeing | Hook::Throwing | Hook::Exiting => {
                    self.call_agent(assembler, address, hook);
                }
                Hook::Syscall | Hook::AfterSyscall => self.around_syscall(assembler, address, hook),
            }
            if !to_agent.is_empty() {
                let resume = assembler.here();
                if saves_rax(hook) {
                    assembler.on_stack(&[0x48, LOAD], RAX, -8);
                }
                self.asides.push(Aside { address, hook, to_agent, if_open, resume });
            }
        }
    }

    /// At a function's entry the red zone and the flags are free.
    fn open_call(
        &self,
        assembler: &mut Assembler,
        signature: Signature,
        to_agent: &mut Vec<Blank>,
    ) -> Blank {
        let register = |position: u8| PARAMETERS[usize::from(position)];
        assembler.on_stack(&[0x48, STORE], RAX, -8);
        on_thread(assembler, LOAD, RAX, offset_of!(Fast, frame));
        // test rax, rax
        assembler.raw(&[0x48, 0x85, 0xc0]);
        let if_open = assembler.with_blank(IF_NOT_EQUAL);
        match signature.old {
            _ if self.hooks.is_exact && (signature.old.is_some() || signature.stores_block) => {
                to_agent.push(assembler.with_blank(JUMP));
                return if_open;
            }
            Some(old) => to_agent.push(self.unless_unsampled(assembler, old)),
            None => {}
        }
        // mov rax, size; imul rax, count; add rax, bonus
        assembler.raw(&[0x48, STORE, 0xc0 | register(signature.size) << 3]);
        signature
            .count
            .inspect(|&count| assembler.raw(&[0x48, 0x0f, 0xaf, 0xc0 | register(count)]));
        assembler.raw(&[0x48, 0x83, 0xc0, SIZE_BONUS as u8]);
        on_thread(assembler, COMPARE, RAX, offset_of!(Fast, countdown));
        to_agent.push(assembler.with_blank(IF_NOT_BELOW));
        match self.hooks.is_exact {
            true => on_thread(assembler, STORE, RAX, offset_of!(Fast, size)),
            // sub
            false => on_thread(assembler, 0x29, RAX, offset_of!(Fast, countdown)),
        }
        assembler.on_stack(&[0x48, LOAD], RAX, 0);
        on_thread(assembler, STORE, RAX, offset_of!(Fast, return_address));
        on_thread(assembler, STORE, RSP, offset_of!(Fast, frame));
        if_open
    }

    /// Looks up the block in this parameter in the filter. Changes rax.
    fn unless_unsampled(&self, assembler: &mut Assembler, parameter: u8) -> Blank {
        // mov eax, block; shr eax, shift; and eax, mask; add rax, [process]; cmp byte [rax + filter], 0
        assembler.raw(&[STORE, 0xc0 | PARAMETERS[usize::from(parameter)] << 3]);
        assembler.raw(&[0xc1, 0xe8, FILTER_SHIFT, 0x25]);
        assembler.raw(&(FILTER_SIZE as u32 - 1).to_le_bytes());
        assembler.inward(&[0x48, 0x03, 0x05], self.in_agent(offset_of!(CodeHeader, process)));
        assembler.raw(&[0x80, 0xb8]);
        assembler.raw(&(offset_of!(Process, filter) as u32).to_le_bytes());
        assembler.raw(&[0]);
        assembler.with_blank(IF_NOT_EQUAL)
    }

    fn in_agent(&self, offset: usize) -> u32 {
        self.agent.expect("there are hooks") + offset as u32
    }

    fn call_agent(&self, assembler: &mut Assembler, address: u64, hook: Hook) {
        assembler.mark(Role::CountingAside, address);
        assembler.move_stack(-STACK_GAP);
        assembler.push(hook.number());
        assembler.inward(CALL, self.in_agent(size_of::<CodeHeader>()));
        assembler.move_stack(STACK_GAP + 8);
    }

    /// These keep the flags too. rcx is free before a system call; after one, a jump may arrive too.
    fn around_syscall(&self, assembler: &mut Assembler, address: u64, hook: Hook) {
        const _: () = assert!(STACK_GAP == RED_ZONE + 8);
        assembler.mark(Role::CountingAside, address);
        assembler.move_stack(-RED_ZONE);
        // pushfq
        assembler.raw(&[0x9c]);
        let skip = match hook {
            Hook::Syscall => {
                assembler.outward(&[0x48, 0x8d, RCX << 3 | 5], address + 2);
                None
            }
            _ => {
                compare_with_zero(assembler, offset_of!(Fast, waiting));
                Some(assembler.with_blank(IF_EQUAL))
            }
        };
        assembler.push(hook.number());
        assembler.inward(CALL, self.in_agent(size_of::<CodeHeader>()));
        assembler.move_stack(8);
        skip.inspect(|&skip| assembler.fill(skip, assembler.here()));
        // popfq
        assembler.raw(&[0x9d]);
        assembler.move_stack(RED_ZONE);
    }

    pub fn finish(&mut self, assembler: &mut Assembler) {
        for Aside { address, hook, mut to_agent, if_open, resume } in
            std::mem::take(&mut self.asides)
        {
            assembler.mark(Role::Counting, address);
            if let Some(if_open) = if_open {
                // The open call holds this one if its return address is still there, a little above.
                assembler.fill(if_open, assembler.here());
                // sub rax, rsp; cmp rax, deepest
                assembler.raw(&[0x48, 0x29, 0xe0, 0x48, 0x3d]);
                assembler.raw(&(DEEPEST_NESTING as u32).to_le_bytes());
                to_agent.push(assembler.with_blank(IF_NOT_BELOW));
                // mov rax, [rsp + rax]
                assembler.raw(&[0x48, LOAD, 0x04, 0x04]);
                on_thread(assembler, COMPARE, RAX, offset_of!(Fast, return_address));
                assembler.inward(IF_EQUAL, resume);
            }
            to_agent.into_iter().for_each(|blank| assembler.fill(blank, assembler.here()));
            if saves_rax(hook) {
                assembler.on_stack(&[0x48, LOAD], RAX, -8);
            }
            // The agent's gap spares the word in which rax is kept.
            self.call_agent(assembler, address, hook);
            assembler.inward(JUMP, resume);
        }
    }
}

fn saves_rax(hook: Hook) -> bool {
    matches!(hook, Hook::Allocating(_) | Hook::Freeing)
}

/// Gives the way to the agent.
fn close_call(assembler: &mut Assembler) -> Blank {
    on_thread(assembler, COMPARE, RSP, offset_of!(Fast, frame));
    // jne past all this
    assembler.raw(&[0x75, 0]);
    let start = assembler.code.len();
    compare_with_zero(assembler, offset_of!(Fast, is_armed));
    let to_agent = assembler.with_blank(IF_NOT_EQUAL);
    // mov qword [frame], 0
    on_thread(assembler, 0xc7, 0, offset_of!(Fast, frame));
    assembler.raw(&[0; 4]);
    assembler.code[start - 1] = (assembler.code.len() - start) as u8;
    to_agent
}

fn compare_with_zero(assembler: &mut Assembler, field: usize) {
    on_thread(assembler, 0x83, 7, field);
    assembler.raw(&[0]);
}

/// An instruction on a word of the thread's [`Fast`]. `register` may be more of the opcode.
fn on_thread(assembler: &mut Assembler, opcode: u8, register: u8, field: usize) {
    assembler.raw(&[0x65, 0x48, opcode, register << 3 | 4, 0x25]);
    assembler.raw(&(field as i32 - Fast::DISTANCE as i32).to_le_bytes());
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, InstructionInfoFactory, Mnemonic, Register};

    #[test]
    fn the_agent_uses_only_the_vector_registers_that_are_saved_for_it() {
        let code = &arcprof_agent::CODE[size_of::<super::CodeHeader>()..];
        let all = Vec::from_iter(Decoder::new(64, code, 0));
        // Constants follow the last function.
        let end = all.iter().rposition(|it| it.mnemonic() == Mnemonic::Ret).unwrap();
        let mut factory = InstructionInfoFactory::new();
        let used = all[..end].iter().flat_map(|it| factory.info(it).used_registers().to_vec());
        let vectors = used.map(|it| it.register()).filter(|it| it.is_vector_register());
        let highest = vectors.map(Register::number).max();
        assert_eq!(highest, Some(arcprof_agent::cpu::VECTORS_SAVED - 1));
    }
}
