//! Gets a thread that is being stepped past an exclusive store of aarch64.

use std::ffi::c_int;

use anyhow::{Context, Result};
use arcprof_isa::aarch64::exclusive::{Reservation, after_store};
use arcprof_linux::ptrace::{Pace, Tracee};

use crate::step_over::run_to_trap;
use crate::tracer::Tracer;

impl Tracer {
    /// If the next instruction is an exclusive store, makes it as if no step had come since the load.
    /// Returns the fault that it has raised, or 0.
    pub fn store_exclusive(&mut self, thread: Tracee, load: Reservation) -> Result<Option<c_int>> {
        const ROOM: u64 = 32;
        let space = self.space_of(thread).context("its memory is closed")?.clone();
        let own = thread.registers()?;
        let store = space.memory.array(own.pc).map_or(0, u32::from_le_bytes);
        // The vDSO ends in padding or section headers, which no one reads.
        let place = space.vdso_end().checked_sub(ROOM).context("the process has no vDSO")?;
        let Some((code, mut registers)) = load.routine(store, &own, place) else { return Ok(None) };
        let covered: [u8; ROOM as usize] = space.memory.array(place)?;
        space.memory.write(place, &code)?;
        let mut run = |signal| self.run_briefly(thread, Pace::Free, signal);
        let fault = run_to_trap(&mut run, thread, &mut registers, |_| false);
        space.memory.write(place, &covered)?;
        let fault = fault?;
        thread.set_registers(if fault == 0 { after_store(store, own, &registers) } else { own })?;
        Ok(Some(fault))
    }
}
