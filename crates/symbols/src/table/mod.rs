//! Which symbol owns each address of a module.

mod data;
mod directory;
mod elf;
mod go;
pub mod kallsyms;
mod lookup;
mod plt;
pub(crate) mod reach;
mod slots;
mod stub_code;
mod symbol;
pub(crate) mod vdso;

pub use data::DataNames;
pub use elf::{read as read_elf, read_with};
pub use lookup::SymbolTable;
pub use symbol::{Binding, Symbol, SymbolKind};
