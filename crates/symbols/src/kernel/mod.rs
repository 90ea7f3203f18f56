//! The kernel and its modules: which builds run, where their files are, and where their code lies.
//!
//! In a profile, the kernel's `text` starts at its symbol `_stext`. That is the address which the
//! linker gave it wherever a recording can learn that, and otherwise the architecture's usual one.
//! A module's addresses are the offsets from its start.

mod kcore;
mod loaded;
pub(crate) mod paths;
mod placement;
mod running_code;

pub use kcore::Kcore;
pub use loaded::{LoadedCode, LoadedModule, loaded_modules, module_build_id, running_build_id};
pub use placement::{agrees_with_listing, shift_onto, text_of, usual_text_start};
pub use running_code::RunningCode;

pub use crate::relocatable::{INIT_CODE, module_name};
