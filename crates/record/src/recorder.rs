//! Records a session to a file.

use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_profile::Profile;

use crate::journal::Journal;
use crate::{Assembler, Batch, Options, Session};

/// The most that a killed recorder loses.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Recording {
    /// What was written, without its timeline; or why writing stopped, which the program survives.
    pub profile: Result<Profile>,
    /// Of the command, if one was run to its end.
    pub status: Option<ExitStatus>,
}

/// `say` gets what the user should know while the program runs.
pub fn record(options: &Options, output: &Path, say: &dyn Fn(&str)) -> Result<Recording> {
    let journal = Journal::create(output)?;
    let mut session = Session::start(options, say)?;

    // Reading symbols can take seconds, during which the kernel's buffers would overflow.
    let (sender, batches) = mpsc::channel();
    let assembler = Assembler::new(options.debug_search.clone());
    let writer = std::thread::spawn(move || write_batches(&batches, assembler, journal));

    let mut checkpoint = Instant::now();
    while session.pump()? {
        if checkpoint.elapsed() >= CHECKPOINT_INTERVAL {
            checkpoint = Instant::now();
            _ = sender.send((session.take_batch(), false));
        }
    }
    _ = sender.send((session.take_last_batch(), true));
    let status = session.status();
    drop((sender, session));
    let profile = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    Ok(Recording { profile, status })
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
