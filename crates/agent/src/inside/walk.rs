//! Follows the recorder's rules up the stack.

use super::rules::Rules;
use crate::memory::Trace;
use crate::record::MOST_FRAMES;
use crate::rule::kind::{CUT, FROM_FRAME_POINTER, FROM_STACK_POINTER, OUTERMOST, REALIGNED};

/// Anything further off is left to the recorder, which cannot fault.
const LARGEST_FRAME: u64 = 1 << 24;
/// In place of the address of a word that was read.
const IN_REGISTER: u64 = 0;

/// A frame that is in a call.
#[derive(Clone, Copy)]
pub struct Frame {
    pub return_address: u64,
    pub sp: u64,
    pub fp: u64,
}

#[inline]
fn read(address: u64) -> u64 {
    // SAFETY: a function's call-frame information says that the word is in its frame. The recorder
    // gives out no rule that it has not followed to a caller itself.
    unsafe { (address as *const u64).read_unaligned() }
}

/// `visit` gets each return address, and `note` each word that the way depends on, after its address.
/// Returns the number of frames and whether the stack is cut, or `None` if a rule is missing.
///
/// # Safety
/// The frame must be one of the thread's.
#[inline]
pub unsafe fn walk(
    rules: Rules,
    Frame { mut return_address, mut sp, mut fp }: Frame,
    mut visit: impl FnMut(u64),
    mut note: impl FnMut(u64, u64),
) -> Option<(usize, bool)> {
    let mut fp_from = IN_REGISTER;
    for depth in 1..MOST_FRAMES {
        visit(return_address);
        let rule = rules.find(return_address)?;
        let is_near = |address: u64| address.wrapping_sub(sp) < LARGEST_FRAME;
        let offset = i64::from(rule.offset);
        sp = if rule.kind == FROM_STACK_POINTER {
            sp.wrapping_add_signed(offset)
        } else if matches!(rule.kind, FROM_FRAME_POINTER | REALIGNED) && is_near(fp) {
            note(fp_from, fp);
            let mut frame = fp.wrapping_add_signed(offset);
            if rule.kind == REALIGNED {
                note(frame, read(frame));
                (frame, fp_from, fp) = (read(frame), fp, read(fp));
            }
            Some(frame).filter(|&frame| is_near(frame))?
        } else {
            return matches!(rule.kind, OUTERMOST | CUT).then_some((depth, rule.kind == CUT));
        };
        if rule.frame_pointer_at != 0 {
            fp_from = sp.wrapping_add_signed(rule.frame_pointer_at.into());
            fp = read(fp_from);
        }
        let from = sp.wrapping_add_signed(rule.return_address_at.into());
        return_address = read(from);
        note(from, return_address);
        if return_address == 0 {
            return Some((depth, false));
        }
    }
    Some((MOST_FRAMES - 1, true))
}

impl Trace {
    /// The digest of the stack, if it is the one that was traced.
    ///
    /// # Safety
    /// The frame must be one of the thread's. Each read is then one that a walk would make.
    #[inline]
    pub(super) unsafe fn recall(&self, first: Frame, salt: u64) -> Option<u64> {
        let is_same = self.return_address.get() == first.return_address
            && self.sp.get() == first.sp
            && self.salt.get() == salt
            && (self.fp.get() == 0 || self.fp.get() == first.fp)
            && (self.reads.get(..self.length.get() as usize)?.iter())
                .all(|[address, word]| read(address.get()) == word.get());
        is_same.then(|| self.digest.get())
    }

    pub(super) fn begin(&self) {
        [&self.return_address, &self.fp, &self.length].iter().for_each(|word| word.set(0));
    }

    #[inline]
    pub(super) fn note(&self, address: u64, word: u64) {
        if address == IN_REGISTER {
            return self.fp.set(word);
        }
        if let Some(read) = self.reads.get(self.length.get() as usize) {
            read[0].set(address);
            read[1].set(word);
        }
        self.length.set(self.length.get().wrapping_add(1));
    }

    pub(super) fn end(&self, first: Frame, salt: u64, digest: u64) {
        self.sp.set(first.sp);
        self.salt.set(salt);
        self.digest.set(digest);
        self.return_address.set(first.return_address);
    }
}
