//! Gives the thread's stack a slot that the recorder knows.

use super::rules::Rules;
use super::sampling::{charge, random};
use super::thread::Thread;
use super::walk::{Frame, walk};
use crate::cpu::{Registers, STACK_POINTER};
use crate::memory::{STACK_SLOTS, TRACES, Trace};
use crate::record::kind;

const MIXER: u64 = 0xbf58_476d_1ce4_e5b9;
/// What else takes as long as a sample: walking so many frames. A question takes that of many.
const FRAMES_PER_SAMPLE: usize = 64;
const SAMPLES_PER_QUESTION: u64 = 64;

#[inline]
fn slot_of(digest: u64) -> usize {
    (digest.wrapping_mul(MIXER) >> 40) as usize % STACK_SLOTS
}

/// `None` if the recorder could not be told.
///
/// # Safety
/// `first` must be one of the thread's frames, and the registers as that has left them.
#[inline]
pub unsafe fn slot_of_stack(thread: Thread, first: Frame, registers: &Registers) -> Option<u16> {
    // The room may have been another process's, with other code at these addresses.
    let salt = thread.process.epoch.get() << 32 | thread.fast.task.get() & 0xffff_ffff;
    // Samples are too far apart for their traces to stay in the cache.
    let trace = thread
        .is_exact()
        .then(|| &thread.room.traces[slot_of(first.return_address ^ first.sp << 20) % TRACES]);
    // SAFETY: the caller vouches for the frame.
    unsafe {
        match trace.and_then(|trace| trace.recall(first, salt)) {
            Some(digest) if thread.room.stacks[slot_of(digest)].get() == digest => {
                Some(slot_of(digest) as u16)
            }
            _ => slot_by_walking(thread, first, salt, trace)
                .unwrap_or_else(|| ask(thread, first, registers)),
        }
    }
}

/// The outer `None` says that a rule is missing.
#[inline(never)]
unsafe fn slot_by_walking(
    thread: Thread,
    first: Frame,
    salt: u64,
    trace: Option<&Trace>,
) -> Option<Option<u16>> {
    let (rules, mut digest) = (Rules::of(thread.process), salt);
    let mix = |address| digest = digest.wrapping_mul(MIXER).rotate_left(29) ^ address;
    let note = |address, word| trace.iter().for_each(|trace| trace.note(address, word));
    trace.inspect(|trace| trace.begin());
    // SAFETY: the caller vouches for the frame.
    let (depth, is_cut) = unsafe { walk(rules, first, mix, note) }?;
    trace.inspect(|trace| trace.end(first, salt, digest));
    if depth >= FRAMES_PER_SAMPLE {
        charge(thread, (depth / FRAMES_PER_SAMPLE) as u64);
    }
    let slot = slot_of(digest);
    if thread.room.stacks[slot].get() != digest {
        let Some(mut draft) = thread.draft(kind::STACK, is_cut.into(), slot as u16, depth + 1)
        else {
            return Some(None);
        };
        draft.push(thread.layout());
        // SAFETY: likewise. It fails only if another thread has just displaced a rule.
        unsafe { walk(rules, first, |address| draft.push(address), |_, _| {}) }?;
        draft.publish();
        thread.room.stacks[slot].set(digest);
    }
    Some(Some(slot as u16))
}

/// The thread stands still while the recorder unwinds it.
#[cold]
unsafe fn ask(thread: Thread, first: Frame, registers: &Registers) -> Option<u16> {
    let slot = STACK_SLOTS as u16;
    let mut draft = thread.draft(kind::QUESTION, 0, slot, 2 + registers.len())?;
    draft.push(thread.layout());
    draft.push(first.return_address);
    for (number, &value) in registers.iter().enumerate() {
        draft.push(if number == STACK_POINTER { first.sp } else { value });
    }
    thread.await_tail(draft.publish()).then_some(())?;
    let rules = Rules::of(thread.process);
    for [address, rule] in thread.room.answer.iter().take_while(|it| it[0].get() != 0) {
        rules.add(address.get(), rule.get(), random(thread));
    }
    // A stack that no rules lead through, as in generated code, will cost as much each time.
    // SAFETY: the caller vouches for the frame.
    if unsafe { walk(rules, first, |_| {}, |_, _| {}) }.is_none() {
        charge(thread, SAMPLES_PER_QUESTION);
    }
    Some(slot)
}
