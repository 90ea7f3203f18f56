//! What a hit means, whichever back end saw it.

use arcprof_linux::ptrace::Tracee;
use rustc_hash::FxHashMap;

use super::calls::{Call, CallerState, Calls, Frame};
use super::catalog::{Catalog, LiveSite};
use super::output::Printer;
use crate::arch::x86;
use crate::code;
use crate::resolve::Capture;
use crate::value::Value;
use crate::value::expr::{Context, Expr, Machine, Reason};

pub use super::calls::Moment;

/// What was noted at a function's entry, by image, function and frame address.
type Notes = FxHashMap<(usize, u64, u64), Vec<Result<u64, Reason>>>;

#[derive(Default)]
pub struct SiteCounts {
    pub hits: u64,
    /// For `%return`: the calls that were seen to begin.
    pub calls: u64,
    pub durations: Durations,
}

#[derive(Default)]
pub struct Durations {
    pub total: u64,
    /// The shortest and the longest.
    pub extremes: Option<(u64, u64)>,
}

impl Durations {
    pub fn add(&mut self, nanoseconds: u64) {
        let (least, most) = self.extremes.unwrap_or((nanoseconds, nanoseconds));
        self.total = self.total.saturating_add(nanoseconds);
        self.extremes = Some((least.min(nanoseconds), most.max(nanoseconds)));
    }
}

pub struct Hits<'a> {
    pub printer: Printer<'a>,
    /// By site.
    pub counts: Vec<SiteCounts>,
    pub lost: u64,
    notes: FxHashMap<Tracee, Notes>,
    calls: Calls,
    has_goroutines: bool,
    values: Vec<Value>,
}

impl<'a> Hits<'a> {
    pub fn new(printer: Printer<'a>) -> Self {
        Self {
            printer,
            counts: Vec::new(),
            lost: 0,
            notes: FxHashMap::default(),
            calls: Calls::default(),
            has_goroutines: false,
            values: Vec::new(),
        }
    }

    /// A child goes on with the calls that its parent was in.
    pub fn forked(&mut self, parent: Tracee, child: Tracee) {
        let copy = self.notes.get(&parent).cloned();
        self.notes.extend(copy.map(|copy| (child, copy)));
        self.calls.forked(parent, child);
    }

    /// For a thread that has ended, or some of whose hits were lost.
    pub fn forget(&mut self, tid: Tracee) {
        self.notes.remove(&tid);
        self.calls.forget(tid);
    }

    /// A thread is at a trap. `watch` is given the frame of each call whose return is wanted, and
    /// answers with the address at which that will be seen.
    pub fn trapped(
        &mut self,
        catalog: &Catalog,
        (trap, bias): (usize, u64),
        moment: Moment,
        machine: &dyn Machine,
        watch: &mut dyn FnMut(u64) -> Option<u64>,
    ) {
        self.counts.resize_with(catalog.sites.len(), SiteCounts::default);
        let (trap, notes) = (&catalog.traps[trap], self.notes.entry(moment.tid).or_default());
        let plain = Context { machine, bias, entries: &|_, _, _| Err(NOT_SEEN.into()) };
        if let Some(Ok(stack)) = (!trap.notes.is_empty()).then(|| machine.register(x86::SP)) {
            let values = trap.notes.iter().map(|note| note.evaluate(&plain)).collect();
            notes.insert((trap.image, trap.address, (stack as u64).wrapping_add(8)), values);
        }
        let entries = |function, frame, wanted: &Expr| {
            let index = catalog.notes(trap.image, function).iter().position(|note| note == wanted);
            let noted = notes.get(&(trap.image, function, frame)).zip(index);
            noted.map_or(Err(NOT_SEEN.into()), |(values, index)| values[index].clone())
        };
        let context = Context { entries: &entries, ..plain };
        for &index in &trap.sites {
            let LiveSite { site, image } = &catalog.sites[index];
            let Some(returning) = &site.returning else {
                self.values.clear();
                self.values.extend(site.arguments.iter().map(|argument| read(argument, &context)));
                self.counts[index].hits += 1;
                self.printer.hit(catalog, index, moment, &self.values, None);
                continue;
            };
            let Ok(frame) = returning.frame.evaluate(&context) else {
                self.lost += 1;
                continue;
            };
            let module = &catalog.images[*image].module;
            let moving = module.is_go.then(|| Frame::of_goroutine(frame, machine)).flatten();
            self.has_goroutines |= moving.is_some();
            let key = moving.unwrap_or(Frame::Address(frame));
            let is_repeat =
                self.calls.is_awaited(moment.pid, key, index) && module.is_jumped_to(site.address);
            // A loop has changed the arguments; a goroutine that starts again has not.
            if is_repeat && !code::tests_stack_first(module, returning.entry) {
                continue;
            }
            let values = site
                .arguments
                .iter()
                .map(|it| (!it.at_return).then(|| read(it, &context)))
                .collect();
            let caller = CallerState::read(frame, site.address == returning.entry, machine);
            let call = Call {
                site: index,
                bias,
                began: moment,
                returns_to: watch(frame),
                caller,
                values,
                is_in_doubt: false,
            };
            self.calls.begin(key, call);
            self.counts[index].calls += u64::from(!is_repeat);
        }
    }

    /// A thread is at a `ret` of the function of `site`, or else has just returned. Tail calls let
    /// several functions return at once. Tells whether any call was awaited.
    pub fn returned(
        &mut self,
        catalog: &Catalog,
        site: Option<usize>,
        moment: Moment,
        machine: &dyn Machine,
    ) -> bool {
        let register = |number| machine.register(number).ok().map(|value| value as u64);
        let Some(stack) = register(x86::SP) else { return false };
        let frame = stack.wrapping_add(if site.is_some() { 8 } else { 0 });
        let fits = |call: &Call| {
            site.map_or_else(|| call.returns_to == register(x86::IP), |site| call.site == site)
        };
        let moving = self.has_goroutines.then(|| Frame::of_goroutine(frame, machine)).flatten();
        let caller = || CallerState::read(frame, true, machine);
        let keys = moving.into_iter().chain([Frame::Address(frame)]);
        let over: Vec<_> =
            keys.flat_map(|key| self.calls.end((moment.pid, key), fits, caller)).collect();
        let was_awaited = !over.is_empty();
        for mut call in over {
            if call.is_in_doubt {
                call.values
                    .iter_mut()
                    .flatten()
                    .for_each(|it| *it = Value::Unavailable(SHARED_FRAME.into()));
            }
            let context =
                Context { machine, bias: call.bias, entries: &|_, _, _| Err(NOT_SEEN.into()) };
            let arguments = catalog.sites[call.site].site.arguments.iter().zip(call.values);
            self.values.clear();
            self.values.extend(
                arguments
                    .map(|(argument, early)| early.unwrap_or_else(|| read(argument, &context))),
            );
            let (duration, counts) =
                (moment.time_ns.saturating_sub(call.began.time_ns), &mut self.counts[call.site]);
            counts.hits += 1;
            counts.durations.add(duration);
            self.printer.hit(catalog, call.site, moment, &self.values, Some(duration));
        }
        was_awaited
    }
}

const SHARED_FRAME: &str = "several calls had this frame, and it is not known which one returned";
const NOT_SEEN: &str = "it is known only from the function's entry, which was not seen";

fn read(argument: &Capture, context: &Context) -> Value {
    if argument.is_unset {
        Value::Unavailable("not yet initialised".into())
    } else {
        argument.shape.read(context)
    }
}
