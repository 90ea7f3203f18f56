//! The reports of GNU gprof and of Cygwin's gmondump.
//!
//! A profile becomes `rows`, one for each function or line; a `graph` adds time and calls to
//! them; and `print` lays the result out in gprof's columns.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![deny(unsafe_code)]

mod dump;
mod graph;
mod options;
mod prefetch;
mod print;
mod report;
mod rows;
mod subject;
mod symspec;

pub use dump::dump;
pub use options::{FileFormat, HELP, Options, Request, Section};
pub use print::write_file_info;
pub use report::Report;
pub use subject::Subject;
