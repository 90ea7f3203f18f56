//! Finds the places for the hooks of `--heap` and `--locks`, and room for them.
//!
//! A call is followed by hooks at its entry and at each `ret` that it can reach by jumps, so its
//! return address stays as it is, and an exception can pass.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use arcprof_agent::cpu::FUTEX;
use arcprof_agent::hook::Hook;
use arcprof_isa::x86_64::instruction::{continues, direct_target, instructions, is_filler};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{DataNames, SymbolKind, SymbolTable};
use arcprof_symbols::{Binary, demangle};
use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashSet;

use super::code::hook_address;
use super::syscall_sites::{interest, known_number};
use crate::flow::Interest;
use crate::hooks::Planner;
use crate::intercepts::{DEEPEST_LOCK_CALL, Intercepts, LockKind};
use crate::pieces::{Piece, piece_at};
use crate::ranges::within;

const SYSCALL_SIZE: u64 = 2;

/// Follows the jumps of a file's functions.
pub struct Jumps<'a> {
    binary: &'a Binary,
    pieces: &'a [Piece],
    symbols: &'a SymbolTable,
    slots: OnceCell<DataNames>,
}

impl<'a> Jumps<'a> {
    pub fn new(binary: &'a Binary, pieces: &'a [Piece], symbols: &'a SymbolTable) -> Self {
        Self { binary, pieces, symbols, slots: OnceCell::new() }
    }

    /// The function that a jump through the PLT or the GOT leads to.
    fn import(&self, jump: &Instruction) -> Option<&str> {
        if let Some(to) = direct_target(jump) {
            piece_at(self.pieces, to).filter(|piece| piece.is_stub)?;
            return self.symbols.find(ModuleAddress(to))?.name.split('@').next();
        }
        (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand()).then_some(())?;
        let slots = self.slots.get_or_init(|| DataNames::read(self.binary));
        slots.slot(ModuleAddress(jump.ip_rel_memory_address()), self.symbols)
    }

    /// The pieces in which a call of the function may go on, without another call.
    fn reach(&self, entry: u64) -> Vec<&'a Piece> {
        let (mut found, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![entry]);
        while let Some(address) = pending.pop() {
            let is_new = |piece: &&Piece| seen.insert(piece.addresses.start);
            let piece = piece_at(self.pieces, address).filter(|it| !it.is_stub).filter(is_new);
            let Some(piece) = piece else { continue };
            found.push(piece);
            let mut last = Instruction::default();
            for instruction in
                instructions(self.binary, &piece.addresses).filter(|it| !is_filler(it))
            {
                last = instruction;
                if instruction.mnemonic() == Mnemonic::Call {
                    continue;
                }
                pending
                    .extend(direct_target(&instruction).filter(|it| !piece.addresses.contains(it)));
                // A library reaches its own exports as it does those of others.
                let own =
                    self.import(&instruction).and_then(|name| self.symbols.named(name).next());
                pending
                    .extend(own.filter(|it| it.kind == SymbolKind::Function).map(|it| it.start.0));
            }
            if !last.is_invalid() && continues(&last) && last.mnemonic() != Mnemonic::Call {
                pending.push(piece.addresses.end);
            }
        }
        found
    }

    /// The pieces that may make a system call to take a lock or to let go of it.
    fn locking_pieces(&self, intercepts: &Intercepts) -> Vec<&'a Piece> {
        let (mut found, mut entries) = (BTreeMap::new(), intercepts.futex_users.clone());
        for _ in 0..=DEEPEST_LOCK_CALL {
            let reached = entries.iter().flat_map(|&entry| self.reach(entry));
            let new = reached.filter(|&piece| found.insert(piece.addresses.start, piece).is_none());
            let code = new.flat_map(|piece| instructions(self.binary, &piece.addresses));
            entries = code
                .filter(Instruction::is_call_near)
                .filter_map(|it| direct_target(&it))
                .collect();
        }
        found.into_values().collect()
    }

    /// The starts of the pieces that get hooks in their middle, of which all branches must be known.
    pub fn hooked_pieces(&self, intercepts: &Intercepts) -> Vec<u64> {
        let reached = intercepts.functions.keys().flat_map(|&entry| self.reach(entry));
        reached.chain(self.locking_pieces(intercepts)).map(|piece| piece.addresses.start).collect()
    }
}

impl Planner<'_> {
    pub fn intercept(&mut self, intercepts: &Intercepts, jumps: &Jumps) {
        self.hooks.intercepts.is_exact = intercepts.is_exact;
        for (&entry, &kind) in &intercepts.locks {
            let code = jumps.reach(entry).into_iter();
            self.hooks
                .intercepts
                .facts
                .lock_code
                .extend(code.map(|it| (it.addresses.clone(), kind)));
        }
        if let Some(mutex_lock) = intercepts.mutex_lock {
            self.add_mutex_wait(mutex_lock);
        }
        for piece in jumps.locking_pieces(intercepts) {
            let calls = within(&self.survey.found.syscalls, &piece.addresses).iter();
            calls.for_each(|&address| self.hook_futex_call(address));
        }
        // Short functions get the padding after them before it goes to others.
        let hooked =
            intercepts.functions.iter().map(|(&entry, &(hook, _))| self.hook_entry(entry, hook));
        for (has_entry, (&entry, (hook, name))) in
            Vec::from_iter(hooked).into_iter().zip(&intercepts.functions)
        {
            let is_allocating = matches!(hook, Hook::Allocating(_));
            self.hooks.intercepts.facts.has_allocator |= is_allocating;
            let is_whole = has_entry && (!is_allocating || self.hook_returns(entry, jumps));
            if !is_whole && *hook != Hook::Exiting {
                self.hooks.intercepts.facts.unhooked.push(demangle(name).into_owned());
            }
        }
    }

    fn add_intercept(&mut self, address: u64, hook: Hook) {
        let hooks = self.hooks.intercepts.by_address.entry(address).or_default();
        if !hooks.contains(&hook) {
            hooks.push(hook);
        }
    }

    fn hook_entry(&mut self, entry: u64, hook: Hook) -> bool {
        let piece = piece_at(self.pieces, entry).filter(|it| it.addresses.start == entry);
        let Some(address) = piece.map(|piece| hook_address(self.binary, piece)) else {
            return false;
        };
        let has_room =
            self.windows.displace_entry_plainly(address) || self.windows.displace_entry(address);
        if has_room {
            self.add_intercept(address, hook);
        }
        has_room
    }

    fn hook_returns(&mut self, entry: u64, jumps: &Jumps) -> bool {
        let (binary, mut has_all) = (self.binary, true);
        let fills =
            |name: &str| ["memset", "memcpy", "memmove"].iter().any(|it| name.starts_with(it));
        for piece in jumps.reach(entry) {
            for instruction in instructions(binary, &piece.addresses) {
                let hook = match instruction.mnemonic() {
                    Mnemonic::Ret => Hook::Returning,
                    Mnemonic::Jmp if jumps.import(&instruction).is_some_and(fills) => Hook::Filling,
                    _ => continue,
                };
                let address = instruction.ip();
                if self.windows.displace_for_probe(address) {
                    self.add_intercept(address, hook);
                } else {
                    log::debug!("{:?}: no room to see the return at {address:#x}", binary.path());
                    has_all = false;
                }
            }
        }
        has_all
    }

    /// The function in which `pthread_mutex_lock` waits also serves a thread that takes its mutex
    /// back after a condition variable.
    fn add_mutex_wait(&mut self, mutex_lock: u64) {
        let Some(piece) = piece_at(self.pieces, mutex_lock) else { return };
        let calls = instructions(self.binary, &piece.addresses).filter(Instruction::is_call_near);
        let callees = calls.filter_map(|call| piece_at(self.pieces, direct_target(&call)?));
        let syscalls = &self.survey.found.syscalls;
        let waiting = callees.filter(|it| !within(syscalls, &it.addresses).is_empty());
        let code = waiting.map(|piece| (piece.addresses.clone(), LockKind::PthreadMutex));
        self.hooks.intercepts.facts.lock_code.extend(code);
    }

    /// No wait for a lock can be cancelled, but it may share a function with one that can. A libc
    /// has two ways to cancel a system call. A call just before it lets a signal unwind the thread
    /// from anywhere. Or all go through a stub that calls nothing, takes the number from its caller
    /// and tests a flag first; the signal's handler then looks whether the thread is in that.
    fn may_be_cancelled(&mut self, syscall: u64) -> bool {
        let is_call = |it: &Instruction| it.mnemonic() == Mnemonic::Call;
        let sign = interest(syscall, (&mut self.windows, self.survey), &|it| it == FUTEX);
        let calls =
            |piece: &Piece| instructions(self.binary, &piece.addresses).any(|it| is_call(&it));
        let is_stub = sign == Interest::None && !piece_at(self.pieces, syscall).is_some_and(calls);
        // Code after a call that never returns is reached by a jump.
        let before = self.windows.code.before(syscall);
        let mut block = before.take_while(|it| !self.survey.is_target(it.next_ip()));
        is_stub
            || block
                .find(|it| it.flow_control() != FlowControl::Next)
                .is_some_and(|it| is_call(&it))
    }

    fn hook_futex_call(&mut self, address: u64) {
        let number = known_number(address, &mut self.windows, self.survey);
        if number.is_some_and(|it| it != FUTEX) {
            return;
        }
        // A thread cannot be unwound from a hook, nor does the handler know it there.
        if self.may_be_cancelled(address) {
            log::debug!("{:?}: the wait at {address:#x} may be cancelled", self.binary.path());
            return;
        }
        // No stack would tell what it waits for. In a stripped file, nor would its function's shape.
        if !self.unwind.has_rule(ModuleAddress(address)) {
            self.hooks.intercepts.facts.has_opaque_waits = true;
            return;
        }
        let has_room = self.windows.displace_for_syscall(address, Interest::Known(FUTEX))
            && self.windows.displace_for_probe(address + SYSCALL_SIZE);
        if has_room {
            self.add_intercept(address, Hook::Syscall);
            self.add_intercept(address + SYSCALL_SIZE, Hook::AfterSyscall);
        } else {
            log::debug!("{:?}: no room to watch the futex at {address:#x}", self.binary.path());
            let facts = &mut self.hooks.intercepts.facts;
            facts.misses_waits |= facts.lock_code.iter().any(|(code, _)| code.contains(&address));
        }
    }
}
