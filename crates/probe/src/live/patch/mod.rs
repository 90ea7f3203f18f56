//! The back end that patches a site, so that its thread records each hit by itself.

mod decoder;
mod fetching;
mod placement;
mod recorded;
mod registers;

pub use decoder::Decoder;
pub use placement::{Placement, check_clock};
