//! What a hit means, whichever back end saw it.

use arcprof_record::ptrace::Tracee;
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, LiveSite};
use super::output::{Durations, Printer};
use crate::arch::x86;
use crate::resolve::Capture;
use crate::value::Value;
use crate::value::expr::{Context, Expr, Machine, Reason};

#[derive(Clone, Copy)]
pub struct Moment {
    pub pid: Tracee,
    pub tid: Tracee,
    /// On the monotonic clock.
    pub time_ns: u64,
}

/// A call whose return is awaited.
#[derive(Clone)]
struct Call {
    site: usize,
    bias: u64,
    began_ns: u64,
    /// Known only under ptrace.
    returns_to: Option<u64>,
    /// `None` for those that are read at the return.
    values: Vec<Option<Value>>,
}

/// Both maps are by frame address, so that what `longjmp` abandons is overwritten, not matched.
#[derive(Clone, Default)]
struct Thread {
    /// By image and function too.
    notes: FxHashMap<(usize, u64, u64), Vec<Result<u64, Reason>>>,
    calls: FxHashMap<u64, Vec<Call>>,
}

#[derive(Default)]
pub struct Tally {
    pub hits: u64,
    /// For `%return`: the calls that were seen to begin.
    pub calls: u64,
    pub durations: Durations,
}

pub struct Hits<'a> {
    pub printer: Printer<'a>,
    /// By site.
    pub tallies: Vec<Tally>,
    pub lost: u64,
    threads: FxHashMap<Tracee, Thread>,
    values: Vec<Value>,
}

impl<'a> Hits<'a> {
    pub fn new(printer: Printer<'a>) -> Self {
        Self {
            printer,
            tallies: Vec::new(),
            lost: 0,
            threads: FxHashMap::default(),
            values: Vec::new(),
        }
    }

    /// A child goes on with the calls that its parent was in.
    pub fn forked(&mut self, parent: Tracee, child: Tracee) {
        let copy = self.threads.get(&parent).cloned();
        self.threads.extend(copy.map(|copy| (child, copy)));
    }

    /// For a thread that has ended, or some of whose hits were lost.
    pub fn forget(&mut self, tid: Tracee) {
        self.threads.remove(&tid);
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
        self.tallies.resize_with(catalog.sites.len(), Tally::default);
        let (trap, thread) = (&catalog.traps[trap], self.threads.entry(moment.tid).or_default());
        let plain = Context { machine, bias, entries: &|_, _, _| Err(NOT_SEEN.into()) };
        if let Some(Ok(stack)) = (!trap.notes.is_empty()).then(|| machine.register(x86::SP)) {
            let values = trap.notes.iter().map(|note| note.evaluate(&plain)).collect();
            thread.notes.insert((trap.image, trap.address, (stack as u64).wrapping_add(8)), values);
        }
        let entries = |function, frame, wanted: &Expr| {
            let index = catalog.notes(trap.image, function).iter().position(|note| note == wanted);
            let noted = thread.notes.get(&(trap.image, function, frame)).zip(index);
            noted.map_or(Err(NOT_SEEN.into()), |(values, index)| values[index].clone())
        };
        let context = Context { entries: &entries, ..plain };
        for &index in &trap.sites {
            let LiveSite { site, image } = &catalog.sites[index];
            let Some(returning) = &site.returning else {
                self.values.clear();
                self.values.extend(site.arguments.iter().map(|argument| read(argument, &context)));
                self.tallies[index].hits += 1;
                self.printer.hit(catalog, index, moment, &self.values, None);
                continue;
            };
            let Ok(frame) = returning.frame.evaluate(&context) else {
                self.lost += 1;
                continue;
            };
            let calls = thread.calls.entry(frame).or_default();
            if calls.iter().any(|call| call.site == index)
                && catalog.images[*image].module.is_jumped_to(site.address)
            {
                continue;
            }
            let returns_to = watch(frame);
            calls.retain(|call| {
                call.site != index
                    && (call.returns_to == returns_to || call.returns_to.and(returns_to).is_none())
            });
            let values = site
                .arguments
                .iter()
                .map(|it| (!it.at_return).then(|| read(it, &context)))
                .collect();
            calls.push(Call { site: index, bias, began_ns: moment.time_ns, returns_to, values });
            self.tallies[index].calls += 1;
        }
    }

    /// A thread has returned, from the function of `site` if that is known. Tail calls let several
    /// functions return at once. Tells whether any call was awaited.
    pub fn returned(
        &mut self,
        catalog: &Catalog,
        site: Option<usize>,
        moment: Moment,
        machine: &dyn Machine,
    ) -> bool {
        let register = |number| machine.register(number).ok().map(|value| value as u64);
        let (Some(thread), Some(frame)) = (self.threads.get_mut(&moment.tid), register(x86::SP))
        else {
            return false;
        };
        let Some(calls) = thread.calls.get_mut(&frame) else { return false };
        let is_over = |call: &mut Call| {
            site.map_or_else(|| call.returns_to == register(x86::IP), |site| call.site == site)
        };
        let over: Vec<_> = calls.extract_if(.., is_over).collect();
        let was_awaited = !over.is_empty();
        for call in over.into_iter().rev() {
            let context =
                Context { machine, bias: call.bias, entries: &|_, _, _| Err(NOT_SEEN.into()) };
            let arguments = catalog.sites[call.site].site.arguments.iter().zip(call.values);
            self.values.clear();
            self.values.extend(
                arguments
                    .map(|(argument, early)| early.unwrap_or_else(|| read(argument, &context))),
            );
            let (duration, tally) =
                (moment.time_ns.saturating_sub(call.began_ns), &mut self.tallies[call.site]);
            tally.hits += 1;
            tally.durations.add(duration);
            self.printer.hit(catalog, call.site, moment, &self.values, Some(duration));
        }
        was_awaited
    }
}

const NOT_SEEN: &str = "it is known only from the function's entry, which was not seen";

fn read(argument: &Capture, context: &Context) -> Value {
    if argument.is_unset {
        Value::Unavailable("not yet initialised".into())
    } else {
        argument.shape.read(context)
    }
}
