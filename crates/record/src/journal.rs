//! The native file of a recording, which is readable after each chunk.

use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use arcprof_collect::LateNames;
use arcprof_output::{Destination, cannot_write, failed_to_start, is_start_up};
use arcprof_profile::formats::native::{self, Encoder};
use arcprof_profile::{Id, Intercepted, Profile, ProfileBuilder, Sample, ThreadId, TimedCalls};

/// Until then, a command that has done next to nothing may yet turn out not to start.
const START_UP_NS: u64 = 3_000_000_000;

pub(crate) struct Journal {
    destination: Destination,
    encoder: Encoder,
    length: u64,
    samples: u64,
    /// The samples and calls of all chunks, without the times and threads, of which there is no end.
    totals: ProfileBuilder,
}

impl Journal {
    pub fn new(destination: Destination) -> Result<Self> {
        let length = native::HEADER_SIZE as u64;
        ensure!(
            destination.file().stream_position().is_ok(),
            "cannot write {}: a recording is updated in place, which a pipe or terminal does not allow; name a file with -o",
            destination.path().display()
        );
        let journal = Self {
            destination,
            encoder: Encoder::default(),
            length,
            samples: 0,
            totals: ProfileBuilder::default(),
        };
        journal.write(&native::header(length, false), 0)?;
        Ok(journal)
    }

    /// Moves the builder's measurements to the file. After an error, append no more.
    pub fn append(
        &mut self,
        builder: &mut ProfileBuilder,
        provisional: Option<Vec<Sample>>,
        is_last: bool,
    ) -> Result<()> {
        self.encoder.provisional = provisional;
        let profile = builder.profile();
        let chunk = self.encoder.chunk(profile)?;
        for &sample in profile.samples.rows() {
            // A program that fails to start allocates too.
            if Intercepted::of(&profile.metrics[sample.metric]).is_none() {
                self.samples += sample.amount.samples;
            }
            self.totals.add_sample(Sample {
                thread: ThreadId::from_index(0),
                labels: None,
                ..sample
            });
        }
        profile.arcs.iter().for_each(|&arc| self.totals.add_arc(arc));
        for calls in &profile.timed_calls {
            let (thread, site, labels) = (ThreadId::from_index(0), None, None);
            self.totals.add_timed_calls(TimedCalls { thread, site, labels, ..calls.clone() });
        }
        builder.clear_measurements();

        self.write(&chunk, self.length)?;
        self.length += chunk.len() as u64;
        self.write(&native::header(self.length, is_last), 0)?;
        let profile = builder.profile();
        let may_not_start = profile.run.wall_ns < START_UP_NS && is_start_up(profile, self.samples);
        if is_last || (may_not_start && self.destination.displaces_output()) {
            return Ok(());
        }
        self.destination.publish()
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let path = self.destination.path().display();
        let written = self.destination.file().write_all_at(bytes, offset);
        Ok(written.map_err(|cause| cannot_write(path, cause))?)
    }

    /// Call it after the last chunk, with the status of the command if that has ended.
    pub fn finish(
        mut self,
        builder: ProfileBuilder,
        late_names: LateNames,
        status: Option<ExitStatus>,
    ) -> Result<Written> {
        let profile = self.totals.finish_with(builder.finish());
        if self.destination.displaces_output()
            && status.is_some_and(|status| failed_to_start(status, &profile, self.samples))
        {
            return Err(self.destination.left_as_it_was());
        }
        self.destination.finish()?;
        Ok(Written { profile, late_names, destination: self.destination })
    }
}

pub struct Written {
    /// What the file holds, but for the timeline and for threads, labels and the callers of probes.
    pub profile: Profile,
    /// What the file lacks.
    pub late_names: LateNames,
    pub destination: Destination,
}
