//! Standard input and pipes as files, which the readers can open again and seek in.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::format::{Format, head};

/// The files that stand in for pipes, each with the name that the user knows.
#[derive(Default)]
pub struct Piped(Vec<(File, String)>);

impl Piped {
    /// `path` itself, unless it is `-` or a pipe.
    pub fn readable(&mut self, path: &Path) -> Result<PathBuf> {
        let (opened, name) = if path == Path::new("-") {
            (io::stdin().as_fd().try_clone_to_owned().map(File::from), "standard input".into())
        } else if path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
            (File::open(path), path.display().to_string())
        } else {
            return Ok(path.into());
        };
        let file = opened.map_err(Into::into).and_then(seekable);
        let file = file.with_context(|| format!("cannot read {name}"))?;
        let path = path_of(&file);
        self.0.push((file, name));
        Ok(path.into())
    }

    /// Puts the user's names in place of those of the copies.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if crate::output::is_closed_pipe(&error) {
            return error;
        }
        // Backwards, since descriptor 31 begins like descriptor 3.
        self.0.iter().rfold(error, |error, (file, name)| {
            anyhow!(format!("{error:#}").replace(&path_of(file), name))
        })
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The copy has no name, so that nothing is left behind however we end.
fn seekable(input: File) -> Result<File> {
    ensure!(!input.is_terminal(), "it is a terminal; pipe a profile in, or name a file");
    if input.metadata()?.is_file() {
        return Ok(input);
    }
    // What is no profile may be endless.
    let head = head(&input)?;
    Format::of_head(&head)?;
    log::debug!("a pipe can be read only once; copying it to a temporary file");
    let copy = tempfile::tempfile()
        .and_then(|mut copy| io::copy(&mut head.chain(input), &mut copy).map(|_| copy));
    let folder = std::env::temp_dir();
    copy.map_err(|cause| {
        anyhow!("cannot copy it to {}: {cause}; name another folder in TMPDIR", folder.display())
    })
}
