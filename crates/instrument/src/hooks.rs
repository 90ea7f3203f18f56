//! Decides what is counted and watched where, and finds room for it.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use arcprof_symbols::unwind::UnwindTable;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flow::{Branch, Interest};
use crate::native::code::{self, Care, FRAME_AT_ENTRY};
use crate::native::survey::Survey;
use crate::native::syscall_sites::interest;
use crate::native::windows::Windows;
use crate::pieces::{Evidence, Piece, piece_at};
use crate::probes::ProbeHooks;
use crate::ranges::within;
use crate::routines::{UNMAPPING_SYSCALLS, WATCHED_SYSCALLS};

/// What a trampoline counts. A site is the last byte of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Arrivals at a function, by return address.
    Entry { function: u64 },
    /// Calls and tail calls from one site, which bypass the callee's `Entry`.
    Direct { site: u64, function: u64 },
    /// Jumps by target and return address. If the target has an `Entry`, that has counted them too.
    /// `stub` is the PLT stub through which they go.
    Jump { site: u64, stub: Option<u64> },
    /// The same for jumps back to a function's own entry, which are no calls.
    Loop { function: u64 },
}

pub struct Entry {
    pub function: u64,
    pub counter: usize,
    pub care: Care,
}

/// Where a counted direct branch leads.
#[derive(Clone, Copy)]
pub enum Target {
    /// To the function with a hook at this address, past its count.
    Body(u64),
    Address(u64),
    /// To a PLT stub, which jumps through this slot.
    Slot {
        stub: u64,
        slot: u64,
    },
}

#[derive(Default)]
pub struct Hooks {
    pub counters: Vec<Counter>,
    /// By the address of the hook, which follows a landing pad.
    pub entries: FxHashMap<u64, Entry>,
    /// The counters of branches, by their address.
    pub branches: FxHashMap<u64, (usize, Target)>,
    /// Each with the rest of its piece, to which it is no call.
    pub indirect_jumps: FxHashMap<u64, (usize, Range<u64>)>,
    /// Jumps back to a hook of their own function.
    pub loops: FxHashMap<u64, u64>,
    pub syscalls: FxHashSet<u64>,
    pub uncounted: Vec<u64>,
    /// Tail calls that had no room for a patch.
    pub unseen_jumps: Vec<u64>,
    /// Whether a thread or a program may be started unseen.
    pub misses_syscalls: bool,
    /// Whether pages may be taken away unseen.
    pub misses_unmapping: bool,
    pub intercepts: crate::intercepts::InterceptHooks,
}

pub struct Planner<'a> {
    pub binary: &'a Binary,
    pub pieces: &'a [Piece],
    pub survey: &'a Survey,
    pub unwind: &'a UnwindTable,
    pub is_loader: bool,
    pub windows: Windows<'a>,
    pub hooks: Hooks,
    pub probes: ProbeHooks<'a>,
}

impl Planner<'_> {
    pub fn watch_syscalls(&mut self, is_probed: bool) {
        let is_loader = self.is_loader;
        let is_vital = |number: u64| {
            WATCHED_SYSCALLS.contains(&(number as _))
                && (is_loader || number != libc::SYS_mmap as u64)
        };
        let is_unmapping = |number: u64| is_probed && UNMAPPING_SYSCALLS.contains(&(number as _));
        for &address in &self.survey.found.syscalls {
            let unmapping = interest(address, (&mut self.windows, self.survey), &is_unmapping);
            let interest = interest(address, (&mut self.windows, self.survey), &is_vital);
            let unmaps = is_probed && unmapping != Interest::None;
            if (interest == Interest::None && !unmaps) || !self.is_code(address - 1) {
                continue;
            }
            if self.windows.displace_for_syscall(address, interest) {
                self.hooks.syscalls.insert(address);
                continue;
            }
            let path = self.binary.path();
            log::debug!(
                "{path:?}: no room to watch the system call at {address:#x} ({interest:?})"
            );
            self.hooks.misses_unmapping |= unmaps;
            // A table that is not given back is only lost for other threads.
            self.hooks.misses_syscalls |= match interest {
                Interest::Known(number) => {
                    ![libc::SYS_exit, libc::SYS_exit_group].contains(&(number as _))
                }
                other => other == Interest::Wrapper,
            };
        }
    }

    pub fn count_entries(&mut self) {
        let pieces = self.pieces.iter().filter(|piece| self.is_function(piece));
        let (recovered, pieces): (Vec<_>, Vec<_>) =
            pieces.partition(|it| self.is_recovered_from(it));
        self.hooks.uncounted.extend(recovered.iter().map(|piece| piece.addresses.start));
        let functions: Vec<_> = pieces
            .into_iter()
            .map(|piece| (piece, code::hook_address(self.binary, piece)))
            .collect();
        // Short functions get the padding after them before it goes to hops.
        let is_easy: Vec<_> =
            functions.iter().map(|&(_, hook)| self.windows.displace_entry_plainly(hook)).collect();
        for ((piece, mut hook), is_easy) in functions.into_iter().zip(is_easy) {
            let function = piece.addresses.start;
            let mut has_room = is_easy || self.windows.displace_entry(hook);
            if !has_room && hook != function {
                hook = function;
                has_room = self.windows.displace_entry(hook);
            }
            if has_room && self.take_out_loops(function, hook) && self.count_table_loops(piece) {
                let counter = self.add(Counter::Entry { function });
                let care = Care::of(self.binary, piece, self.is_surely_function(piece));
                self.hooks.entries.insert(hook, Entry { function, counter, care });
            } else {
                self.hooks.uncounted.push(function);
            }
        }
    }

    /// A return address names the caller's caller, so tail calls are counted where they leave.
    pub fn count_tail_calls(&mut self) {
        let hook_of = self.hooks_by_function();
        for &branch in &self.survey.found.branches {
            let Some(from) = piece_at(self.pieces, branch.from).filter(|it| !it.is_stub) else {
                continue;
            };
            let site = branch.from + u64::from(branch.length) - 1;
            let through_stub = Counter::Jump { site, stub: Some(branch.to) };
            let (counter, target) = match hook_of.get(&branch.to) {
                Some(_) if from.function == Some(branch.to) => continue,
                Some(&hook) if self.windows.has_body(hook) => {
                    (Counter::Direct { site, function: branch.to }, Target::Body(hook))
                }
                Some(_) => (Counter::Jump { site, stub: None }, Target::Address(branch.to)),
                None => match self.slot_of_stub(branch.to) {
                    Some(slot) => (through_stub, Target::Slot { stub: branch.to, slot }),
                    None => continue,
                },
            };
            if !self.count_branch(branch, counter, target) {
                self.hooks.unseen_jumps.push(branch.from);
            }
        }
        for &address in &self.survey.found.indirect_jumps {
            let Some((site, inside)) = self.tail_jump_at(address) else { continue };
            if self.windows.displace(address) {
                let counter = self.add(Counter::Jump { site, stub: None });
                self.hooks.indirect_jumps.insert(address, (counter, inside));
            } else {
                self.hooks.unseen_jumps.push(address);
            }
        }
    }

    /// A call that knows its site and its callee is counted faster there than at the entry.
    pub fn count_direct_calls(&mut self) {
        let hook_of = self.hooks_by_function();
        for &call in &self.survey.found.calls {
            let is_code = piece_at(self.pieces, call.from).is_some_and(|it| it.function.is_some());
            if let Some(&hook) = hook_of.get(&call.to)
                && is_code
                && self.windows.has_body(hook)
                && !self.windows.is_displaced(call.from)
            {
                let site = call.from + u64::from(call.length) - 1;
                self.count_branch(
                    call,
                    Counter::Direct { site, function: call.to },
                    Target::Body(hook),
                );
            }
        }
    }

    fn hooks_by_function(&self) -> FxHashMap<u64, u64> {
        self.hooks.entries.iter().map(|(&hook, entry)| (entry.function, hook)).collect()
    }

    fn add(&mut self, counter: Counter) -> usize {
        self.hooks.counters.push(counter);
        self.hooks.counters.len() - 1
    }

    fn count_branch(&mut self, branch: Branch, counter: Counter, target: Target) -> bool {
        let is_redirected = self.windows.redirect(branch);
        if is_redirected {
            let counter = self.add(counter);
            self.hooks.branches.insert(branch.from, (counter, target));
        }
        is_redirected
    }

    /// Whether all the jumps that reach the hook without being calls could be made to pass it by.
    fn take_out_loops(&mut self, function: u64, hook: u64) -> bool {
        let (survey, pieces) = (self.survey, self.pieces);
        let is_own = |it: &&Branch| {
            piece_at(pieces, it.from).is_some_and(|it| it.function == Some(function))
        };
        let inner = if hook == function { &[] } else { survey.branches_to(hook) };
        survey.branches_to(function).iter().filter(is_own).chain(inner).all(|&branch| {
            if !self.windows.has_body(hook) {
                return self.count_branch(
                    branch,
                    Counter::Loop { function },
                    Target::Address(function),
                );
            }
            self.hooks.loops.insert(branch.from, hook);
            self.windows.redirect(branch)
        })
    }

    /// A case of a `switch` in a loop may be the function's very entry.
    fn count_table_loops(&mut self, piece: &Piece) -> bool {
        let (function, all) = (piece.addresses.start, &self.survey.found.table_jumps);
        if !self.survey.table_targets.contains(function) {
            return true;
        }
        within(all, &piece.addresses).iter().all(|&jump| {
            if self.has_frame(jump) {
                return true;
            }
            let counter = self.add(Counter::Loop { function });
            self.hooks.indirect_jumps.insert(jump, (counter, function + 1..piece.addresses.end));
            self.windows.displace(jump)
        })
    }

    /// Whether the function is known to have put something on the stack.
    pub fn has_frame(&self, address: u64) -> bool {
        let (register, offset) = FRAME_AT_ENTRY;
        self.unwind.frame_address(address).is_some_and(|it| it != (register, offset.into(), false))
            && !code::has_just_left_frame(self.binary, address)
    }

    pub fn is_function(&self, piece: &Piece) -> bool {
        let start = piece.addresses.start;
        // A label may be data. Without its symbol, the unlikely part of a function shows by the
        // frame that it starts with.
        let is_entry = || {
            let extent = self.unwind.function_extent(ModuleAddress(start));
            extent.is_some_and(|it| it.start.0 == start) && !self.has_frame(start)
        };
        // A damaged symbol may cut an instruction in two.
        let is_cut = piece_at(self.pieces, start.wrapping_sub(1))
            .is_some_and(|it| self.survey.is_unreadable(it))
            && self
                .unwind
                .function_extent(ModuleAddress(start))
                .is_some_and(|it| it.start.0 != start);
        piece.function == Some(start)
            && !is_cut
            && !piece.is_stub
            && !code::is_signal_return(self.binary, start)
            && (self.is_surely_function(piece) || (is_entry() && !self.survey.is_case(start)))
    }

    fn is_surely_function(&self, piece: &Piece) -> bool {
        piece.start == Evidence::Certain || self.survey.call_targets.contains(piece.addresses.start)
    }

    /// Whether its first instruction is a load that may fault, for a signal handler to recognise by
    /// its address and to go on at the label after the `ret`, as in the JVM's `SafeFetch`.
    fn is_recovered_from(&self, piece: &Piece) -> bool {
        let (taken, start) = (&self.survey.taken_addresses, piece.addresses.start);
        let is_label = |address| {
            piece_at(self.pieces, address)
                .is_some_and(|it| it.addresses.start != address || it.start != Evidence::Certain)
        };
        taken.contains(start)
            && code::after_lone_load(self.binary, piece).is_some_and(|after| {
                let extent = self.unwind.function_extent(ModuleAddress(after));
                taken.contains(after)
                    && is_label(after)
                    && extent.is_none_or(|it| it.start.0 != after)
            })
    }

    /// Only a loader or a static program may have code without symbols or unwind entries.
    fn is_code(&self, address: u64) -> bool {
        self.is_loader
            || piece_at(self.pieces, address).is_some_and(|piece| piece.start == Evidence::Certain)
            || self.unwind.function_extent(ModuleAddress(address)).is_some()
    }

    fn slot_of_stub(&self, address: u64) -> Option<u64> {
        let stub = piece_at(self.pieces, address).filter(|piece| piece.is_stub)?;
        code::slot_of_stub(self.binary, &(address..stub.addresses.end))
    }

    /// The site of an indirect jump that may leave its function, and the rest of its piece.
    fn tail_jump_at(&self, address: u64) -> Option<(u64, Range<u64>)> {
        let piece =
            piece_at(self.pieces, address).filter(|it| !it.is_stub && it.function.is_some())?;
        let jump = code::flow_at(self.binary, address)?;
        // The loader binds a stub on the way to its function, and is not that function's caller.
        let is_binding = self.is_loader
            && code::may_end_binding(self.binary, address)
            && self.has_frame(piece.addresses.start);
        (!is_binding && !self.has_frame(address))
            .then_some((jump.next - 1, piece.addresses.start + 1..piece.addresses.end))
    }
}
