//! Copies the code from an exclusive load to its store.
//!
//! Any other access to memory between the two may make the store fail every time. So each path from
//! the load is copied without counters, and is counted as one block where it ends.

use arcprof_isa::aarch64::encode::NOP;
use arcprof_isa::aarch64::instruction::Instruction as Operation;

use super::assembler::UNPARK;
use super::translator::Translator;
use crate::blocks::translation::{Block, Stage};

/// The architecture promises progress only to sequences of at most 32 instructions.
const LONGEST_PATH: usize = 48;
pub const MOST_PATHS: usize = 16;

impl Translator<'_> {
    pub fn exclusive_sequence(&mut self, load: u64) {
        let (mut open, mut paths) = (vec![(None, load, Vec::new())], 1);
        while let Some((branch, mut address, mut path)) = open.pop() {
            branch.into_iter().for_each(|blank| self.code.fill(blank, self.code.here()));
            while path.is_empty() || self.leads_to_store(address, LONGEST_PATH - path.len()) {
                let instruction = self.translation.map.instruction_at(address);
                let is_fork = matches!(instruction.operation, Operation::ConditionalBranch { .. });
                if is_fork && paths == MOST_PATHS {
                    break;
                }
                if !path.is_empty() {
                    self.mark(address, Stage::Head);
                    let at = (self.code.here() - self.translation.arena.start) as u32;
                    self.translation.layout.uncounted.insert(at, path.clone());
                }
                path.push(address);
                address = instruction.next_ip();
                match instruction.operation {
                    Operation::ConditionalBranch { target } => {
                        let taken = self.code.with_blank(instruction.word);
                        open.push((Some(taken), target, path.clone()));
                        paths += 1;
                    }
                    // Each point needs an address of its own.
                    Operation::Branch { target } => {
                        self.code.raw(NOP);
                        address = target;
                    }
                    Operation::StoreExclusive | Operation::ClearExclusive => {
                        self.instruction(&instruction);
                        break;
                    }
                    _ => self.instruction(&instruction),
                }
            }
            self.end_path(&path, address);
        }
    }

    /// Whether the sequence can be closed within so many instructions from `start` on.
    fn leads_to_store(&self, start: u64, most: usize) -> bool {
        let (map, scope) = (&self.translation.map, &self.translation.scope);
        let mut reached = vec![start];
        for _ in 0..most {
            let mut next = Vec::new();
            for address in reached.into_iter().filter(|&at| map.is_code(at) && !scope.is_entry(at))
            {
                let instruction = map.instruction_at(address);
                match instruction.operation {
                    Operation::StoreExclusive | Operation::ClearExclusive => return true,
                    Operation::Branch { target } => next.push(target),
                    Operation::ConditionalBranch { target } => next.extend([target, address + 4]),
                    Operation::Other | Operation::Nop | Operation::LandingPad => {
                        next.push(address + 4)
                    }
                    Operation::Address { .. } => next.push(address + 4),
                    _ => {}
                }
            }
            next.sort_unstable();
            next.dedup();
            reached = next;
        }
        false
    }

    fn end_path(&mut self, path: &[u64], next: u64) {
        let last = path[path.len() - 1];
        self.mark(last, Stage::Between);
        self.increment();
        self.code.raw(UNPARK);
        // These points only list the block's instructions. The next one hides them.
        let first_point = self.translation.points.len() as u32;
        path.iter().for_each(|&address| self.mark(address, Stage::Counted));
        self.mark(last, Stage::Between);
        let points = first_point..self.translation.points.len() as u32;
        self.translation.blocks.push(Block { points, call: None });
        self.go_to(next, last);
    }
}
