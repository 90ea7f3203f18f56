//! perf.data files as input.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use arcprof_perfdata::Sources;
use arcprof_symbols::table::kallsyms;

use super::named::with_hidden_kernel_named;
use super::{Sink, SymbolOptions, cannot_read};
use crate::output;

pub fn load(paths: &[&Path], options: &SymbolOptions, sink: Sink) -> Result<()> {
    let listing = options.listing.as_deref().map(kernel_listing);
    let binaries = options.open_binaries()?;
    let mut sources =
        Sources::new(binaries.clone(), options.debug_search(), listing.transpose()?, options.force);
    (sources.wanted, sources.loaded) = (options.wanted, options.loaded.clone());
    let sources = Rc::new(sources);
    for path in paths {
        let profile = arcprof_perfdata::read(path, &sources).with_context(|| cannot_read(path))?;
        sink(path, with_hidden_kernel_named(profile, options, &binaries))?;
    }
    sources.check_all_used()
}

fn kernel_listing(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| cannot_read(path))?;
    if String::from_utf8_lossy(&bytes).lines().all(|line| kallsyms::parse(line).is_empty()) {
        output::say(format_args!(
            "{} gives no function an address, so it is not used; copy /proc/kallsyms as root",
            path.display()
        ));
    }
    Ok(bytes)
}
