//! Everything that is particular to x86-64.

mod blocks;
mod code_map;
mod outline;

pub use blocks::{Translations, block_counter};
pub use code_map::coverable_code;

pub const HAS_BREAKPOINTS: bool = true;
