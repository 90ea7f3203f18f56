//! Input that this version does not read.

use std::path::Path;

pub fn recognises(_head: &[u8]) -> bool {
    false
}

pub fn load(_: &[&Path], _: &super::SymbolOptions, _: super::Sink) -> anyhow::Result<()> {
    Ok(())
}
