//! Tells the formats of profiles apart by their content, and has what their readers share.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arcprof_formats::{folded, pprof};
use arcprof_profile::Profile;
use arcprof_profile::formats::{live, native};

/// Takes each profile that was read, with the file that it came from.
pub type Sink<'a> = &'a mut dyn FnMut(&Path, Profile) -> Result<()>;

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Native,
    Live,
    Perf,
    Folded,
    Pprof,
    Gmon,
}

impl Format {
    /// The surest signs come first; a BSD gmon file has the fewest.
    pub(super) const ALL: [Self; 6] =
        [Self::Native, Self::Live, Self::Perf, Self::Folded, Self::Pprof, Self::Gmon];

    /// Only a regular file is opened, since anything else may be readable only once.
    pub fn of(path: &Path) -> Result<Self> {
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "there is no such file; name a profile, or make one with `arcprof record -- COMMAND`"
            ),
            file => ensure!(file?.is_file(), "it is neither a file nor a pipe; name a profile"),
        }
        Self::of_head(&head(File::open(path)?)?)
    }

    pub(super) fn of_head(head: &[u8]) -> Result<Self> {
        ensure!(
            !head.is_empty(),
            "it is empty (0 bytes), with no header at offset 0; profile the program again"
        );
        ensure!(!head.starts_with(b"\x7fELF"), "it is a program, not a profile; pass it with -x");
        let format = Self::ALL.into_iter().find(|format| format.recognises(head));
        format
            .context("no known profile format begins at offset 0; it is damaged, or not a profile")
    }

    fn recognises(self, head: &[u8]) -> bool {
        match self {
            Self::Native => native::recognises(head),
            Self::Live => live::recognises(head),
            Self::Perf => arcprof_perfdata::recognises(head),
            Self::Folded => folded::recognises(head),
            Self::Pprof => pprof::recognises(head),
            Self::Gmon => arcprof_gmon::recognises(head),
        }
    }
}

/// The bytes by which a format is known.
pub(super) fn head(input: impl Read) -> std::io::Result<Vec<u8>> {
    const SIZE: usize = 4096;
    let mut head = Vec::with_capacity(SIZE);
    input.take(SIZE as u64).read_to_end(&mut head).map(|_| head)
}
