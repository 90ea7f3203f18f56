//! The native file of a recording, which is readable after each chunk.

use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use arcprof_profile::formats::native::{self, Encoder};
use arcprof_profile::{Id, Profile, ProfileBuilder, Sample, ThreadId};

use crate::destination::{Destination, cannot_write};

pub(crate) struct Journal {
    destination: Destination,
    encoder: Encoder,
    length: u64,
    /// The samples and calls of all chunks, without the times and threads, of which there is no end.
    totals: ProfileBuilder,
}

impl Journal {
    /// The file at `path` is not touched until there is a chunk to replace it with.
    pub fn create(path: &Path) -> Result<Self> {
        let (destination, length) = (Destination::create(path)?, native::HEADER_SIZE as u64);
        ensure!(
            destination.file().stream_position().is_ok(),
            "cannot write {}: a recording is updated in place, which a pipe or terminal does not allow; name a file with -o",
            path.display()
        );
        let journal = Self {
            destination,
            encoder: Encoder::default(),
            length,
            totals: ProfileBuilder::default(),
        };
        journal.write(&native::header(length, false), 0)?;
        Ok(journal)
    }

    /// Moves the builder's measurements to the file. After an error, append no more.
    pub fn append(&mut self, builder: &mut ProfileBuilder, is_last: bool) -> Result<()> {
        let profile = builder.profile();
        let chunk = self.encoder.chunk(profile)?;
        for &sample in profile.samples.rows() {
            self.totals.add_sample(Sample { thread: ThreadId::from_index(0), ..sample });
        }
        profile.arcs.iter().for_each(|&arc| self.totals.add_arc(arc));
        builder.clear_measurements();

        self.write(&chunk, self.length)?;
        self.length += chunk.len() as u64;
        self.write(&native::header(self.length, is_last), 0)?;
        self.destination.publish()
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let path = self.destination.path().display();
        let written = self.destination.file().write_all_at(bytes, offset);
        Ok(written.map_err(|cause| cannot_write(path, cause))?)
    }

    /// What the file holds, but for the timeline and which thread each sample is of.
    pub fn into_profile(self, builder: ProfileBuilder) -> Profile {
        let Profile { samples, arcs, .. } = self.totals.finish();
        Profile { samples, arcs, ..builder.finish() }
    }
}
