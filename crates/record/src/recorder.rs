//! Records a session to a file.

use std::process::ExitStatus;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_collect::{Assembler, Batch};
use arcprof_output::Destination;
use arcprof_profile::Caveat;

use crate::journal::{Journal, Written};
use crate::{Options, Session, Target};

/// The most that a killed recorder loses. The first checkpoints come sooner.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_CHECKPOINT: Duration = Duration::from_millis(500);
/// V8 writes its jitdump only when two megabytes have gathered.
const LONGEST_WAIT_FOR_NAMES: Duration = Duration::from_secs(30);

pub struct Recording {
    /// `None` if the command did not start, or if writing failed, which the program survives.
    pub written: Option<Written>,
    /// Of the command, if one was run.
    pub status: Option<ExitStatus>,
    /// A specification has found no site.
    pub lacks_probes: bool,
    /// The caveats that the user was told at the start.
    pub said: Vec<Caveat>,
}

enum Message {
    Checkpoint(Batch),
    /// With the status of the command, if it has ended.
    Last(Batch, Option<ExitStatus>),
}

/// `say` gets what the user should know while the program runs. A command is always waited for.
pub fn record(
    options: &Options,
    output: Destination,
    say: &(dyn Fn(&str) + Sync),
) -> Result<Recording> {
    if matches!(options.target, Target::Command(_)) {
        return record_here(options, output, say);
    }
    // A process that runs on is let go when this thread ends, however long our caller then takes.
    let outcome = std::thread::scope(|it| it.spawn(|| record_here(options, output, say)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn record_here(options: &Options, output: Destination, say: &dyn Fn(&str)) -> Result<Recording> {
    let journal = Journal::new(output)?;
    let mut session = Session::start(options, say)?;
    if options.duration.is_none() && !session.has_running_command() {
        say("Recording; press Ctrl-C to finish.");
    }

    // Reading symbols can take seconds, during which the kernel's buffers would overflow.
    let (sender, batches) = mpsc::channel();
    let mut assembler = Assembler::new(options.debug_search.clone());
    assembler.patience_ns = LONGEST_WAIT_FOR_NAMES.as_nanos() as u64;
    let writer = std::thread::spawn(move || write_batches(&batches, assembler, journal));

    let (mut checkpoint, mut interval) = (Instant::now(), FIRST_CHECKPOINT);
    while session.pump() && !writer.is_finished() {
        if checkpoint.elapsed() >= interval {
            (checkpoint, interval) = (Instant::now(), CHECKPOINT_INTERVAL.min(interval * 2));
            _ = sender.send(Message::Checkpoint(session.take_batch()));
        }
    }
    if let Err(error) = session.check_probes() {
        drop(sender);
        _ = writer.join();
        return Err(error);
    }
    _ = sender.send(Message::Last(session.take_last_batch(), session.status()));
    drop(sender);
    while session.holds_threads() && !writer.is_finished() {
        session.linger(Duration::from_millis(1));
    }
    let written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let written = written.inspect_err(|error| say(&format!("{error:#}"))).ok();

    if session.has_running_command() {
        say("The recording has ended; waiting for the program to end too.");
    }
    while session.has_running_command() {
        session.linger(Duration::from_millis(100));
    }
    let lacks_probes = session.lacks_probes();
    Ok(Recording {
        written,
        lacks_probes,
        status: session.status(),
        said: std::mem::take(&mut session.said),
    })
}

fn write_batches(
    batches: &mpsc::Receiver<Message>,
    mut assembler: Assembler,
    mut journal: Journal,
) -> Result<Written> {
    let (batch, status) = loop {
        match batches.recv()? {
            Message::Checkpoint(batch) => assembler.add(batch),
            Message::Last(batch, status) => break (batch, status),
        }
        journal.append(&mut assembler.builder, assembler.provisional.take(), false)?;
    };
    assembler.add(batch);
    journal.append(&mut assembler.builder, assembler.provisional.take(), true)?;
    let late_names = assembler.late_names();
    let written = journal.finish(std::mem::take(&mut assembler.builder), late_names, status);
    // Freeing every symbol would only delay the exit.
    std::mem::forget(assembler);
    written
}
