//! What a survey notes of a file's instructions, on any processor.

use std::ops::Range;

use rayon::prelude::*;

use crate::flow::Branch;
use crate::pieces::Piece;

const PIECES_IN_A_JOB: usize = 512;

/// In order of address, but for `branches`, which a survey sorts by their targets.
#[derive(Default)]
pub struct Findings {
    /// The jumps that leave their piece or lead near its start, and all those of probed pieces.
    pub branches: Vec<Branch>,
    pub calls: Vec<Branch>,
    /// Those that are not known to go through a jump table.
    pub indirect_jumps: Vec<u64>,
    pub table_jumps: Vec<u64>,
    pub syscalls: Vec<u64>,
}

impl Findings {
    pub fn append(&mut self, later: Self, lists_calls: bool) {
        self.branches.extend(later.branches);
        self.calls.extend(later.calls.iter().filter(|_| lists_calls));
        self.indirect_jumps.extend(later.indirect_jumps);
        self.table_jumps.extend(later.table_jumps);
        self.syscalls.extend(later.syscalls);
    }
}

/// Has `read` read the pieces in parallel, by their indices. The results are in order.
pub fn read_in_jobs<T: Send>(pieces: &[Piece], read: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let firsts = (0..pieces.len()).into_par_iter().step_by(PIECES_IN_A_JOB);
    firsts.map(|first| read(first..pieces.len().min(first + PIECES_IN_A_JOB))).collect()
}
