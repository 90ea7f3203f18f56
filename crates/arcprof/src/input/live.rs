//! The runtime's live files as input.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arcprof_profile::formats::live::{self, LiveFile};
use arcprof_record::calls::{Candidates, profile_of_live_file};
use arcprof_symbols::Binary;

use super::format::head;
use super::{Sink, SymbolOptions, cannot_read};

pub fn load(paths: &[&Path], options: &SymbolOptions, sink: Sink) -> Result<()> {
    let given = options.open_binaries()?;
    for path in paths {
        let profile = read(path).and_then(|file| {
            let beside = file
                .modules
                .iter()
                .filter_map(|module| Some(path.with_file_name(module.path.file_name()?)));
            let beside: Vec<_> =
                beside.filter_map(|path| Binary::open(&path).ok().map(Arc::new)).collect();
            let candidates = Candidates { given: &given, nearby: &beside, force: options.force };
            profile_of_live_file(&file, &candidates, &options.debug_search())
        });
        sink(path, profile.with_context(|| cannot_read(path))?)?;
    }
    Ok(())
}

/// Whether a gmon file is a snapshot whose counts are all in one of the live files too.
pub fn supersedes(live_paths: &[&Path], gmon_path: &Path) -> bool {
    let Some(origin) = std::fs::read(gmon_path).ok().and_then(|bytes| arcprof_gmon::origin(&bytes))
    else {
        return false;
    };
    live_paths.iter().any(|path| {
        let head = File::open(path).and_then(head);
        head.is_ok_and(|head| live::process_token(&head) == Some(origin.process_token))
    })
}

fn read(path: &Path) -> Result<LiveFile> {
    Ok(live::read(&std::fs::read(path)?)?)
}
