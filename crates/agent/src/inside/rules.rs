//! The rules that a process has been given. Threads read and write them with no lock.

use crate::memory::{Process, RULE_SLOTS, Word};
use crate::rule::Rule;

const PROBES: usize = 8;

/// Of a return address and the epoch. It is stored mixed with its rule, so that an entry which two
/// threads have each written half of fits no key.
#[inline]
fn check(key: u64, rule: u64) -> u64 {
    key.wrapping_add(rule.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    slots: &'a [[Word; 2]; RULE_SLOTS],
    salt: u64,
}

impl<'a> Rules<'a> {
    #[inline]
    pub fn of(process: &'a Process) -> Self {
        Self { slots: &process.rules, salt: process.epoch.get().rotate_right(16) }
    }

    #[inline]
    fn slot(self, address: u64, probe: usize) -> &'a [Word; 2] {
        &self.slots[(address as usize).wrapping_add(probe) % RULE_SLOTS]
    }

    #[inline]
    fn in_slot(self, address: u64, probe: usize) -> Option<u64> {
        let [stored, rule] = self.slot(address, probe);
        let rule = rule.get();
        (stored.get() == check(address ^ self.salt, rule)).then_some(rule)
    }

    #[inline]
    pub fn find(self, address: u64) -> Option<Rule> {
        self.in_slot(address, 0).or_else(|| self.find_further(address)).map(Rule::of_word)
    }

    #[cold]
    fn find_further(self, address: u64) -> Option<u64> {
        (1..PROBES).find_map(|probe| self.in_slot(address, probe))
    }

    /// `random` chooses the rule to forget, if one must be.
    pub fn add(self, address: u64, rule: u64, random: u64) {
        if self.find(address).is_none() {
            let free = (0..PROBES).find(|&probe| self.slot(address, probe)[1].get() == 0);
            let slot = self.slot(address, free.unwrap_or(random as usize % PROBES));
            slot[1].set(rule);
            slot[0].set(check(address ^ self.salt, rule));
        }
    }
}
