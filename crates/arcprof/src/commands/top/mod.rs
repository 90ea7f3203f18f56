//! `arcprof top`
//!
//! This thread only empties the kernel's buffers. Another names the samples and shows them.

mod capture;
mod plain;
mod recording;
mod screen;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use arcprof_annotate::{Annotator, PathMapping};
use arcprof_collect::{History, downloads};
use arcprof_linux::launch::exit_code;
use arcprof_linux::procfs;
use arcprof_output::Destination;
use arcprof_profile::analysis::Sort;
use arcprof_profile::{Id, MetricId};
use arcprof_record::{Options, Session};
use arcprof_tui::{Browser, Query, Settings, Tab};
use clap::builder::{OsStringValueParser, TypedValueParser};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::report::sort_parser;
use crate::input::{DEFAULT_FILE, await_downloads};
use crate::output;
use crate::sampling::Sampling;

use capture::Capture;
use recording::{Closed, Message, Recording};
use screen::Screen;

const FIRST_REFRESH: Duration = Duration::from_millis(300);
const LINGER: Duration = Duration::from_millis(20);
/// How long a program may take to end before we say that we are waiting for it.
const PATIENCE: Duration = Duration::from_secs(1);

/// Show the hottest functions live
#[derive(clap::Args)]
#[command(arg_required_else_help = true, override_usage = crate::target::usage("top"))]
#[command(after_help = "Examples:\n  arcprof top -- ./prog input.txt\n  arcprof top -p 1234\n  \
    arcprof top --batch --interval 10 -- ./server > load.txt\n\nPress ? for the keys.")]
pub struct Args {
    /// Print one table after another, as happens when the output is not a terminal
    #[arg(short, long)]
    batch: bool,

    /// Seconds between refreshes
    #[arg(long, value_name = "S", default_value = "1", value_parser = |text: &str| seconds(text, 0.05))]
    interval: Duration,

    /// Seconds after which a sample counts half; with 0 none fades
    #[arg(long, value_name = "S", default_value = "5", value_parser = |text: &str| seconds(text, 0.0))]
    half_life: Duration,

    /// The column to order by
    #[arg(long, default_value = "self", value_parser = sort_parser())]
    sort: Sort,

    /// List only the functions that this text names, or whose name or module holds it
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Rows in each printed table, or all with 0
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: usize,

    /// Save the profile here at the end, and with the w key [default for the key: arcprof.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Source that was compiled under the folder OLD is now under NEW; repeat for several
    #[arg(long, value_name = "OLD=NEW", value_parser = OsStringValueParser::new().try_map(PathMapping::parse))]
    source_map: Vec<PathMapping>,

    #[command(flatten)]
    sampling: Sampling,
}

fn seconds(text: &str, least: f64) -> Result<Duration, String> {
    let number = text.parse().ok().filter(|number| (least..=1e6).contains(number));
    number
        .map(Duration::from_secs_f64)
        .ok_or(format!("give a number of seconds from {least} to 1000000"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.sampling.options(Vec::new(), None, Default::default())?;
    // A file that cannot be written is an error before the program starts.
    let claim = |path| output::claim_profile(path, args.sampling.command());
    let destination = args.output.as_deref().map(claim).transpose()?;
    downloads::begin();
    let is_live = !args.batch && arcprof_tui::is_usable();
    let (capture, mut session) = if is_live && !args.sampling.command().is_empty() {
        let (capture, session) = Capture::around(|| Session::start(&options, &|_| ()))?;
        (Some(capture), session?)
    } else {
        (None, Session::start(&options, &|note| output::say(note))?)
    };

    let (sender, messages) = mpsc::channel();
    let is_closed = AtomicBool::new(false);
    let viewer =
        Viewer { args: &args, options: &options, capture: capture.as_ref(), is_closed: &is_closed };
    let keys = is_live.then(|| sender.clone());
    let outcome = std::thread::scope(|scope| {
        let viewer = scope.spawn(move || viewer.run(&messages, keys, destination));
        sample(&mut session, args.interval, &sender, || {
            is_closed.load(Relaxed) || viewer.is_finished()
        });
        while !viewer.is_finished() && (session.holds_threads() || session.has_running_command()) {
            session.linger(LINGER);
        }
        viewer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });

    let is_stopped = session.has_running_command() && !matches!(outcome, Ok(Closed::ByItself));
    if is_stopped {
        for pid in procfs::descendants(std::process::id()) {
            _ = kill(Pid::from_raw(pid as i32), Signal::SIGTERM);
        }
    }
    wait_for_command(&mut session);
    drop(capture);
    outcome?;
    let code = session.status().map_or(0, exit_code);
    Ok(if is_stopped && code == 128 + Signal::SIGTERM as u8 { 0 } else { code }.into())
}

fn sample(
    session: &mut Session,
    interval: Duration,
    sender: &Sender<Message>,
    is_closed: impl Fn() -> bool,
) {
    let mut due = Instant::now() + interval.min(FIRST_REFRESH);
    while session.pump() && !is_closed() {
        if Instant::now() >= due {
            due = Instant::now() + interval;
            _ = sender.send(Message::Batch(session.take_batch()));
        }
    }
    _ = sender.send(Message::Last(session.take_last_batch(), session.status()));
}

struct Viewer<'a> {
    args: &'a Args,
    options: &'a Options,
    capture: Option<&'a Capture>,
    is_closed: &'a AtomicBool,
}

impl Viewer<'_> {
    /// With a sender for `keys`, takes over the terminal.
    fn run(
        self,
        messages: &Receiver<Message>,
        keys: Option<Sender<Message>>,
        destination: Option<Destination>,
    ) -> Result<Closed> {
        let (args, search) = (self.args, &self.options.debug_search);
        let history = History::new(search.clone(), args.half_life);
        let mut recording =
            Recording { history, has_begun: false, has_ended: false, status: None, destination };
        let filter = args.filter.clone().unwrap_or_default();
        let closed = if let Some(keys) = keys {
            let annotator = Annotator::new(arcprof_annotate::Options {
                search: search.clone(),
                source_map: args.source_map.clone(),
                is_live: true,
                ..Default::default()
            });
            let file = args.output.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
            let output = || program_output(self.capture);
            let browser = Browser::new(Settings {
                annotator,
                metric: MetricId::from_index(0),
                tab: Tab::Table,
                sort: args.sort,
                search: filter,
                shows_inlined: false,
                is_filtered: false,
                output: Some(&output),
            });
            Screen::new(&mut recording, browser, file).run(messages, keys)
        } else {
            let (sort, filter, limit) = (args.sort, Query::new(&filter), args.limit);
            plain::run(&mut recording, messages, &plain::Listing { sort, filter, limit })
        };
        self.is_closed.store(true, Relaxed);
        self.capture.inspect(|capture| capture.release());
        if let Some(file) = &args.output {
            while !recording.has_ended
                && let Ok(message) = messages.recv()
            {
                recording.take(message);
            }
            let saved = recording.save(file, |profile| profile)?;
            if let Some(rename) = await_downloads(search) {
                recording.save(file, rename)?;
            }
            output::say(saved);
        }
        closed
    }
}

fn program_output(capture: Option<&Capture>) -> Vec<String> {
    match capture.map(Capture::lines) {
        None => vec!["Output is shown only for a command that `top` started.".into()],
        Some(lines) if lines.is_empty() => {
            vec!["The program has written nothing to this terminal.".into()]
        }
        Some(lines) => lines,
    }
}

fn wait_for_command(session: &mut Session) {
    let mut since = Some(Instant::now());
    while session.has_running_command() {
        session.linger(LINGER);
        if since.take_if(|since| since.elapsed() > PATIENCE).is_some() {
            output::say("Waiting for the program to end.");
        }
    }
}
