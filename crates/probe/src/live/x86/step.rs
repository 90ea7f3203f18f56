//! Gets a thread past a breakpoint while that stays in place for the other threads.
//!
//! The instruction is copied to the program's entry point and single-stepped there.

use std::ffi::c_int;

use arcprof_linux::ptrace::{Event, FAULTS, Pace, Tracee, signal_bit};
use arcprof_tracer::Tracer;
use iced_x86::{Encoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register};
use libc::user_regs_struct;

use super::machine::general;
use super::space::{Breakpoint, Space};

/// Registers that can stand in for `rip`, with their DWARF numbers.
const SPARES: [(Register, u16); 4] =
    [(Register::RSI, 4), (Register::RDI, 5), (Register::RBP, 6), (Register::RBX, 3)];

/// Runs the instruction under `breakpoint`, and resumes the thread.
pub fn pass(
    tid: Tracee,
    mut registers: user_regs_struct,
    space: &Space,
    breakpoint: &Breakpoint,
    tracer: &mut Tracer,
) -> Option<()> {
    let instruction = &breakpoint.instruction;
    let mut signal = 0;
    if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) {
        registers.rip = instruction.next_ip();
    } else {
        let (code, spare) = relocated(breakpoint);
        let mut saved = vec![0; code.len()];
        let saved = space.memory.read(space.entry, &mut saved);
        space.memory.write(space.entry, &code).ok()?;
        let borrowed = spare.and_then(|number| {
            general(&mut registers, number).map(|it| std::mem::replace(it, instruction.next_ip()))
        });
        registers.rip = space.entry;
        let stepped = single_step(tid, registers, instruction, tracer);
        space.memory.write(space.entry, saved).ok()?;
        (registers, signal) = stepped?;
        if let Some((number, value)) = spare.zip(borrowed) {
            *general(&mut registers, number)? = value;
        }
        match signal {
            0 => repair(&mut registers, space, instruction, code.len() as u64)?,
            _ => registers.rip = instruction.ip(),
        }
    }
    tid.set_registers(registers).ok()?;
    if signal == 0 {
        tracer.undo_trap(tid);
    }
    tracer.resume(tid, Pace::Free, signal).ok()
}

/// The instruction's bytes, and the register that now stands for `rip` in them.
fn relocated(breakpoint: &Breakpoint) -> (Vec<u8>, Option<u16>) {
    let mut instruction = breakpoint.instruction;
    let rewritten = instruction.is_ip_rel_memory_operand().then(|| {
        let used = InstructionInfoFactory::new().info(&instruction).used_registers().to_vec();
        let is_free = |spare: &(Register, u16)| {
            used.iter().all(|it| it.register().full_register() != spare.0)
        };
        let (register, number) = SPARES.into_iter().find(is_free)?;
        instruction.set_memory_displacement64(
            instruction.ip_rel_memory_address().wrapping_sub(instruction.next_ip()),
        );
        instruction.set_memory_base(register);
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, 0).ok()?;
        Some((encoder.take_buffer(), Some(number)))
    });
    rewritten
        .flatten()
        .unwrap_or_else(|| (breakpoint.code[..breakpoint.instruction.len()].to_vec(), None))
}

/// Makes it look as if the instruction had run in its own place.
fn repair(
    registers: &mut user_regs_struct,
    space: &Space,
    instruction: &Instruction,
    length: u64,
) -> Option<()> {
    let flow = instruction.flow_control();
    if matches!(flow, FlowControl::Call | FlowControl::IndirectCall) {
        space.memory.write(registers.rsp, &instruction.next_ip().to_ne_bytes()).ok()?;
    }
    if matches!(instruction.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq) {
        space.memory.clear_pushed_trap_flag(registers.rsp).ok()?;
    }
    registers.rip = match flow {
        FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => {
            registers.rip
        }
        _ if registers.rip == space.entry + length => instruction.next_ip(),
        _ => instruction.near_branch_target(),
    };
    Some(())
}

/// The registers afterwards, and the fault that the instruction raised, or 0. `None` if the
/// thread is gone.
fn single_step(
    tid: Tracee,
    registers: user_regs_struct,
    instruction: &Instruction,
    tracer: &mut Tracer,
) -> Option<(user_regs_struct, c_int)> {
    tid.set_registers(registers).ok()?;
    let (mut signal, mut mask, mut must_stop) = (0, None, false);
    let outcome = loop {
        _ = tid.resume(Pace::OneInstruction, std::mem::take(&mut signal));
        match tracer.wait_for(tid).ok()? {
            Event::Signal(raised)
                if FAULTS.contains(&raised) && tid.signal_info().ok()?.si_code > 0 =>
            {
                let after = tid.registers().ok()?;
                let is_repeating =
                    instruction.is_string_instruction() && after.rip == registers.rip;
                if raised != libc::SIGTRAP || !is_repeating {
                    break (after, if raised == libc::SIGTRAP { 0 } else { raised });
                }
            }
            // A handler must not run here. A signal that is blocked goes back into the queue.
            Event::Signal(arrived) => {
                let faults = FAULTS
                    .iter()
                    .filter(|it| **it != arrived)
                    .fold(0, |bits, it| bits | signal_bit(*it));
                let blocked = tid.blocked_signals().ok()?;
                mask.get_or_insert(blocked);
                tid.block_signals(blocked | !faults).ok()?;
                signal = arrived;
            }
            Event::Woken | Event::Suspended => must_stop = true,
            ending => {
                tracer.postpone(tid, ending);
                return None;
            }
        }
    };
    mask.map_or(Ok(()), |mask| tid.block_signals(mask)).ok()?;
    if must_stop {
        // Its process was stopped during the step. This makes the thread report that again.
        tid.interrupt().ok()?;
    }
    Some(outcome)
}
