//! Runs a session, while another thread names and writes its batches.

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
/// In a long window, what is over is forgotten this often.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

pub struct Recording<T = Written> {
    /// `None` if the command did not start, or if writing failed, which the program survives.
    pub written: Option<T>,
    /// Of the command, if one was run.
    pub status: Option<ExitStatus>,
    /// A specification has found no site.
    pub lacks_probes: bool,
    /// The caveats that the user was told at the start.
    pub said: Vec<Caveat>,
}

pub(crate) enum Message {
    Checkpoint(Batch),
    WindowEnd(Batch),
    /// With the status of the command, if it has ended.
    Last(Batch, Option<ExitStatus>),
}

/// `say` gets what the user should know while the program runs. A command is always waited for.
pub fn record(
    options: &Options,
    output: Destination,
    say: &(dyn Fn(&str) + Sync),
) -> Result<Recording> {
    let journal = Journal::new(output)?;
    run(options, None, |batches, assembler| write_batches(batches, assembler, journal), say)
}

/// With `every`, a window ends each time that so much has been recorded.
pub(crate) fn run<T: Send + 'static>(
    options: &Options,
    every: Option<Duration>,
    write: impl FnOnce(&mpsc::Receiver<Message>, Assembler) -> Result<T> + Send + 'static,
    say: &(dyn Fn(&str) + Sync),
) -> Result<Recording<T>> {
    if matches!(options.target, Target::Command(_)) {
        return run_here(options, every, write, say);
    }
    // A process that runs on is let go when this thread ends, however long our caller then takes.
    let outcome = std::thread::scope(|it| it.spawn(|| run_here(options, every, write, say)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn run_here<T: Send + 'static>(
    options: &Options,
    every: Option<Duration>,
    write: impl FnOnce(&mpsc::Receiver<Message>, Assembler) -> Result<T> + Send + 'static,
    say: &dyn Fn(&str),
) -> Result<Recording<T>> {
    let mut session = Session::start(options, say)?;
    if options.duration.is_none() && !session.has_running_command() {
        say("Recording; press Ctrl-C to finish.");
    }

    // Reading symbols can take seconds, during which the kernel's buffers would overflow.
    let (sender, batches) = mpsc::channel();
    let mut assembler = Assembler::new(options.debug_search.clone());
    assembler.patience_ns = LONGEST_WAIT_FOR_NAMES.as_nanos() as u64;
    assembler.given_labels = options.labels.clone();
    let writer = std::thread::spawn(move || write(&batches, assembler));

    let (mut checkpoint, mut interval) = (Instant::now(), FIRST_CHECKPOINT);
    let (mut window_end, mut renewal) = (every, Instant::now());
    while session.pump() && !writer.is_finished() {
        let recorded = session.recorded();
        // The last window ends with the recording.
        let is_due =
            |&end: &Duration| end <= recorded && options.duration.is_none_or(|it| end < it);
        let message = if window_end.as_ref().is_some_and(is_due) {
            window_end = every.map(|every| next_multiple(recorded, every));
            Message::WindowEnd(session.take_last_batch_of_window())
        } else if checkpoint.elapsed() >= interval {
            Message::Checkpoint(session.take_batch())
        } else {
            continue;
        };
        (checkpoint, interval) = (Instant::now(), CHECKPOINT_INTERVAL.min(interval * 2));
        let is_window_over = matches!(message, Message::WindowEnd(_));
        if is_window_over || (every.is_some() && renewal.elapsed() >= RENEWAL_INTERVAL) {
            session.forget_the_past();
            renewal = checkpoint;
        }
        _ = sender.send(message);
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

/// Windows keep their rhythm, however late one has ended.
fn next_multiple(time: Duration, every: Duration) -> Duration {
    Duration::from_nanos_u128((time.as_nanos() / every.as_nanos() + 1) * every.as_nanos())
}

fn write_batches(
    batches: &mpsc::Receiver<Message>,
    mut assembler: Assembler,
    mut journal: Journal,
) -> Result<Written> {
    let (batch, status) = loop {
        match batches.recv()? {
            Message::Checkpoint(batch) | Message::WindowEnd(batch) => assembler.add(batch),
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
