//! Everything that is particular to aarch64.
//!
//! Each instruction of the original is overwritten with a branch to the copy. So returns and
//! indirect branches keep their original targets, and need no lookup.

mod assembler;
mod data;
pub mod decoding;
mod entry_branches;
mod exclusive;
mod layout;
mod placement;
mod routines;
mod threads;
mod translator;
mod traps;

pub use assembler::CHEAP_COUNTERS;
pub use layout::{Layout, PROLOGUE_SIZE, table_size};
pub use placement::roomy_map;
pub use threads::{CACHE_KEYS, SlotFinder};
pub use traps::{TRAP_CODE, pc_in_frame};
