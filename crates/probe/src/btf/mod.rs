//! BTF, the compact description of types and prototypes that a kernel carries with it.

mod rehearsal;
mod table;
#[cfg(test)]
mod tests;
mod types;

pub use rehearsal::rehearse;
pub use table::{Btf, LARGEST_BTF};
pub(crate) use types::{BtfTypes, Prototype};
