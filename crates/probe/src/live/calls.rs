//! The calls whose returns are awaited, and which of them a return ends.
//!
//! They are kept by frame, so that what `longjmp` or an exception abandons is not matched, and for
//! the whole process, since a coroutine may go on in another thread.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use arcprof_linux::Task;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::hit::{CallerId, Frame, Stay};
use super::sites::LiveSite;
use crate::arch::Arch;
use crate::live::options::Backend;
use crate::value::Value;
use crate::value::expr::{Expr, Machine};

const CALLER_WORDS: usize = 10;
/// Of the calls whose frame a later call took, this many are remembered.
const MOST_DISPLACED: usize = 256;

#[derive(Clone, Copy)]
pub struct Moment {
    pub task: Task,
    /// On the monotonic clock.
    pub time_ns: u64,
    /// How long the thread had waited for us by then, and what its hits had cost it besides.
    pub stalled_ns: u64,
    pub cost_ns: u64,
}

/// Coroutines that take turns on one stack have frames at the same address. What their callers
/// hold tells them apart, of which these are digests.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CallerState {
    /// Not known once a prologue has run.
    registers: Option<u64>,
    words: u64,
}

/// The registers that a function must give back as it got them.
fn preserved() -> impl Iterator<Item = u16> {
    (0..32).filter(|&number| Arch::NATIVE.is_kept_across_calls(number))
}

impl CallerState {
    pub fn read(frame: u64, machine: &dyn Machine) -> Self {
        let registers = Vec::from_iter(preserved().map(|number| machine.register(number).ok()));
        let word = |index: usize| machine.load(frame.wrapping_add(index as u64 * 8), 8).ok();
        let words: [_; CALLER_WORDS] = std::array::from_fn(word);
        Self::of_digests(FxBuildHasher.hash_one(registers), FxBuildHasher.hash_one(words))
    }

    pub fn of_digests(registers: u64, words: u64) -> Self {
        Self { registers: Some(registers), words }
    }

    /// For a call whose prologue has run.
    pub fn without_registers(self) -> Self {
        Self { registers: None, ..self }
    }

    /// What a uprobe must fetch for `read`.
    pub fn sources(frame: &Expr) -> impl Iterator<Item = Expr> {
        let words = (0..CALLER_WORDS as u64).map(|index| frame.clone().plus(index * 8).load(8));
        preserved().map(Expr::Register).chain(words)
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
    pub site: Arc<LiveSite>,
    pub backend: Backend,
    pub bias: u64,
    pub frame: Frame,
    pub began: Moment,
    pub return_address: u64,
    pub caller: Option<CallerId>,
    pub state: CallerState,
    /// `None` for those that are read at the return.
    pub values: Vec<Option<Value>>,
    /// When another call took its frame.
    pub displaced_ns: Option<u64>,
    /// Whether the return that ends it may be another call's.
    pub is_in_doubt: bool,
    /// A forked child has it from its parent.
    pub is_copy: bool,
}

impl Call {
    pub fn stay(&self) -> Stay {
        Stay {
            frame: self.frame,
            return_address: self.return_address,
            began_ns: self.began.time_ns,
        }
    }
}

#[derive(Default)]
struct Occupants {
    /// Several, where there were tail calls or several sites.
    current: Vec<Call>,
    /// Abandoned, or suspended with their stack copied away. The latest is last.
    displaced: Vec<Call>,
}

impl Occupants {
    /// Gives the calls that will not return.
    fn displace(&mut self, time_ns: u64, is_displaced: impl Fn(&Call) -> bool) -> Vec<Call> {
        for call in self.current.extract_if(.., |call| is_displaced(call)) {
            self.displaced.push(Call { displaced_ns: Some(time_ns), ..call });
        }
        // A goroutine's stack is its own, so what was there has ended.
        let may_resume =
            self.displaced.first().is_some_and(|it| matches!(it.frame, Frame::Address(_)));
        let kept = if may_resume { MOST_DISPLACED } else { 0 };
        self.displaced.drain(..self.displaced.len().saturating_sub(kept)).collect()
    }

    fn is_empty(&self) -> bool {
        self.current.is_empty() && self.displaced.is_empty()
    }
}

#[derive(Default)]
pub struct Calls {
    /// By process.
    frames: FxHashMap<(u32, Frame), Occupants>,
    /// Whether a call has returned after another took its frame.
    stacks_are_shared: bool,
    /// For each thread, at least as many as it has begun of these. It spares most threads a search
    /// when they end.
    begun: FxHashMap<u32, usize>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn may_have_begun_in(&self, tid: u32) -> bool {
        self.begun.get(&tid).is_some_and(|&count| count > 0)
    }

    pub fn has(&self, pid: u32, frame: Frame) -> bool {
        self.frames.contains_key(&(pid, frame))
    }

    pub fn all(&self) -> impl Iterator<Item = &Call> {
        self.frames.values().flat_map(|it| it.displaced.iter().chain(&it.current))
    }

    pub fn take_all(&mut self) -> Vec<Call> {
        self.frames.drain().flat_map(|(_, it)| it.displaced.into_iter().chain(it.current)).collect()
    }

    /// A child goes on with the calls that its parent was in.
    pub fn forked(&mut self, parent: u32, child: u32) {
        let current = self.frames.values().flat_map(|it| &it.current);
        for mut call in Vec::from_iter(current.filter(|it| it.began.task.tid == parent).cloned()) {
            (call.began.task, call.is_copy) = (Task { pid: child, tid: child }, true);
            *self.begun.entry(child).or_default() += 1;
            self.frames.entry((child, call.frame)).or_default().current.push(call);
        }
    }

    /// Gives the calls that began in the thread.
    pub fn forget(&mut self, tid: u32) -> Vec<Call> {
        match self.begun.remove(&tid) {
            Some(1..) => self.take(None, |call| call.began.task.tid == tid),
            _ => Vec::new(),
        }
    }

    /// Removes those that are wanted, among all or among those of one frame.
    pub fn take(
        &mut self,
        key: Option<(u32, Frame)>,
        mut is_wanted: impl FnMut(&Call) -> bool,
    ) -> Vec<Call> {
        let mut calls = Vec::new();
        let mut keeps_some = |occupants: &mut Occupants| {
            for list in [&mut occupants.displaced, &mut occupants.current] {
                calls.extend(list.extract_if(.., |call| is_wanted(call)));
            }
            !occupants.is_empty()
        };
        match key {
            None => self.frames.retain(|_, occupants| keeps_some(occupants)),
            Some(key) if self.frames.get_mut(&key).is_none_or(&mut keeps_some) => {}
            Some(key) => _ = self.frames.remove(&key),
        }
        calls
    }

    pub fn latest(&self, pid: u32, frame: Frame) -> Option<&Call> {
        self.frames.get(&(pid, frame))?.current.last()
    }

    pub fn is_awaited(&self, pid: u32, frame: Frame, site: usize) -> bool {
        let occupants = self.frames.get(&(pid, frame));
        occupants.is_some_and(|it| it.current.iter().any(|call| call.site.index == site))
    }

    /// Gives the calls that are now known not to return, as does the next.
    pub fn begin(&mut self, call: Call) -> Vec<Call> {
        *self.begun.entry(call.began.task.tid).or_default() += 1;
        let occupants = self.frames.entry((call.began.task.pid, call.frame)).or_default();
        let is_displaced = |it: &Call| {
            it.site.index == call.site.index || it.return_address != call.return_address
        };
        let over = occupants.displace(call.began.time_ns, is_displaced);
        occupants.current.push(call);
        over
    }

    pub fn vacate(&mut self, pid: u32, frame: Frame, time_ns: u64) -> Vec<Call> {
        self.frames
            .get_mut(&(pid, frame))
            .map(|it| it.displace(time_ns, |_| true))
            .unwrap_or_default()
    }

    /// Removes the calls that end as `frame` returns, innermost first. `fits` picks those that the
    /// return can belong to.
    pub fn end(
        &mut self,
        key: (u32, Frame),
        fits: impl Fn(&Call) -> bool,
        caller: impl Fn() -> CallerState,
    ) -> Vec<Call> {
        let Entry::Occupied(mut entry) = self.frames.entry(key) else { return Vec::new() };
        let Occupants { current, displaced } = entry.get_mut();
        let mut over: Vec<_> = current.extract_if(.., |it| fits(it)).collect();
        if displaced.iter().any(&fits) {
            let now = caller();
            let likeness = |call: &Call| call.state.likeness(&now);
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
                let (site, state) = (call.site.index, call.state);
                let twins =
                    displaced.iter_mut().filter(|it| it.site.index == site && it.state == state);
                for twin in twins.filter(|it| it.values != call.values) {
                    twin.is_in_doubt = true;
                    call.is_in_doubt |= self.stacks_are_shared;
                }
            }
        }
        if entry.get().is_empty() {
            entry.remove();
        }
        // One in doubt may have been given another call's beginning.
        for call in over.iter().filter(|call| !call.is_in_doubt) {
            self.begun
                .entry(call.began.task.tid)
                .and_modify(|count| *count = count.saturating_sub(1));
        }
        over.reverse();
        over
    }
}

fn take_one_of_each_site(calls: &mut Vec<Call>, is_wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
    let mut sites = FxHashSet::default();
    calls.extract_if(.., |call| is_wanted(call) && sites.insert(call.site.index)).collect()
}
