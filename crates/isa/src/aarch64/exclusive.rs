//! Makes an exclusive store for a thread that is being stepped.
//!
//! Each step ends the processor's reservation, so the store itself would always fail. In its place
//! runs a routine that stores, atomically, if the memory still holds what was loaded.

use libc::user_regs_struct as Registers;

use super::encode;
use super::instruction::{Instruction, SIZE, decode};
use super::ptrace::set_pc;

const ZERO: usize = 31;
/// The routine's registers. Each of the last three is the first of two.
const ADDRESS: u32 = 0;
const STATUS: u32 = 1;
const FOUND: u32 = 2;
const EXPECTED: u32 = 4;
const NEW: u32 = 8;

/// What an exclusive load has read.
#[derive(Clone, Copy)]
pub struct Reservation {
    load: u32,
    /// `None` for a word that it has discarded, or has not loaded.
    values: [Option<u64>; 2],
}

fn field(word: u32, low: u32) -> usize {
    (word >> low & 31) as usize
}

fn is_pair(word: u32) -> bool {
    word & 1 << 21 != 0
}

/// The same access, through `ADDRESS` and with other registers.
fn with_registers(word: u32, first: u32) -> u32 {
    let second = if is_pair(word) { first + 1 } else { ZERO as u32 };
    word & !0x7fff | second << 10 | ADDRESS << 5 | first
}

impl Reservation {
    /// `registers` are those after the instruction `load`.
    pub fn new(load: u32, registers: &Registers) -> Self {
        let value = |low| registers.regs.get(field(load, low)).copied();
        Self { load, values: [value(0), value(10).filter(|_| is_pair(load))] }
    }

    /// If `store` is an exclusive store: the routine for it, which ends in a breakpoint, and the
    /// registers with which that starts at `address`.
    pub fn routine(
        &self,
        store: u32,
        own: &Registers,
        address: u64,
    ) -> Option<(Vec<u8>, Registers)> {
        (decode(store, 0) == Instruction::StoreExclusive).then_some(())?;
        let compared = |index: u32| {
            let expected = if self.values[index as usize].is_some() { EXPECTED } else { FOUND };
            (expected + index) << 16 | (FOUND + index) << 5
        };
        let code = [
            with_registers(self.load, FOUND),
            // cmp; ccmp if equal; b.ne to the end
            0xeb00_001f | compared(0),
            0xfa40_0000 | compared(1),
            0x5400_0061,
            with_registers(store, NEW) & !(31 << 16) | STATUS << 16,
            // cbnz to the start
            0x35ff_ff60 | STATUS,
            encode::brk(0),
        ];
        let (mut registers, value) = (*own, |low| own.regs.get(field(store, low)).copied());
        let values = [
            (ADDRESS, value(5).or(Some(own.sp))),
            (STATUS, Some(1)),
            (EXPECTED, self.values[0]),
            (EXPECTED + 1, self.values[1]),
            (NEW, value(0)),
            (NEW + 1, value(10)),
        ];
        for (number, value) in values {
            registers.regs[number as usize] = value.unwrap_or(0);
        }
        set_pc(&mut registers, address);
        Some((encode::bytes(&code), registers))
    }
}

/// The thread's `own` registers after `store`, given those at the end of its routine.
pub fn after_store(store: u32, mut own: Registers, routine: &Registers) -> Registers {
    if let Some(status) = own.regs.get_mut(field(store, 16)) {
        *status = routine.regs[STATUS as usize];
    }
    own.pc += SIZE;
    own
}
