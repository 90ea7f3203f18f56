//! Traps all over the scope, which tell the stepper that a freely running thread has come back.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use arcprof_linux::ptrace::Tracee;

use super::code_map::{CodeMap, has_text_relocations};
use super::{TRAP, jump};
use crate::space::{AddressSpace, Loaded};

/// Raising and lowering the fence cost about as much as this many steps, and one more for each
/// `BYTES_A_STEP` of its length.
const STEPS: u64 = 8;
const BYTES_A_STEP: u64 = 16 << 10;

/// Run-time addresses of code; `None` if traps cannot cover all of a module's scope.
type Stretches = Option<Rc<[Range<u64>]>>;

#[derive(Clone, Default)]
pub struct Fence {
    plans: Vec<(Loaded, Stretches)>,
    /// The bytes under the traps, in the order in which they were covered.
    covered: Option<Vec<(u64, Vec<u8>)>>,
}

impl Fence {
    pub fn is_up(&self) -> bool {
        self.covered.is_some()
    }

    /// Raises it, if a thread that has been away for so many steps makes that worth while.
    pub fn raise_after(&mut self, steps: u64, space: &AddressSpace) -> Result<bool> {
        if steps < STEPS {
            return Ok(false);
        }
        let Some(stretches) = self.stretches(space) else { return Ok(false) };
        let length: u64 = stretches.iter().map(|stretch| stretch.end - stretch.start).sum();
        if steps < STEPS + length / BYTES_A_STEP {
            return Ok(false);
        }
        let covered = self.covered.insert(Vec::new());
        for Range { start, end } in stretches {
            let mut bytes = vec![0; (end - start) as usize];
            let original = space.memory.read(start, &mut bytes).to_vec();
            space.memory.write(start, &vec![TRAP; original.len()])?;
            covered.push((start, original));
        }
        Ok(true)
    }

    fn stretches(&mut self, space: &AddressSpace) -> Option<Vec<Range<u64>>> {
        let mut stretches: Vec<_> = space.hook().map(|hook| hook..hook + 1).into_iter().collect();
        for module in space.modules.iter().filter(|module| module.selection.is_some()) {
            if !self.plans.iter().any(|(planned, _)| planned.is(module)) {
                self.plans.push((module.clone(), plan(module)));
            }
            let (_, plan) = self.plans.iter().find(|(planned, _)| planned.is(module))?;
            stretches.extend(plan.as_deref()?.iter().cloned());
        }
        Some(stretches)
    }

    pub fn lower(&mut self, space: &AddressSpace) -> Result<()> {
        for (address, bytes) in self.covered.take().iter().flatten().rev() {
            // Its library may have been unloaded since.
            if space.memory.read(*address, &mut [0]) == [TRAP] {
                space.memory.write(*address, bytes)?;
            }
        }
        Ok(())
    }

    /// If the thread has run into the fence, lowers it and gives the address to go on from.
    pub fn back_off(&mut self, tracee: Tracee, space: &AddressSpace) -> Result<Option<u64>> {
        let pc = tracee.position()?.pc.wrapping_sub(1);
        let covers = |(start, bytes): &(u64, Vec<u8>)| pc.wrapping_sub(*start) < bytes.len() as u64;
        if !self.covered.iter().flatten().any(covers) {
            return Ok(None);
        }
        self.lower(space)?;
        jump(tracee, pc)?;
        Ok(Some(pc))
    }
}

fn plan(module: &Loaded) -> Stretches {
    let Some(selection) = &module.selection else { return Some(Rc::new([])) };
    let map = CodeMap::new(selection.clone());
    let shift = |code: Range<u64>| code.start + module.bias..code.end + module.bias;
    let is_whole = map.data_bytes() == 0 && !has_text_relocations(&selection.binary);
    is_whole.then(|| map.code().into_iter().map(shift).collect())
}
