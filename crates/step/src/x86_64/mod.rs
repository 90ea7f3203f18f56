//! Everything that is particular to x86-64.

mod assembler;
pub mod decoding;
mod entry_jumps;
mod outline;
mod placement;
mod routines;
mod table;
mod threads;
mod translator;
mod traps;

pub use entry_jumps::roomy_map;
pub use table::{Layout, PROLOGUE_SIZE, table_size};
pub use threads::{CACHE_KEYS, CHEAP_COUNTERS, SlotFinder};
pub use traps::{TRAP_CODE, pc_in_frame};
