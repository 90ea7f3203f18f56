//! Reads many files at once, in memory that does not grow with their number.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use arcprof_symbols::DebugSearch;
use rayon::prelude::*;

use crate::format::{GmonFile, recognises};

/// gmon files, and where to look for the debug files of binaries that are found beside them.
#[derive(Clone, Copy)]
pub struct Files<'a> {
    pub paths: &'a [&'a Path],
    pub search: &'a DebugSearch,
}

pub fn read_file(path: &Path) -> Result<GmonFile> {
    read_into(path, &mut Vec::new())
}

fn read_into(path: &Path, buffer: &mut Vec<u8>) -> Result<GmonFile> {
    const HEAD_SIZE: u64 = 4096;
    let mut read = || {
        let mut file = match std::fs::File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!(
                "there is no such file; a program built with -pg writes gmon.out when it exits"
            ),
            file => file?,
        };
        buffer.clear();
        // A foreign file may be huge or endless.
        (&mut file).take(HEAD_SIZE).read_to_end(buffer)?;
        if recognises(buffer) {
            file.read_to_end(buffer)?;
        }
        Ok(GmonFile::read(buffer)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Files<'_> {
    /// Each thread folds a run of the files, and the runs are joined in order.
    pub(crate) fn fold<T: Send>(
        &self,
        empty: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, &Path, GmonFile) -> Result<()> + Sync,
        mut join: impl FnMut(&mut T, T) -> Result<()>,
    ) -> Result<T> {
        let fold = |paths: &[&Path]| {
            let (mut sum, mut buffer) = (empty(), Vec::new());
            for &path in paths {
                add(&mut sum, path, read_into(path, &mut buffer)?)?;
            }
            Ok(sum)
        };
        const WORTH_A_THREAD: usize = 8;
        if self.paths.len() <= WORTH_A_THREAD {
            return fold(self.paths);
        }
        let run = self.paths.len().div_ceil(rayon::current_num_threads()).max(WORTH_A_THREAD);
        let sums: Vec<Result<T>> = self.paths.par_chunks(run).map(fold).collect();
        sums.into_iter().try_fold(empty(), |mut all, sum| join(&mut all, sum?).map(|()| all))
    }
}
