//! Gets a thread past a breakpoint while that stays in place for the other threads.
//!
//! The instruction is copied to the program's entry point, which runs only once, and stepped there.

use std::ffi::c_int;
use std::io;

use arcprof_isa::native::displaced::{Displaced, emulate};
use arcprof_isa::native::ptrace::{breakpoint_address, pc, set_pc, sp};
use arcprof_linux::ptrace::{Event, FAULTS, Tracee, signal_bit};
use libc::user_regs_struct as Registers;

use crate::space::AddressSpace;

/// After a SIGTRAP: if it came from one of our breakpoints, the registers from just before.
pub fn hit_breakpoint(thread: Tracee, space: &AddressSpace) -> io::Result<Option<Registers>> {
    let mut before = thread.registers()?;
    let address = breakpoint_address(&before, thread.signal_info()?.si_code);
    let Some(address) = address.filter(|&it| space.breakpoints.contains(it)) else {
        return Ok(None);
    };
    set_pc(&mut before, address);
    Ok(Some(before))
}

/// Leaves in `registers` those to go on with. Returns the fault that the instruction raised, or 0.
pub fn step_over(
    single_step: &mut dyn FnMut(c_int) -> io::Result<Event>,
    thread: Tracee,
    space: &AddressSpace,
    registers: &mut Registers,
) -> io::Result<c_int> {
    let AddressSpace { memory, breakpoints, entry, .. } = space;
    let code = breakpoints.original_instruction(pc(registers));
    if emulate(&code, registers, |address| memory.word(address).ok()) {
        return Ok(0);
    }
    let displaced = Displaced::new(&code, *entry, registers);
    let saved = memory.read(*entry, &mut vec![0; displaced.code.len()]).to_vec();
    memory.write(*entry, &displaced.code)?;
    let fault = run_to_trap(single_step, thread, registers, |it| displaced.is_repeating(it));
    memory.write(*entry, &saved)?;
    let fault = fault?;
    if let Some(word) = displaced.finish(registers, fault != 0, |at| memory.word(at).ok()) {
        memory.write(sp(registers), &word.to_ne_bytes())?;
    }
    Ok(fault)
}

/// Runs code of ours from `registers` to a trap at which it does not `go_on`, and leaves there those
/// at its end. Returns the fault that has ended it instead, or 0.
pub fn run_to_trap(
    run: &mut dyn FnMut(c_int) -> io::Result<Event>,
    thread: Tracee,
    registers: &mut Registers,
    go_on: impl Fn(&Registers) -> bool,
) -> io::Result<c_int> {
    thread.set_registers(*registers)?;
    let (mut signal, mut mask, mut must_stop) = (0, None, false);
    let fault = loop {
        match run(std::mem::take(&mut signal))? {
            Event::Signal(raised)
                if FAULTS.contains(&raised) && thread.signal_info()?.si_code > 0 =>
            {
                *registers = thread.registers()?;
                if raised != libc::SIGTRAP {
                    break raised;
                } else if !go_on(registers) {
                    break 0;
                }
            }
            // A handler must not run here. A signal that is blocked goes back into the queue.
            Event::Signal(arrived) => {
                let faults = FAULTS.into_iter().filter(|&it| it != arrived).map(signal_bit);
                let blocked = thread.blocked_signals()?;
                mask.get_or_insert(blocked);
                thread.block_signals(blocked | !faults.sum::<u64>())?;
                signal = arrived;
            }
            _ => must_stop = true,
        }
    };
    mask.map_or(Ok(()), |mask| thread.block_signals(mask))?;
    if must_stop {
        // Its process was stopped during the step. This makes the thread report that again.
        thread.interrupt()?;
    }
    Ok(fault)
}
