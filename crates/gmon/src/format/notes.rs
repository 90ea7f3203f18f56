//! What arcprof adds to a GNU file, in places that gprof ignores.

use rustc_hash::FxHashMap;

use super::records::RawArc;

/// Leads the header's spare bytes; the build hash follows.
pub(super) const STAMP: &[u8] = b"arcp";
/// A note is an arc with no calls, whose caller is this plus a key and whose callee is the value.
const NOTE_BASE: u64 = 0xffff_ffff_ffff_ff00;

/// Figures for the whole process, which each of its modules' files repeats. 0 means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Notes {
    pub process_token: u64,
    pub cpu_ns: u64,
    /// In any module or in none.
    pub samples: u64,
    pub lost_calls: u64,
    pub runtime_samples: u64,
}

impl Notes {
    /// In the order of their keys, from 1.
    fn values(&mut self) -> [&mut u64; 5] {
        let Self { process_token, cpu_ns, samples, lost_calls, runtime_samples } = self;
        [process_token, cpu_ns, samples, lost_calls, runtime_samples]
    }

    /// Whether `arc` was a note. Those with unknown keys are dropped.
    #[inline]
    pub(super) fn take(&mut self, arc: RawArc) -> bool {
        let is_note = arc.caller >= NOTE_BASE && arc.count == 0;
        if is_note {
            let key = (arc.caller - NOTE_BASE) as usize;
            if let Some(value) = self.values().into_iter().nth(key.wrapping_sub(1)) {
                *value = arc.callee;
            }
        }
        is_note
    }

    pub(super) fn as_arcs(mut self) -> Vec<RawArc> {
        let known = (1..).zip(self.values()).filter(|(_, value)| **value != 0);
        known
            .map(|(key, value)| RawArc { caller: NOTE_BASE + key, callee: *value, count: 0 })
            .collect()
    }

    fn combine(&mut self, mut other: Self, combine: fn(u64, u64) -> u64) {
        for (ours, theirs) in self.values().into_iter().zip(other.values()).skip(1) {
            *ours = combine(*ours, *theirs);
        }
    }
}

/// Adds notes up so that each process counts once, however many of its files there are.
#[derive(Default)]
pub(crate) struct Processes {
    by_token: FxHashMap<u64, Notes>,
    lacks_cpu_time: bool,
}

impl Processes {
    pub fn add(&mut self, notes: Notes) {
        self.lacks_cpu_time |= notes.cpu_ns == 0;
        let combine = if notes.process_token == 0 { u64::saturating_add } else { u64::max };
        let first = Notes { process_token: notes.process_token, ..Notes::default() };
        self.by_token.entry(notes.process_token).or_insert(first).combine(notes, combine);
    }

    pub fn join(&mut self, other: Self) {
        other.by_token.into_values().for_each(|notes| self.add(notes));
        self.lacks_cpu_time |= other.lacks_cpu_time;
    }

    /// The CPU time is unknown unless every file states it. The token stands for the whole set.
    pub fn total(&self) -> Notes {
        let mut total = Notes::default();
        for notes in self.by_token.values() {
            total.combine(*notes, u64::saturating_add);
            total.process_token = total.process_token.wrapping_add(notes.process_token);
        }
        Notes { cpu_ns: if self.lacks_cpu_time { 0 } else { total.cpu_ns }, ..total }
    }
}

/// The 64-bit FNV-1a hash of a build id, or 0 for none.
pub fn build_hash(build_id: &[u8]) -> u64 {
    if build_id.is_empty() { 0 } else { arcprof_abi::text::hash(build_id) }
}
