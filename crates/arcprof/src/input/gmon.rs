//! gmon files of every dialect as input.

use std::path::Path;

use anyhow::Result;
use arcprof_gmon::{Detail, Files, Programs, import};

use super::{Sink, SymbolOptions};

/// The files become one profile, since those of one process repeat its CPU time.
pub fn load(paths: &[&Path], options: &SymbolOptions, sink: Sink) -> Result<()> {
    let search = options.debug_search();
    let programs =
        Programs::open(&options.binaries, options.listing.as_deref(), &search, options.force)?;
    let files = Files { paths, search: &search };
    sink(paths[0], import(files, programs, Detail::Lines)?.profile)
}
