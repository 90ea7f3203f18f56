//! A folder among the inputs stands for the windows that `record --every` has written into it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arcprof_output::windows::windows_in;
use arcprof_profile::Profile;
use arcprof_profile::formats::native;

use super::cannot_read;

pub struct Files {
    pub paths: Vec<PathBuf>,
    /// For each window, the first one in its folder.
    first_windows: BTreeMap<PathBuf, PathBuf>,
}

impl Files {
    pub fn of(inputs: &[PathBuf]) -> Result<Self> {
        let mut files = Self { paths: Vec::new(), first_windows: BTreeMap::new() };
        for input in inputs {
            if !input.is_dir() || input == Path::new("-") {
                files.paths.push(input.clone());
                continue;
            }
            let windows = windows_in(input).with_context(|| cannot_read(input))?;
            ensure!(
                !windows.is_empty(),
                "{}: it is neither a file nor a pipe, and holds no windows of `arcprof record --every`; \
                name a profile",
                cannot_read(input)
            );
            files.first_windows.extend(windows.iter().map(|it| (it.clone(), windows[0].clone())));
            files.paths.extend(windows);
        }
        Ok(files)
    }

    /// Whether a recorder's `--keep` has removed a window since it was listed.
    pub fn have_changed(&self) -> bool {
        self.first_windows.keys().any(|window| !window.exists())
    }

    /// Gives for a window and its profile how long after the first window of its folder it began.
    pub fn delays(&self) -> Result<impl Fn(&Path, &Profile) -> Option<u64> + Sync> {
        let mut starts = BTreeMap::new();
        for (first, _) in self.first_windows.iter().filter(|(window, first)| window == first) {
            let read = || anyhow::Ok(native::read(&std::fs::read(first)?)?);
            starts.insert(first, read().with_context(|| cannot_read(first))?.run.started_unix_ns);
        }
        Ok(move |path: &Path, profile: &Profile| {
            let first = self.first_windows.get(path).and_then(|first| starts[first]);
            Some(profile.run.started_unix_ns?.saturating_sub(first?))
        })
    }
}
