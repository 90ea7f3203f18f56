//! Other tools' profiles as input: pprof and folded stacks.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use arcprof_export::INPUT_LIMIT;
use arcprof_profile::Profile;

use super::{Sink, cannot_read};

pub fn load(paths: &[&Path], parse: fn(&[u8]) -> Result<Profile>, sink: Sink) -> Result<()> {
    for path in paths {
        let read = || {
            ensure!(
                path.metadata()?.len() <= INPUT_LIMIT,
                "it is above the limit of 1 GiB; split it, and name the parts"
            );
            parse(&std::fs::read(path)?)
        };
        sink(path, read().with_context(|| cannot_read(path))?)?;
    }
    Ok(())
}
