//! The calls whose returns are awaited, and which of them a return ends.
//!
//! They are kept by frame, so that what `longjmp` or an exception abandons is not matched, and for
//! the whole process, since a coroutine may go on in another thread.

use std::collections::hash_map::Entry;

use arcprof_linux::ptrace::Tracee;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::x86;
use crate::value::Value;
use crate::value::expr::{Expr, Machine};

/// The registers that a function must give back as it got them.
const PRESERVED: [u16; 6] = [3, x86::BP, 12, 13, x86::R14, 15];
const CALLER_WORDS: usize = 10;
/// Of the calls whose frame a later call took, this many are remembered.
const MOST_DISPLACED: usize = 256;

#[derive(Clone, Copy)]
pub struct Moment {
    pub pid: Tracee,
    pub tid: Tracee,
    /// On the monotonic clock.
    pub time_ns: u64,
}

/// What identifies a frame for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Frame {
    Address(u64),
    /// Go moves a stack to grow it, which keeps each frame's distance from the top.
    OfGoroutine {
        goroutine: u64,
        depth: u64,
    },
}

impl Frame {
    /// Go keeps the goroutine in r14, and it begins with the bounds of its stack.
    pub fn of_goroutine(address: u64, machine: &dyn Machine) -> Option<Self> {
        let goroutine = machine.register(x86::R14).ok()? as u64;
        let bound = |offset| machine.load(goroutine.wrapping_add(offset), 8).ok();
        let (bottom, top) = (bound(0)?, bound(8)?);
        (bottom..=top)
            .contains(&address)
            .then(|| Self::OfGoroutine { goroutine, depth: top - address })
    }
}

/// Coroutines that take turns on one stack have frames at the same address. What their callers
/// hold tells them apart.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CallerState {
    /// Not known once a prologue has run.
    registers: Option<[Option<u64>; PRESERVED.len()]>,
    words: [Option<u64>; CALLER_WORDS],
}

impl CallerState {
    pub fn read(frame: u64, with_registers: bool, machine: &dyn Machine) -> Self {
        let register = |number| machine.register(number).ok().map(|value| value as u64);
        Self {
            registers: with_registers.then(|| PRESERVED.map(register)),
            words: std::array::from_fn(|index| {
                machine.load(frame.wrapping_add(index as u64 * 8), 8).ok()
            }),
        }
    }

    /// What a uprobe must fetch for `read`.
    pub fn sources(frame: &Expr) -> impl Iterator<Item = Expr> {
        let words = (0..CALLER_WORDS as u64).map(|index| frame.clone().plus(index * 8).load(8));
        PRESERVED.map(Expr::Register).into_iter().chain(words)
    }

    fn likeness(&self, now: &Self) -> Likeness {
        match self.registers.is_none() || self.registers == now.registers {
            true if self.words == now.words => Likeness::RegistersAndStack,
            true => Likeness::Registers,
            false => Likeness::None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    None,
    Registers,
    RegistersAndStack,
}

#[derive(Clone)]
pub struct Call {
    pub site: usize,
    pub bias: u64,
    pub began: Moment,
    /// Known only under ptrace.
    pub returns_to: Option<u64>,
    pub caller: CallerState,
    /// `None` for those that are read at the return.
    pub values: Vec<Option<Value>>,
    /// Whether the return that ends it may be another call's.
    pub is_in_doubt: bool,
}

#[derive(Clone, Default)]
struct Occupants {
    /// Several, where there were tail calls or several sites.
    current: Vec<Call>,
    /// Abandoned, or suspended with their stack copied away. The latest is last.
    displaced: Vec<Call>,
}

#[derive(Default)]
pub struct Calls {
    by_process: FxHashMap<Tracee, FxHashMap<Frame, Occupants>>,
    /// Whether a call has returned after another took its frame.
    stacks_are_shared: bool,
}

impl Calls {
    /// A child goes on with the calls that its parent was in.
    pub fn forked(&mut self, parent: Tracee, child: Tracee) {
        let is_parents = |it: &Occupants| it.current.iter().any(|call| call.began.tid == parent);
        let frames = self.by_process.values().flatten().filter(|(_, it)| is_parents(it));
        let mut copies: FxHashMap<_, _> = frames.map(|(frame, it)| (*frame, it.clone())).collect();
        copies.values_mut().flat_map(|it| &mut it.current).for_each(|call| call.began.tid = child);
        self.by_process.insert(child, copies);
    }

    pub fn forget(&mut self, tid: Tracee) {
        self.by_process.remove(&tid);
        for frames in self.by_process.values_mut() {
            frames.retain(|_, it| !it.current.iter().any(|call| call.began.tid == tid));
        }
    }

    pub fn is_awaited(&self, pid: Tracee, frame: Frame, site: usize) -> bool {
        let occupants = self.by_process.get(&pid).and_then(|frames| frames.get(&frame));
        occupants.is_some_and(|it| it.current.iter().any(|call| call.site == site))
    }

    pub fn begin(&mut self, frame: Frame, call: Call) {
        let Occupants { current, displaced } =
            self.by_process.entry(call.began.pid).or_default().entry(frame).or_default();
        let is_displaced = |it: &mut Call| {
            it.site == call.site
                || it.returns_to.zip(call.returns_to).is_some_and(|(old, new)| old != new)
        };
        // A goroutine's stack is its own, so what was there has ended.
        let may_resume = |_: &Call| matches!(frame, Frame::Address(_));
        displaced.extend(current.extract_if(.., is_displaced).filter(may_resume));
        displaced.drain(..displaced.len().saturating_sub(MOST_DISPLACED));
        current.push(call);
    }

    /// Removes the calls that end as `frame` returns, innermost first. `fits` picks those that the
    /// return can belong to.
    pub fn end(
        &mut self,
        (pid, frame): (Tracee, Frame),
        fits: impl Fn(&Call) -> bool,
        caller: impl Fn() -> CallerState,
    ) -> Vec<Call> {
        let Some(Entry::Occupied(mut entry)) =
            self.by_process.get_mut(&pid).map(|it| it.entry(frame))
        else {
            return Vec::new();
        };
        let Occupants { current, displaced } = entry.get_mut();
        let mut over: Vec<_> = current.extract_if(.., |it| fits(it)).collect();
        if displaced.iter().any(&fits) {
            let now = caller();
            let likeness = |call: &Call| call.caller.likeness(&now);
            let best = displaced.iter().filter(|it| fits(it)).map(likeness).max();
            let is_best = |call: &Call| fits(call) && Some(likeness(call)) == best;
            let latest = over.last().map(|call| (likeness(call), call.began));
            // With no rival, only a perfect likeness shows that a call was not abandoned.
            if best > Some(latest.map_or(Likeness::Registers, |it| it.0)) {
                let resumed = take_one_of_each_site(displaced, is_best);
                displaced.extend(std::mem::replace(&mut over, resumed));
                match latest {
                    // The latest call may itself have made its caller's stack look like another's.
                    Some((Likeness::Registers, began)) if !self.stacks_are_shared => {
                        over.iter_mut().for_each(|it| (it.is_in_doubt, it.began) = (true, began))
                    }
                    _ => self.stacks_are_shared = true,
                }
            }
            for call in &mut over {
                let (site, caller) = (call.site, call.caller);
                let twins =
                    displaced.iter_mut().filter(|it| it.site == site && it.caller == caller);
                for twin in twins.filter(|it| it.values != call.values) {
                    twin.is_in_doubt = true;
                    call.is_in_doubt |= self.stacks_are_shared;
                }
            }
        }
        if current.is_empty() && displaced.is_empty() {
            entry.remove();
        }
        over.reverse();
        over
    }
}

fn take_one_of_each_site(calls: &mut Vec<Call>, is_wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
    let mut sites = FxHashSet::default();
    calls.extract_if(.., |call| is_wanted(call) && sites.insert(call.site)).collect()
}
