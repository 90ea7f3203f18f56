//! Adds up the profiles that several threads read.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, anyhow};
use arcprof_profile::Profile;
use arcprof_profile::analysis::{Merger, Units};
use arcprof_profile::formats::check_limits;

/// Each partial sum may come to hold every distinct stack, so there are only a few.
const PARTIAL_SUMS: usize = 8;

pub struct Sum {
    /// The first profile's file and units, which all others must share.
    expected: OnceLock<(PathBuf, Units)>,
    first: OnceLock<Profile>,
    partial: [Mutex<Merger>; PARTIAL_SUMS],
    new_merger: fn() -> Merger,
}

impl Sum {
    pub fn new(new_merger: fn() -> Merger) -> Self {
        let partial = std::array::from_fn(|_| Mutex::new(new_merger()));
        Self { expected: OnceLock::new(), first: OnceLock::new(), partial, new_merger }
    }

    pub fn add(&self, path: &Path, profile: Profile) -> Result<()> {
        let units = Units::of(&profile);
        let (first_path, expected) = self.expected.get_or_init(|| (path.into(), units.clone()));
        expected.check(&units).map_err(|unlike| {
            let (path, unlike) = (path.display(), unlike.beside(&first_path.display().to_string()));
            anyhow!("cannot add {path}: {unlike}; add up only files that were recorded alike")
        })?;
        if let Err(profile) = self.first.set(profile) {
            let partial = &self.partial[rayon::current_thread_index().unwrap_or(0) % PARTIAL_SUMS];
            partial.lock().expect("merging does not panic").add(&profile)?;
        }
        Ok(())
    }

    /// Leaves a single profile as it is.
    pub fn finish(mut self) -> Result<Profile> {
        let is_single = self.partial.iter_mut().flat_map(Mutex::get_mut).all(|sum| sum.is_empty());
        if is_single { self.take_first() } else { self.merged() }
    }

    pub fn merged(mut self) -> Result<Profile> {
        let first = self.take_first()?;
        let mut partial =
            self.partial.into_iter().flat_map(Mutex::into_inner).filter(|sum| !sum.is_empty());
        let mut whole = partial.next().unwrap_or_else(self.new_merger);
        whole.add(&first)?;
        partial.try_for_each(|sum| whole.add(&sum.finish()))?;
        let whole = whole.finish();
        check_limits(&whole).context("cannot use the sum of the files")?;
        Ok(whole)
    }

    fn take_first(&mut self) -> Result<Profile> {
        self.first.take().context("the files hold no profile")
    }
}
