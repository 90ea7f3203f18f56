//! Reports for people, as text, and for programs, as JSON.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod callers;
mod command_line;
mod flat;
mod intercepted;
pub mod json;
mod json_probes;
mod json_row;
mod json_run;
mod json_tree;
mod probes;
mod report;
mod runtimes;
mod shorten;
mod summary;
pub mod table;
mod tree;

pub use callers::Section;
pub use json_probes::{ProbeJson, probes_json};
pub use probes::{FIGURE_HEADINGS, INFLATED, figure_cells, write_probe_table, write_probes};
pub use report::Report;
pub use shorten::{keep_front, prefix, short_name, shorten};
pub use summary::{Line, lack_of_lines, summary_lines, wrap, write_summary};
pub use tree::{Shape, Stacks, TreeOptions, TreeRow, Trees};
