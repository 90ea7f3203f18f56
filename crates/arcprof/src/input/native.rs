//! arcprof's own files as input.

use std::path::Path;

use anyhow::{Context, Result};
use arcprof_profile::formats::native;
pub use arcprof_profile::formats::native::recognises;

use super::{Sink, SymbolOptions};

pub fn load(paths: &[&Path], _: &SymbolOptions, sink: Sink) -> Result<()> {
    for path in paths {
        let read = || anyhow::Ok(native::read(&std::fs::read(path)?)?);
        sink(path, read().with_context(|| format!("cannot read {}", path.display()))?)?;
    }
    Ok(())
}
