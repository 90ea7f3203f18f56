//! One module for each command.

pub mod annotate;
pub mod browse;
pub mod completions;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod gmondump;
pub mod gprof;
pub mod list;
pub mod man_pages;
pub mod merge;
pub mod probe;
pub mod record;
pub mod report;
pub mod runtime;
pub mod script;
pub mod stat;
pub mod step;
pub mod top;
pub mod view;
