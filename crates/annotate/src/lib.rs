//! Source and assembly with their samples.
//!
//! An [`Annotator`] turns one function of a profile into an [`Annotation`], which is plain data,
//! and [`Annotation::rows`] lays that out as lines of text.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod annotation;
mod annotator;
mod code;
mod costs;
mod disassemble;
mod json;
mod layout;
mod lookup;
mod source;

pub use annotation::*;
pub use annotator::{Annotator, Options};
pub use costs::locations_in;
pub use disassemble::Syntax;
pub use layout::{Layout, Row, RowKind, View};
pub use lookup::other_versions;
pub use source::{PathMapping, SourceFile};
