//! Turns the records of hooks into hits.

use std::sync::Arc;

use arcprof_instrument::fetch::{Fetch, Waits, Word};
use arcprof_instrument::ring::Hook;
use arcprof_linux::procfs::{self, Memory};
use arcprof_patcher::{HitReader, RawHit, Receiver};
use rustc_hash::FxHashMap;

use super::placement::{Hooked, Placement, at_return_site};
use super::recorded::Recorded;
use super::registers::LONGEST_CALL;
use crate::live::calls::{Call, CallerState};
use crate::live::hit::{CallerId, Callers, Outcome, Sink};
use crate::live::hits::{Entry, Hits, Seen};
use crate::live::machine::LiveMemory;
use crate::live::options::Backend;
use crate::live::sites::Action;

/// Past this many, the callers of return addresses are looked up afresh.
const MOST_RETURN_ADDRESSES: usize = 1 << 16;

pub struct Decoder {
    placement: Arc<Placement>,
    hooked: Vec<Option<Arc<Hooked>>>,
    at_return_site: Fetch,
    /// By layout and return address.
    callers: FxHashMap<(u64, u64), Option<CallerId>>,
    /// Of the process that last waited, with its id and layout.
    memory: Option<((u32, u64), Memory)>,
    pub has_goroutines: bool,
}

struct Feed<'a, S> {
    decoder: &'a mut Decoder,
    hits: &'a mut Hits<S>,
}

impl Decoder {
    pub fn new(placement: Arc<Placement>) -> Self {
        let (hooked, callers, memory, has_goroutines) = Default::default();
        Self {
            placement,
            hooked,
            at_return_site: at_return_site(Waits::Never),
            callers,
            memory,
            has_goroutines,
        }
    }

    /// Returns a time before which `hits` has been given all.
    pub fn drain(&mut self, rings: &mut HitReader, hits: &mut Hits<impl Sink>) -> u64 {
        rings.drain(&mut Feed { decoder: self, hits })
    }

    /// Whether a hook of the action has recorded anything.
    pub fn has_heard_of(&self, number: usize) -> bool {
        self.hooked.get(number).is_some_and(Option::is_some)
    }

    #[inline]
    fn learn(&mut self, number: u32) {
        if self.hooked.get(number as usize).is_none_or(Option::is_none)
            && let Some(hooked) = self.placement.hooked(number)
        {
            self.has_goroutines |= hooked.action.site().is_some_and(|site| site.has_moving_frame);
            self.hooked.resize(self.hooked.len().max(number as usize + 1), None);
            self.hooked[number as usize] = Some(hooked);
        }
    }

    fn open_memory(&mut self, hit: &RawHit) {
        let key = (hit.task.pid, hit.layout);
        if self.memory.as_ref().is_none_or(|(known, _)| *known != key) {
            self.memory = Memory::for_reading(hit.task.tid).ok().map(|memory| (key, memory));
        }
    }
}

#[inline]
fn entry_of(
    hit: &RawHit,
    known: &mut FxHashMap<(u64, u64), Option<CallerId>>,
    callers: &mut Callers,
) -> Entry {
    if known.len() >= MOST_RETURN_ADDRESSES {
        known.clear();
    }
    let caller = *known.entry((hit.layout, hit.return_address)).or_insert_with(|| {
        hit.place(hit.return_address.wrapping_sub(1))
            .map(|(binary, address)| callers.id(&binary, address))
    });
    Entry { frame: hit.frame, return_address: hit.return_address, caller, state: state_of(hit) }
}

fn state_of(hit: &RawHit) -> CallerState {
    CallerState::of_digests(hit.caller_registers.into(), hit.caller_words.into())
}

#[inline]
fn seen<'a>(recorded: &'a Recorded) -> Seen<'a> {
    let &RawHit { task, time_ns, stalled_ns, .. } = recorded.hit;
    Seen {
        backend: Backend::Patch,
        task,
        time_ns,
        stalled_ns,
        bias: recorded.bias(),
        machine: recorded,
    }
}

impl<S: Sink> Receiver for Feed<'_, S> {
    fn hit(&mut self, hit: &RawHit) {
        let Self { decoder, hits } = self;
        let (number, is_waiting) = match hit.hook {
            Hook::TailCall => return,
            Hook::Reached(number) | Hook::Returning(number) => (Some(number), hit.is_waiting()),
            Hook::Calling | Hook::Returned => (None, hit.is_waiting()),
        };
        number.into_iter().for_each(|number| decoder.learn(number));
        if is_waiting {
            decoder.open_memory(hit);
        }
        let Decoder { placement, hooked, at_return_site, callers, memory, .. } = decoder;
        let hooked = number.and_then(|number| hooked.get(number as usize)?.as_deref());
        let recorded = |fetch, at_return| {
            let live =
                memory.as_ref().filter(|_| is_waiting).map(|(_, memory)| LiveMemory::new(memory));
            Recorded {
                hit,
                fetch,
                anchor: hooked.map_or(0, |it| it.action.address()),
                at_return,
                live,
            }
        };
        match (hit.hook, hooked) {
            (Hook::Calling, _) => {
                hits.vacate(&seen(&recorded(&Fetch::default(), false)), hit.frame)
            }
            (Hook::Returned, _) => {
                let recorded = recorded(at_return_site, true);
                let here = recorded.word(Word::Here).unwrap_or(0);
                // A `catch` block may jump here. Only a return leaves this as the return
                // address, or one a little further on if the patch is itself a call.
                if hit.return_address.wrapping_sub(here) <= LONGEST_CALL {
                    hits.end(
                        &seen(&recorded),
                        hit.frame,
                        |call| call.return_address == here,
                        || state_of(hit),
                    );
                }
            }
            (Hook::Returning(_), Some(Hooked { action: Action::Site(live), at_return, .. })) => {
                let fits = |call: &Call| call.site.index == live.index;
                hits.end(&seen(&recorded(at_return, true)), hit.frame, fits, || state_of(hit));
            }
            (Hook::Reached(_), Some(Hooked { action, first, .. })) => match action {
                Action::Start { .. } => placement.start(hit.task.tid),
                Action::Note(notes) => hits.note(notes, &seen(&recorded(first, false))),
                Action::Site(live) if hit.frame == 0 => {
                    hits.reach(live, &seen(&recorded(first, false)))
                }
                Action::Site(live) => {
                    let entry = entry_of(hit, callers, &mut hits.callers);
                    hits.begin(live, &seen(&recorded(first, false)), entry);
                }
            },
            _ => {}
        }
    }

    #[inline]
    fn whole_call(&mut self, number: u32, beginning: &RawHit, end: &RawHit) {
        self.decoder.learn(number);
        let Decoder { hooked, callers, .. } = self.decoder;
        let Some(Hooked { action: Action::Site(live), first, at_return }) =
            hooked.get(number as usize).and_then(Option::as_deref)
        else {
            return;
        };
        let anchor = live.site.address;
        let first = Recorded { hit: beginning, fetch: first, anchor, at_return: false, live: None };
        let last = Recorded { hit: end, fetch: at_return, anchor, at_return: true, live: None };
        let entry = entry_of(beginning, callers, &mut self.hits.callers);
        self.hits.whole_call(live, [&seen(&first), &seen(&last)], entry, state_of(end));
    }

    fn lost_track(&mut self, tid: u32) {
        self.hits.forget(tid, Outcome::Lost);
    }

    fn left(&mut self, tid: u32) {
        if self.hits.remembers(tid) && procfs::is_dead(tid) {
            self.hits.forget(tid, Outcome::Unfinished);
        }
    }

    fn dropped(&mut self, hook: Hook, hits: u64) {
        if let Hook::Reached(number) = hook
            && let Some(Hooked { action: Action::Site(live), .. }) =
                self.decoder.placement.hooked(number).as_deref()
        {
            self.hits.lose(live, hits);
        }
    }

    fn probes(&mut self) -> u32 {
        self.decoder.placement.numbers()
    }
}
