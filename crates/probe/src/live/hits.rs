//! What a hit means, whichever back end saw it.

use std::sync::Arc;

use arcprof_isa::native::LAYOUT;
use arcprof_linux::{Task, now_ns};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::{Register, Registers};
use rustc_hash::FxHashMap;

use super::calls::{Call, CallerState, Calls, Moment};
use super::hit::{CallerId, Callers, Frame, Hit, Outcome, Sink, Stay};
use super::sites::{Action, LiveSite, Notes};
use crate::arch::Arch;
use crate::live::options::{Backend, Choice};
use crate::resolve::Capture;
use crate::value::Value;
use crate::value::expr::{Context, Expr, Machine, Reason};

const SHARED_FRAME: &str = "several calls had this frame, and it is not known which one returned";
const NOT_SEEN: &str = "it is known only from the function's entry, which was not seen";
const NOT_RETURNED: &str = "the call did not return";

/// What was noted at a function's entry, by image, function and frame address.
type Noted = FxHashMap<(usize, u64, u64), (Arc<Notes>, Vec<Result<u64, Reason>>)>;

#[derive(Clone, Copy, Default)]
pub struct SiteCounts {
    pub hits: u64,
    pub unfinished: u64,
    pub total_ns: u64,
    pub overhead_ns: u64,
    /// The shortest and the longest.
    pub extremes: Option<(u64, u64)>,
}

/// A thread at a probe.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub backend: Backend,
    pub task: Task,
    /// On the monotonic clock.
    pub time_ns: u64,
    /// How long it has waited for us so far.
    pub stalled_ns: u64,
    pub bias: u64,
    pub machine: &'a dyn Machine,
}

/// The beginning of a call.
pub struct Entry {
    pub frame: u64,
    pub return_address: u64,
    pub caller: Option<CallerId>,
    pub state: CallerState,
}

pub struct Hits<S> {
    pub sink: S,
    /// By site.
    pub counts: Vec<SiteCounts>,
    pub lost: u64,
    /// Those of them whose sites are not known, so that no figures count them.
    pub lost_anywhere: u64,
    pub chosen: u64,
    pub callers: Callers,
    calls: Calls,
    choice: Choice,
    noted: FxHashMap<u32, Noted>,
    /// What the hits of each thread have cost it while some call was open.
    costs_ns: FxHashMap<u32, u64>,
    has_goroutines: bool,
}

impl<S: Sink> Hits<S> {
    pub fn new(sink: S, choice: Choice) -> Self {
        let (counts, callers, calls, noted, costs_ns) = Default::default();
        Self {
            sink,
            counts,
            lost: 0,
            lost_anywhere: 0,
            chosen: 0,
            callers,
            calls,
            choice,
            noted,
            costs_ns,
            has_goroutines: false,
        }
    }

    /// A child goes on with the calls that its parent was in.
    pub fn forked(&mut self, parent: u32, child: u32) {
        let copy = self.noted.get(&parent).cloned();
        self.noted.extend(copy.map(|copy| (child, copy)));
        self.calls.forked(parent, child);
    }

    pub fn remembers(&self, tid: u32) -> bool {
        self.noted.contains_key(&tid) || self.costs_ns.contains_key(&tid)
    }

    pub fn may_have_open_calls(&self, tid: u32) -> bool {
        self.calls.may_have_begun_in(tid)
    }

    /// For a thread that has ended, or some of whose hits were lost.
    pub fn forget(&mut self, tid: u32, outcome: Outcome) {
        self.noted.remove(&tid);
        self.costs_ns.remove(&tid);
        self.calls.forget(tid).iter().for_each(|call| self.give_up(call, outcome));
    }

    /// The same for every thread.
    pub fn forget_all(&mut self, outcome: Outcome) {
        self.noted.clear();
        self.calls.take_all().iter().for_each(|call| self.give_up(call, outcome));
    }

    /// No more returns are to come.
    pub fn finish(&mut self) {
        self.forget_all(Outcome::Unfinished);
    }

    /// Gives up the calls that `has_returned` picks among all, or among those of a process's frame.
    pub fn lose_calls(&mut self, at: Option<(u32, u64)>, has_returned: impl FnMut(&Call) -> bool) {
        let over =
            self.calls.take(at.map(|(pid, frame)| (pid, Frame::Address(frame))), has_returned);
        over.iter().for_each(|call| self.give_up(call, Outcome::Lost));
    }

    /// Of a call that is open in this frame.
    pub fn return_address_at(&self, pid: u32, frame: u64) -> Option<u64> {
        self.calls.latest(pid, Frame::Address(frame)).map(|call| call.return_address)
    }

    pub fn lose(&mut self, site: &Arc<LiveSite>, hits: u64) {
        self.lost += hits;
        self.sink.lose(site, hits);
    }

    pub fn lose_anywhere(&mut self, hits: u64) {
        self.lost += hits;
        self.lost_anywhere += hits;
    }

    /// Shows each call that has not returned, and whether it still may.
    pub fn visit_open_calls(&mut self, mut visit: impl FnMut(&mut S, &Hit, bool)) {
        for call in self.calls.all() {
            with_open_call(call, Outcome::Unfinished, u64::MAX, |hit| {
                visit(&mut self.sink, hit, call.displaced_ns.is_none())
            });
        }
    }

    /// A thread is at a breakpoint or a uprobe. `enter` is given the return address of each call whose
    /// return is wanted, and answers with its caller.
    pub fn trapped(
        &mut self,
        action: &Action,
        seen: &Seen,
        enter: &mut dyn FnMut(u64, &mut Callers) -> Option<CallerId>,
    ) {
        let live = match action {
            Action::Start { .. } => return,
            Action::Note(notes) => return self.note(notes, seen),
            Action::Site(live) => live,
        };
        let Some(returning) = &live.site.returning else { return self.reach(live, seen) };
        let Ok(frame) = returning.frame.evaluate(&context(seen, &no_entries)) else {
            return self.lose(live, 1);
        };
        if live.is_loop_head
            && self.calls.is_awaited(seen.task.pid, frame_of(live, frame, seen), live.index)
        {
            return;
        }
        let return_address =
            returning.return_address.evaluate(&context(seen, &no_entries)).unwrap_or(0);
        let caller = enter(return_address, &mut self.callers);
        let state = CallerState::read(frame, seen.machine);
        self.begin(live, seen, Entry { frame, return_address, caller, state });
    }

    pub fn note(&mut self, notes: &Arc<Notes>, seen: &Seen) {
        self.charge(seen, 1);
        let Ok(stack) = seen.machine.register(Arch::NATIVE.stack_pointer()) else { return };
        let values =
            notes.values.iter().map(|note| note.evaluate(&context(seen, &no_entries))).collect();
        let frame = (stack as u64).wrapping_add(Arch::NATIVE.frame_offset_at_entry());
        let key = (notes.image, notes.function, frame);
        self.noted.entry(seen.task.tid).or_default().insert(key, (notes.clone(), values));
    }

    /// At a site that has no return.
    pub fn reach(&mut self, live: &Arc<LiveSite>, seen: &Seen) {
        self.charge(seen, 1);
        let caller = live.site.is_inlined.then(|| self.callers.id_of_site(live));
        counts_of(&mut self.counts, live).hits += 1;
        let entries = entries(&self.noted, live, seen);
        let hit = Hit {
            site: live,
            task: seen.task,
            time_ns: seen.time_ns,
            outcome: Outcome::Reached,
            stay: None,
            caller,
            value: &|index| read(&live.site.arguments[index], &context(seen, &entries)),
            registers: &|| registers_at(live.site.address.wrapping_add(seen.bias), seen),
            recorded_stack: &|| seen.machine.recorded_stack(),
        };
        self.chosen += u64::from(offer(&mut self.sink, &self.choice, &hit));
    }

    pub fn begin(&mut self, live: &Arc<LiveSite>, seen: &Seen, entry: Entry) {
        let values = {
            let entries = entries(&self.noted, live, seen);
            let early = |it: &Capture| (!it.at_return).then(|| read(it, &context(seen, &entries)));
            live.site.arguments.iter().map(early).collect()
        };
        let cost_ns = self.costs_ns.entry(seen.task.tid).or_default();
        *cost_ns += seen.backend.cost_ns();
        let is_at_entry =
            live.site.returning.as_ref().is_some_and(|it| it.entry == live.site.address);
        let call = Call {
            site: live.clone(),
            backend: seen.backend,
            bias: seen.bias,
            frame: frame_of(live, entry.frame, seen),
            began: Moment {
                task: seen.task,
                time_ns: seen.time_ns,
                stalled_ns: seen.stalled_ns,
                cost_ns: *cost_ns,
            },
            return_address: entry.return_address,
            caller: entry.caller,
            state: if is_at_entry { entry.state } else { entry.state.without_registers() },
            values,
            displaced_ns: None,
            is_in_doubt: false,
            is_copy: false,
        };
        self.has_goroutines |= live.has_moving_frame;
        self.calls.begin(call).iter().for_each(|call| self.give_up(call, Outcome::Unfinished));
    }

    /// A call is about to be made with this frame.
    pub fn vacate(&mut self, seen: &Seen, frame: u64) {
        self.charge(seen, 1);
        let over = self.calls.vacate(seen.task.pid, Frame::Address(frame), seen.time_ns);
        over.iter().for_each(|call| self.give_up(call, Outcome::Unfinished));
    }

    /// The frame returns. Tail calls let several functions return at once, and `fits` picks those
    /// that can. Tells whether any call was awaited.
    pub fn end(
        &mut self,
        seen: &Seen,
        frame: u64,
        fits: impl Fn(&Call) -> bool,
        state: impl Fn() -> CallerState,
    ) -> bool {
        let cost_ns = self.charge(seen, 1);
        let fits = |call: &Call| call.backend == seen.backend && fits(call);
        let moving =
            self.has_goroutines.then(|| Frame::of_goroutine(frame, seen.machine)).flatten();
        let keys = moving.into_iter().chain([Frame::Address(frame)]);
        let over: Vec<_> =
            keys.flat_map(|key| self.calls.end((seen.task.pid, key), fits, &state)).collect();
        for call in &over {
            let (began, last) = (call.began, &Seen { bias: call.bias, ..*seen });
            let (stalled_ns, overhead_ns) = match began.task == seen.task {
                true => (
                    seen.stalled_ns.wrapping_sub(began.stalled_ns),
                    cost_ns.saturating_sub(began.cost_ns),
                ),
                false => (0, seen.backend.cost_ns()),
            };
            let duration_ns = seen.time_ns.saturating_sub(began.time_ns).saturating_sub(stalled_ns);
            let early = |index: usize| match &call.values[index] {
                Some(_) if call.is_in_doubt => Value::Unavailable(SHARED_FRAME.into()),
                value => value.clone().unwrap_or(Value::Unavailable(NOT_SEEN.into())),
            };
            self.returned(
                &call.site,
                (last, frame),
                (call.stay(), call.caller),
                (duration_ns, overhead_ns),
                &early,
            );
        }
        !over.is_empty()
    }

    /// The same as `begin` and `end` for a call with no hit in it, but quicker. `state` is the last's.
    #[inline]
    pub fn whole_call(
        &mut self,
        live: &Arc<LiveSite>,
        [first, last]: [&Seen; 2],
        entry: Entry,
        state: CallerState,
    ) {
        let (frame, address) = (frame_of(live, entry.frame, first), entry.frame);
        if !self.calls.is_empty() {
            if self.calls.has(first.task.pid, frame) {
                self.begin(live, first, entry);
                self.end(last, address, |call| call.site.index == live.index, || state);
                return;
            }
            self.charge(first, 2);
        }
        let elapsed_ns = last.time_ns.saturating_sub(first.time_ns);
        let duration_ns = elapsed_ns.saturating_sub(last.stalled_ns.wrapping_sub(first.stalled_ns));
        let stay = Stay { frame, return_address: entry.return_address, began_ns: first.time_ns };
        let noted = std::mem::take(&mut self.noted);
        let early = |index: usize| {
            read(&live.site.arguments[index], &context(first, &entries(&noted, live, first)))
        };
        self.returned(
            live,
            (last, address),
            (stay, entry.caller),
            (duration_ns, first.backend.cost_ns()),
            &early,
        );
        self.noted = noted;
    }

    #[inline]
    fn returned(
        &mut self,
        live: &Arc<LiveSite>,
        (seen, frame): (&Seen, u64),
        (stay, caller): (Stay, Option<CallerId>),
        (duration_ns, overhead_ns): (u64, u64),
        early: &dyn Fn(usize) -> Value,
    ) {
        let overhead_ns = overhead_ns.min(duration_ns);
        let counts = counts_of(&mut self.counts, live);
        let (least, most) = counts.extremes.unwrap_or((duration_ns, duration_ns));
        counts.hits += 1;
        counts.total_ns = counts.total_ns.saturating_add(duration_ns);
        counts.overhead_ns = counts.overhead_ns.saturating_add(overhead_ns);
        counts.extremes = Some((least.min(duration_ns), most.max(duration_ns)));
        // The stack is again as it was at the function's entry.
        let entry = live.site.returning.as_ref().map_or(0, |it| it.entry.wrapping_add(seen.bias));
        let hit = Hit {
            site: live,
            task: seen.task,
            time_ns: seen.time_ns,
            outcome: Outcome::Returned { duration_ns, overhead_ns },
            stay: Some(stay),
            caller,
            value: &|index| match &live.site.arguments[index] {
                late if late.at_return => read(late, &context(seen, &no_entries)),
                _ => early(index),
            },
            registers: &|| registers_at_entry(entry, (frame, stay.return_address), seen),
            recorded_stack: &|| seen.machine.recorded_stack(),
        };
        self.chosen += u64::from(offer(&mut self.sink, &self.choice, &hit));
    }

    fn give_up(&mut self, call: &Call, outcome: Outcome) {
        match outcome {
            _ if call.is_copy => return,
            Outcome::Lost => self.lost += 1,
            _ => counts_of(&mut self.counts, &call.site).unfinished += 1,
        }
        with_open_call(call, outcome, now_ns(), |hit| _ = offer(&mut self.sink, &self.choice, hit));
    }

    /// Gives what the thread's hits have cost it so far. Only differences have a meaning.
    fn charge(&mut self, seen: &Seen, hits: u64) -> u64 {
        let sum = self.costs_ns.get_mut(&seen.task.tid).filter(|_| !self.calls.is_empty());
        sum.map_or(0, |sum| {
            *sum += hits * seen.backend.cost_ns();
            *sum
        })
    }
}

fn counts_of<'a>(counts: &'a mut Vec<SiteCounts>, live: &LiveSite) -> &'a mut SiteCounts {
    if live.index >= counts.len() {
        counts.resize(live.index + 1, SiteCounts::default());
    }
    &mut counts[live.index]
}

/// Tells whether the hit was among those that the user has chosen.
#[inline]
fn offer(sink: &mut impl Sink, Choice { tests, slower_than_ns }: &Choice, hit: &Hit) -> bool {
    let is_slow =
        |least| matches!(hit.outcome, Outcome::Returned { duration_ns, .. } if duration_ns > least);
    let is_chosen = slower_than_ns.is_none_or(is_slow)
        && tests.iter().all(|test| {
            let index =
                hit.site.site.arguments.iter().position(|argument| argument.name == test.key);
            index.is_some_and(|index| test.passes(&(hit.value)(index).into_label()))
        });
    if is_chosen {
        sink.take(hit);
    }
    is_chosen
}

/// It has lasted `until_ns` at most.
fn with_open_call(call: &Call, outcome: Outcome, until_ns: u64, work: impl FnOnce(&Hit)) {
    work(&Hit {
        site: &call.site,
        task: call.began.task,
        time_ns: call.displaced_ns.unwrap_or(until_ns),
        outcome,
        stay: Some(call.stay()),
        caller: call.caller,
        value: &|index| {
            call.values[index].clone().unwrap_or(Value::Unavailable(NOT_RETURNED.into()))
        },
        registers: &|| None,
        recorded_stack: &|| None,
    })
}

fn frame_of(live: &LiveSite, address: u64, seen: &Seen) -> Frame {
    let moving =
        live.has_moving_frame.then(|| Frame::of_goroutine(address, seen.machine)).flatten();
    moving.unwrap_or(Frame::Address(address))
}

fn context<'a>(
    seen: &Seen<'a>,
    entries: &'a dyn Fn(u64, u64, &Expr) -> Result<u64, Reason>,
) -> Context<'a> {
    Context { machine: seen.machine, bias: seen.bias, entries }
}

fn no_entries(_: u64, _: u64, _: &Expr) -> Result<u64, Reason> {
    Err(NOT_SEEN.into())
}

fn entries<'a>(
    noted: &'a FxHashMap<u32, Noted>,
    live: &LiveSite,
    seen: &Seen,
) -> impl Fn(u64, u64, &Expr) -> Result<u64, Reason> + use<'a> {
    let (image, tid) = (live.image, seen.task.tid);
    move |function, frame, wanted| {
        let noted = noted.get(&tid).and_then(|noted| noted.get(&(image, function, frame)));
        let found = noted.and_then(|(notes, values)| {
            values.get(notes.values.iter().position(|it| it == wanted)?)
        });
        found.cloned().unwrap_or(Err(NOT_SEEN.into()))
    }
}

fn read(argument: &Capture, context: &Context) -> Value {
    if argument.is_unset {
        Value::Unavailable("not yet initialised".into())
    } else {
        argument.shape.read(context)
    }
}

fn registers_at(pc: u64, seen: &Seen) -> Option<Registers> {
    seen.machine.stands_still().then_some(())?;
    let mut registers = Registers::new(LAYOUT.abi, RuntimeAddress(pc));
    for number in 0..Arch::NATIVE.program_counter()? {
        let value = seen.machine.register(number).ok().map(|value| value as u64);
        registers.set(Register(number), value);
    }
    Some(registers)
}

/// For a call that has just returned.
fn registers_at_entry(pc: u64, (frame, returns_to): (u64, u64), seen: &Seen) -> Option<Registers> {
    let (arch, mut registers) = (Arch::NATIVE, registers_at(pc, seen)?);
    let stack = frame.wrapping_sub(arch.frame_offset_at_entry());
    registers.set(Register(arch.stack_pointer()), Some(stack));
    if let Some(link) = arch.link_register() {
        registers.set(Register(link), Some(returns_to));
    }
    Some(registers)
}
