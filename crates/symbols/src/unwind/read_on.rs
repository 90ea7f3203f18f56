//! Passes aarch64 code without usable call-frame information, such as the vDSO, PLT stubs and Go's
//! switches of stack, by working out what it will do on its way to a return.
//!
//! Every path to a return leaves the same stack pointer and return address, so conditions are
//! ignored, and the first path on which both are known is taken.

use arcprof_profile::ModuleAddress;
use gimli::Register;
use rustc_hash::FxHashSet;

use super::{registers::Registers, stack::StackMemory};
use crate::{Binary, RuntimeAddress};

const MOST_INSTRUCTIONS: usize = 4096;
const LINK: u32 = 30;
const SP: u32 = 31;
/// A call keeps those from this one to the frame pointer.
const FIRST_KEPT: u32 = 19;
/// `stp x16, x30, [sp, #-16]!`, with which the PLT's header starts.
const PLT_HEADER: u32 = 0xa9bf_7bf0;

/// `address` is that of the next instruction to run.
pub fn caller(
    (binary, ModuleAddress(address)): (&Binary, ModuleAddress),
    registers: &Registers,
    stack: &impl StackMemory,
) -> Option<Registers> {
    let word_at = |address| {
        Some(u32::from_le_bytes(*binary.bytes_at(ModuleAddress(address), 4)?.first_chunk()?))
    };
    let first = Path { registers: registers.clone(), stored: Vec::new(), is_memory_stale: false };
    let (mut paths, mut seen) = (vec![(address, first)], FxHashSet::default());
    while let Some((mut address, mut path)) = paths.pop() {
        while seen.len() < MOST_INSTRUCTIONS && seen.insert(address) {
            let Some(word) = word_at(address) else { break };
            let relative = |low, width| address.wrapping_add_signed(4 * signed(word, low, width));
            let is = |mask: u32, value: u32| word & mask == value;
            let mut next = address.wrapping_add(4);
            match word {
                // `ret`, `retaa` or `retab`; or `br x16` or `br x17`, with which a stub leaves.
                0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff | 0xd61f_0200 | 0xd61f_0220 => {
                    // The loader takes off the stack what the header has put there.
                    let is_header = word_at(address.wrapping_sub(16)) == Some(PLT_HEADER);
                    match path.returned(if is_header { 16 } else { 0 }) {
                        Some(caller) => return Some(caller),
                        None => break,
                    }
                }
                _ if is(0xfc00_0000, 0x1400_0000) => next = relative(0, 26),
                _ if is(0xfc00_0000, 0x9400_0000) => path.call(false),
                _ if is(0xfeff_f000, 0xd63f_0000) => path.call(true),
                _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                    paths.push((relative(5, 19), path.clone()));
                }
                _ if is(0x7e00_0000, 0x3600_0000) => paths.push((relative(5, 14), path.clone())),
                _ if path.run(word, stack).is_none() => break,
                _ => {}
            }
            address = next;
        }
    }
    None
}

fn signed(word: u32, low: u32, width: u32) -> i64 {
    i64::from((word << (32 - low - width)) as i32 >> (32 - width))
}

#[derive(Clone)]
struct Path {
    registers: Registers,
    /// The words that it has stored, by their addresses.
    stored: Vec<(u64, Option<u64>)>,
    /// It has called a function that may have changed anything but its own frame.
    is_memory_stale: bool,
}

impl Path {
    fn get(&self, number: u32) -> Option<u64> {
        self.registers.get(Register(number as u16))
    }

    fn set(&mut self, number: u32, value: Option<u64>) {
        self.registers.set(Register(number as u16), value);
    }

    /// Where number 31 is the zero register.
    fn source(&self, number: u32) -> Option<u64> {
        if number == SP { Some(0) } else { self.get(number) }
    }

    fn set_target(&mut self, number: u32, value: Option<u64>) {
        if number != SP {
            self.set(number, value);
        }
    }

    fn call(&mut self, is_indirect: bool) {
        (0..FIRST_KEPT).chain([LINK]).for_each(|number| self.set(number, None));
        self.is_memory_stale |= is_indirect;
    }

    fn returned(mut self, popped: u64) -> Option<Registers> {
        self.registers.pc = RuntimeAddress(self.get(LINK)? & self.registers.abi.address_mask);
        self.set(SP, Some(self.get(SP)?.checked_add(popped)?));
        self.call(false);
        Some(self.registers)
    }

    /// `None` if the path ends here, or cannot be followed.
    fn run(&mut self, word: u32, stack: &impl StackMemory) -> Option<()> {
        let is = |mask: u32, value: u32| word & mask == value;
        let [target, base, other] = [0, 5, 16].map(|low| word >> low & 31);
        let (is_wide, subtracts) = (word >> 31 == 1, word & 1 << 30 != 0);
        let sum = |left: Option<u64>, right: Option<u64>| {
            let right = if subtracts { right?.wrapping_neg() } else { right? };
            left.filter(|_| is_wide).map(|left| left.wrapping_add(right))
        };
        match word {
            // `add` and `sub` with a constant, and with a register; `mov`.
            _ if is(0x3f80_0000, 0x1100_0000) => {
                let constant = u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
                self.set(target, sum(self.get(base), Some(constant)));
            }
            _ if is(0x3fe0_fc00, 0x0b00_0000) => {
                self.set_target(target, sum(self.source(base), self.source(other)));
            }
            _ if is(0xffe0_ffe0, 0xaa00_03e0) => self.set_target(target, self.source(other)),
            // The others that can write `sp`.
            _ if is(0x3fe0_0000, 0x0b20_0000) => self.set(target, None),
            _ if is(0x1f80_0000, 0x1200_0000) && word >> 29 & 3 != 3 => self.set(target, None),
            // Conditional comparisons, hints and barriers.
            _ if is(0x1fe0_0000, 0x1a40_0000) || is(0xffe0_0000, 0xd500_0000) => {}
            // Any other arithmetic, `mrs`, and loads of literals.
            _ if is(0x1c00_0000, 0x1000_0000)
                || is(0x0e00_0000, 0x0a00_0000)
                || is(0xffe0_0000, 0xd520_0000)
                || is(0x3b00_0000, 0x1800_0000) =>
            {
                self.set_target(target, None);
            }
            // `svc`
            0xd400_0001 => self.set(0, None),
            _ if is(0x2a00_0000, 0x2800_0000) => self.transfer(word, stack),
            // Exclusive and ordered accesses, and those of whole vectors, which may move their base.
            _ if is(0x3f00_0000, 0x0800_0000) => {
                [target, word >> 10 & 31, other].iter().for_each(|&it| self.set_target(it, None));
            }
            _ if is(0xbe80_0000, 0x0c80_0000) => self.set(base, None),
            _ if is(0xbe80_0000, 0x0c00_0000) => {}
            // Of the work on floats and vectors, only conversions and moves give an integer.
            _ if is(0x5f20_fc00, 0x1e20_0000)
                || is(0x5f20_0000, 0x1e00_0000)
                || is(0xbfe0_ec00, 0x0e00_2c00) =>
            {
                self.set_target(target, None);
            }
            _ if is(0x0e00_0000, 0x0e00_0000) => {}
            _ => return None,
        }
        Some(())
    }

    /// A load or a store of one register or of a pair.
    fn transfer(&mut self, word: u32, stack: &impl StackMemory) {
        let (is_pair, is_vector) = (word & 1 << 28 == 0, word & 1 << 26 != 0);
        let (base, size) = (word >> 5 & 31, word >> 30);
        // The mode is 1 for a base that moves afterwards, and 3 for one that moves first.
        let (offset, mode) = match word >> 24 & 1 {
            _ if is_pair => {
                let scale = 4 << if is_vector { size } else { size >> 1 };
                (Some(signed(word, 15, 7) * scale), word >> 23 & 3)
            }
            1 => (Some(i64::from(word >> 10 & 0xfff) << size), 0),
            _ if word & 1 << 21 == 0 => (Some(signed(word, 12, 9)), word >> 10 & 3),
            _ => (None, 0),
        };
        let moved = self.get(base).zip(offset).map(|(base, it)| base.wrapping_add_signed(it));
        let start = if mode == 1 { self.get(base) } else { moved };
        let is_atomic = !is_pair && offset.is_none() && word >> 10 & 3 != 2;
        let is_load = is_atomic || word >> 22 & if is_pair { 1 } else { 3 } != 0;
        let is_word = if is_pair { size == 2 } else { size == 3 && word & 1 << 23 == 0 };
        let count = if is_vector { 0 } else { 1 + usize::from(is_pair) };
        for (number, distance) in [(word & 31, 0), (word >> 10 & 31, 8)].into_iter().take(count) {
            let address = start.filter(|_| is_word).map(|start| start.wrapping_add(distance));
            if is_load {
                let value = address.and_then(|address| self.load(address, base == SP, stack));
                self.set_target(number, value);
            } else {
                self.stored.extend(address.map(|address| (address, self.source(number))));
            }
        }
        if mode & 1 == 1 {
            self.set(base, moved);
        }
    }

    fn load(&self, address: u64, is_in_frame: bool, stack: &impl StackMemory) -> Option<u64> {
        (is_in_frame || !self.is_memory_stale).then_some(())?;
        match self.stored.iter().rfind(|(stored, _)| *stored == address) {
            Some(&(_, value)) => value,
            None => stack.word(self.registers.abi, address),
        }
    }
}
