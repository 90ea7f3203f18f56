//! The options of `record` for a recording in windows, and where those go.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arcprof_linux::launch::{command_line, exit_code};
use arcprof_linux::signals;
use arcprof_output::windows::WindowFolder;
use arcprof_profile::text::counted;
use arcprof_profile::{Id, MetricId, Profile};
use arcprof_push::{Endpoint, Pusher, Secrets, Server};
use arcprof_record::{Options, WindowStore, record_windows};
use clap::error::ErrorKind;

use crate::output;
use crate::sampling::positive_seconds;

const DEFAULT_FOLDER: &str = "arcprof.windows";
const PUSH_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_WINDOW: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Continuous profiling")]
#[command(group = clap::ArgGroup::new("in_windows").multiple(true))]
pub struct Continuous {
    /// Write a profile every S seconds, into the folder that -o names [default: arcprof.windows]
    #[arg(long, value_name = "S", value_parser = window_length, group = "in_windows")]
    every: Option<Duration>,

    /// Keep only the newest N windows in the folder
    #[arg(long, value_name = "N", requires = "in_windows")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,

    /// Send each window to otlp+http://HOST:4318 or pyroscope+http://HOST:4040, or so with https
    ///
    /// otlp alone takes the address from OTEL_EXPORTER_OTLP_ENDPOINT. Without --every, a window
    /// lasts 10 seconds.
    // It is parsed later, since clap would repeat a URL with a password in its error.
    #[arg(long, value_name = "URL", group = "in_windows")]
    push: Option<String>,

    /// Add the HTTP headers in this file, such as a token, to each request
    #[arg(long, value_name = "FILE", requires = "push")]
    push_headers: Option<PathBuf>,
}

fn window_length(text: &str) -> Result<Duration, &'static str> {
    let length = Some(positive_seconds(text)?).filter(|&it| it >= SHORTEST_WINDOW);
    length.ok_or("give at least 0.01 seconds")
}

impl Continuous {
    /// `None` for a recording into one file.
    pub fn window_length(&self) -> Option<Duration> {
        self.every.or(self.push.as_ref().map(|_| PUSH_INTERVAL))
    }

    pub fn record(
        &self,
        options: &Options,
        every: Duration,
        folder: Option<&Path>,
        is_quiet: bool,
    ) -> Result<ExitCode> {
        let (path, server) = (folder.unwrap_or(DEFAULT_FOLDER.as_ref()), self.server()?);
        let say = |note: &str| output::say(note);
        let folder = WindowFolder::claim(path, self.keep.map(|keep| keep as usize), say)?;
        let pusher = server.map(|server| Pusher::start(server, path, say)).transpose()?;
        let (windows, samples, failures, secrets) = Default::default();
        let store = Store { folder, pusher, secrets, windows, samples, failures };
        let recording = record_windows(options, every, store, &say)?;
        let code = recording.status.map_or(0, exit_code).max(recording.lacks_probes.into());
        let Some(Store { folder: _locked, pusher, windows, samples, failures, .. }) =
            recording.written
        else {
            return Ok(code.max(1).into());
        };
        if let Some(pusher) = pusher {
            let requests = signals::requests();
            let (summary, is_short) = pusher.finish(|| signals::requests() != requests);
            if is_short || !is_quiet {
                output::say(summary);
            }
        }
        if !is_quiet {
            let (windows, samples) = (counted(windows, "window"), counted(samples, "sample"));
            let name = command_line(&[path.into()]);
            output::say(format_args!(
                "Wrote {windows} with {samples} to {name}. Next: arcprof report {name}"
            ));
        }
        Ok(code.max((failures > 0).into()).into())
    }

    fn server(&self) -> Result<Option<Server>> {
        let Some(url) = &self.push else { return Ok(None) };
        let endpoint = Endpoint::parse(url).unwrap_or_else(|error| {
            clap::Error::raw(ErrorKind::ValueValidation, format!("{error:#}\n")).exit()
        });
        Server::new(endpoint, self.push_headers.as_deref()).map(Some)
    }
}

struct Store {
    folder: WindowFolder,
    pusher: Option<Pusher>,
    /// As they were when the headers could last be read.
    secrets: Option<Secrets>,
    windows: u64,
    samples: u64,
    failures: u64,
}

impl WindowStore for Store {
    /// A full disk may be freed, so the recording goes on.
    fn store(&mut self, window: Profile) {
        let samples = window.total_of(MetricId::from_index(0)).samples;
        match self.write(window) {
            Ok(()) => (self.windows, self.samples) = (self.windows + 1, self.samples + samples),
            Err(error) => {
                self.failures += 1;
                output::say(format_args!("{error:#}. Windows lost so far: {}.", self.failures));
            }
        }
    }
}

impl Store {
    fn write(&mut self, mut window: Profile) -> Result<()> {
        let current = self.pusher.as_ref().and_then(|pusher| pusher.server().secrets().ok());
        self.secrets = current.or(self.secrets.take());
        self.secrets.iter().for_each(|secrets| hide(secrets, &mut window));
        let (file, removed) = self.folder.write(&window)?;
        let Some(pusher) = &self.pusher else { return file.publish().map(drop) };
        pusher.forget(&removed);
        let is_empty = window.samples.is_empty() && window.arcs.is_empty();
        if is_empty { file.publish().map(drop) } else { pusher.add(file) }
    }
}

/// A shell or `sudo` that has set the variables has them in its command line.
fn hide(secrets: &Secrets, window: &mut Profile) {
    window.run.command = secrets.hidden_in(&window.run.command);
    for id in window.threads.ids() {
        let line = &mut window.threads[id].command_line;
        *line = Arc::from(secrets.hidden_in(line));
    }
}
