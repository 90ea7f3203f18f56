//! Records a session to a file.

use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_profile::Profile;

use crate::journal::Journal;
use crate::{Assembler, Batch, Options, Session};

/// The most that a killed recorder loses. The first checkpoints come sooner.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_CHECKPOINT: Duration = Duration::from_millis(500);

pub struct Recording {
    /// What was written, without its timeline and threads. `None` if writing failed, which the
    /// program survives.
    pub profile: Option<Profile>,
    /// Of the command, if one was run.
    pub status: Option<ExitStatus>,
}

/// `say` gets what the user should know while the program runs. A command is always waited for.
pub fn record(options: &Options, output: &Path, say: &dyn Fn(&str)) -> Result<Recording> {
    let journal = Journal::create(output)?;
    let mut session = Session::start(options, say)?;
    if options.duration.is_none() && !session.has_running_command() {
        say("Recording; press Ctrl-C to finish.");
    }

    // Reading symbols can take seconds, during which the kernel's buffers would overflow.
    let (sender, batches) = mpsc::channel();
    let assembler = Assembler::new(options.debug_search.clone());
    let writer = std::thread::spawn(move || write_batches(&batches, assembler, journal));

    let (mut checkpoint, mut interval) = (Instant::now(), FIRST_CHECKPOINT);
    while session.pump() && !writer.is_finished() {
        if checkpoint.elapsed() >= interval {
            (checkpoint, interval) = (Instant::now(), CHECKPOINT_INTERVAL.min(interval * 2));
            _ = sender.send((session.take_batch(), false));
        }
    }
    _ = sender.send((session.take_last_batch(), true));
    drop(sender);
    while session.holds_threads() && !writer.is_finished() {
        session.linger(Duration::from_millis(1));
    }
    let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let profile = written.inspect_err(|error| say(&format!("{error:#}"))).ok();

    if session.has_running_command() {
        say("The recording has ended; waiting for the program to end too.");
    }
    while session.has_running_command() {
        session.linger(Duration::from_millis(100));
    }
    Ok(Recording { profile, status: session.status() })
}

fn write_batches(
    batches: &mpsc::Receiver<(Batch, bool)>,
    mut assembler: Assembler,
    mut journal: Journal,
) -> Result<Profile> {
    for (batch, is_last) in batches {
        assembler.add(batch);
        journal.append(&mut assembler.builder, is_last)?;
    }
    let profile = journal.into_profile(std::mem::take(&mut assembler.builder));
    // Freeing every symbol would only delay the exit.
    std::mem::forget(assembler);
    Ok(profile)
}
