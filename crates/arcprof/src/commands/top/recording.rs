//! What the thread that shows the tables is told, and what it keeps of that.

use std::path::Path;
use std::process::ExitStatus;

use anyhow::Result;
use arcprof_collect::{Batch, History};
use arcprof_output::{Destination, failed_to_start};
use arcprof_profile::Profile;
use arcprof_profile::formats::native;
use arcprof_profile::text::counted;
use arcprof_tui::{Input, Snapshot};

use crate::output;

pub enum Message {
    Batch(Batch),
    /// With the status of the command, if it has ended.
    Last(Batch, Option<ExitStatus>),
    Input(Input),
}

impl From<Input> for Message {
    fn from(input: Input) -> Self {
        Self::Input(input)
    }
}

/// Why the tables stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    /// The user or the reader has had enough.
    OnRequest,
    /// The sampling ended, or a signal came that the command has had too.
    ByItself,
}

pub struct Recording {
    pub history: History,
    /// Before the first batch, the history has no events.
    pub has_begun: bool,
    pub has_ended: bool,
    pub status: Option<ExitStatus>,
    /// Claimed at the start, or else when it is first saved to.
    pub destination: Option<Destination>,
}

impl Recording {
    /// Adds the samples, if the message has any.
    pub fn take(&mut self, message: Message) {
        match message {
            Message::Batch(batch) => self.history.add(batch),
            Message::Last(batch, status) => {
                self.history.add(batch);
                (self.has_ended, self.status) = (true, status);
            }
            Message::Input(_) => return,
        }
        self.has_begun = true;
    }

    pub fn snapshot(&self, is_recent: bool) -> Snapshot {
        let history = &self.history;
        let mut snapshot = Snapshot::live(history.whole(), history.recent(), history.half_life);
        snapshot.show_recent(is_recent);
        snapshot
    }

    /// Returns a sentence for the user.
    pub fn save(&mut self, path: &Path, rename: impl Fn(Profile) -> Profile) -> Result<String> {
        let profile = rename(self.history.whole());
        anyhow::ensure!(!profile.metrics.is_empty(), "nothing has been sampled yet");
        let samples = profile.samples.rows().iter().map(|sample| sample.amount.samples).sum();
        let destination = match &mut self.destination {
            Some(destination) => destination,
            none => none.insert(output::claim_profile(path, &[])?),
        };
        if destination.displaces_output()
            && self.status.is_some_and(|status| failed_to_start(status, &profile, samples))
        {
            return Ok(destination.left_as_it_was().to_string());
        }
        output::replace(destination, |out| Ok(out.write_all(&native::write(&profile)?)?))?;
        Ok(format!("Saved {} to {}.", counted(samples, "sample"), destination.name().display()))
    }
}
