//! perf.data files as input.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use arcprof_perfdata::Sources;
pub use arcprof_perfdata::recognises;

use super::{Sink, SymbolOptions};

pub fn load(paths: &[&Path], options: &SymbolOptions, sink: Sink) -> Result<()> {
    let failure = |path: &Path| format!("cannot read {}", path.display());
    let listing =
        options.listing.as_ref().map(|path| std::fs::read(path).with_context(|| failure(path)));
    let sources = Rc::new(Sources::new(
        options.open_binaries()?,
        options.debug_search(),
        listing.transpose()?,
        options.force,
    ));
    for path in paths {
        sink(path, arcprof_perfdata::read(path, &sources).with_context(|| failure(path))?)?;
    }
    sources.check_all_used()
}
