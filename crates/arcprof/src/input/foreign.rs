//! Other tools' profiles as input: pprof and folded stacks.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use arcprof_export::{INPUT_LIMIT, folded, pprof};

use super::{HEAD_SIZE, Sink, SymbolOptions};

pub fn recognises(head: &[u8]) -> bool {
    folded::recognises(head) || pprof::recognises(head)
}

pub fn load(paths: &[&Path], _: &SymbolOptions, sink: Sink) -> Result<()> {
    for path in paths {
        let read = || {
            let size = path.metadata()?.len();
            ensure!(
                size <= INPUT_LIMIT,
                "it is above the limit of 1 GiB; split it, and name the parts"
            );
            let bytes = std::fs::read(path)?;
            let head = &bytes[..bytes.len().min(HEAD_SIZE as usize)];
            if folded::recognises(head) { folded::read(&bytes) } else { pprof::read(&bytes) }
        };
        sink(path, read().with_context(|| format!("cannot read {}", path.display()))?)?;
    }
    Ok(())
}
