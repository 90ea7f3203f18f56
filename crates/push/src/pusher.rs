//! The queue of windows that wait on the disk, and the thread that sends them, oldest first.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arcprof_output::cannot_write;
use arcprof_output::windows::Unpublished;
use arcprof_profile::formats::native;
use arcprof_profile::text::{count, counted};
use nix::sys::signal::SigSet;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::answer::{Answer, Failure};
use crate::marks;
use crate::server::Server;

/// More than a day of windows of ten seconds.
const MOST_WAITING: usize = 10_000;
/// The pause after a failure doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LAST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);
/// After the recording: how long failures are retried, and how long windows are sent at all.
const LAST_RETRIES: Duration = Duration::from_secs(5);
const LAST_REQUESTS: Duration = Duration::from_secs(30);
const REMOVED: &str = "it was removed first, as by --keep";

#[derive(Clone)]
pub struct Pusher(Arc<Shared>);

struct Shared {
    server: Server,
    folder: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
    say: fn(&str),
}

#[derive(Default)]
struct State {
    /// Without the one that is being sent.
    waiting: VecDeque<PathBuf>,
    is_sending: bool,
    sent: u64,
    refused: u64,
    dropped: u64,
    /// When the recording ended.
    ended: Option<Instant>,
    has_stopped: bool,
}

impl Pusher {
    /// Begins with the windows that earlier recordings have left unsent in `folder`.
    pub fn start(server: Server, folder: &Path, say: fn(&str)) -> Result<Self> {
        let left = marks::marked_windows(folder);
        let left = left.with_context(|| format!("cannot read {}", folder.display()))?;
        let state = Mutex::new(State { waiting: left.into(), ..State::default() });
        let (folder, changed) = (folder.into(), Condvar::new());
        let shared = Arc::new(Shared { server, folder, state, changed, say });
        let its = shared.clone();
        std::thread::Builder::new().name("push".into()).spawn(move || {
            // A signal would break off a request that the server may have taken.
            _ = SigSet::all().thread_block();
            its.send_all();
            its.state.lock().has_stopped = true;
            its.changed.notify_all();
        })?;
        Ok(Self(shared))
    }

    pub fn server(&self) -> &Server {
        &self.0.server
    }

    /// Publishes the window and queues it. This never waits for the server.
    pub fn add(&self, window: Unpublished) -> Result<()> {
        // First, so that no window is ever there and forgotten.
        if let Err(cause) = marks::set(window.path()) {
            (self.0.say)(&cannot_write(self.0.folder.display(), cause).to_string());
        }
        let path = window.publish()?;
        let mut state = self.0.state.lock();
        state.waiting.push_back(path);
        let excess = state.waiting.len().saturating_sub(MOST_WAITING);
        for oldest in Vec::from_iter(state.waiting.drain(..excess)) {
            let cause = format!("{} newer ones wait", count(MOST_WAITING as u64));
            self.0.drop_window(&mut state, &oldest, &cause);
        }
        self.0.changed.notify_all();
        Ok(())
    }

    /// `--keep` has removed these windows.
    pub fn forget(&self, removed: &[PathBuf]) {
        let mut state = self.0.state.lock();
        for window in removed {
            if let Some(index) = state.waiting.iter().position(|it| it == window) {
                state.waiting.remove(index);
                self.0.drop_window(&mut state, window, REMOVED);
            }
        }
    }

    /// Gives the last windows some time, unless the user `is_impatient`. Returns a summary, and
    /// whether any window has not arrived.
    pub fn finish(self, is_impatient: impl Fn() -> bool) -> (String, bool) {
        const POLL: Duration = Duration::from_millis(20);
        let Shared { server, folder, state, changed, .. } = &*self.0;
        let (mut state, now) = (state.lock(), Instant::now());
        state.ended = Some(now);
        changed.notify_all();
        while !state.has_stopped && !is_impatient() && now.elapsed() < LAST_REQUESTS {
            changed.wait_for(&mut state, POLL);
        }
        let State { sent, refused, dropped, .. } = *state;
        let waiting = state.waiting.len() as u64 + u64::from(state.is_sending);
        let mut text = format!("Pushed {} to {}.", counted(sent, "window"), server.url());
        let place = format!(" in {}, for the next run with --push", folder.display());
        for (word, windows, more) in
            [("Refused", refused, ""), ("Dropped", dropped, ""), ("Waiting", waiting, &place)]
        {
            if windows > 0 {
                text += &format!(" {word}: {}{more}.", count(windows));
            }
        }
        (text, refused + dropped + waiting > 0)
    }
}

impl Shared {
    fn send_all(&self) {
        let (mut state, mut failures, mut last_said) = (self.state.lock(), 0, String::new());
        // An outage is told once, not at each attempt.
        let mut say_once = |text: String| {
            if text != last_said {
                (self.say)(&text);
                last_said = text;
            }
        };
        while let Some(window) = self.next_window(&mut state) {
            state.is_sending = true;
            let answer = MutexGuard::unlocked(&mut state, || self.send(&window));
            state.is_sending = false;
            let url = self.server.url();
            match answer {
                Err(cause) => self.drop_window(&mut state, &window, &format!("{cause:#}")),
                Ok(Answer::Accepted { warning }) => {
                    log::debug!("sent {}", window.display());
                    marks::clear(&window);
                    state.sent += 1;
                    if std::mem::take(&mut failures) > 0 {
                        say_once(format!("{url} takes windows again."));
                    }
                    warning.into_iter().for_each(|it| say_once(format!("{url} warns: {it}")));
                }
                Ok(Answer::Refused { cause }) => {
                    marks::clear(&window);
                    (state.refused, failures) = (state.refused + 1, 0);
                    let (path, all) = (window.display(), count(state.refused));
                    (self.say)(&format!("{url} refused {path}: {cause}. Refused so far: {all}."));
                }
                Ok(Answer::Failed(Failure { cause, pause, may_be_its_fault })) => {
                    let folder = self.folder.display();
                    say_once(format!("cannot push to {url}: {cause}. Windows wait in {folder}."));
                    match may_be_its_fault {
                        _ if !window.exists() => self.drop_window(&mut state, &window, REMOVED),
                        true => state.waiting.push_back(window),
                        false => state.waiting.push_front(window),
                    }
                    failures += 1;
                    if !self.pause(&mut state, failures, pause) {
                        return;
                    }
                }
            }
        }
    }

    /// `None` once the recording has ended and all is sent.
    fn next_window(&self, state: &mut MutexGuard<State>) -> Option<PathBuf> {
        self.changed.wait_while(state, |it| it.waiting.is_empty() && it.ended.is_none());
        state.waiting.pop_front()
    }

    fn send(&self, window: &Path) -> Result<Answer> {
        let bytes = std::fs::read(window).context("it cannot be read")?;
        Ok(self.server.send(native::read(&bytes)?))
    }

    /// Returns whether to try again.
    fn pause(&self, state: &mut MutexGuard<State>, failures: u32, asked: Option<Duration>) -> bool {
        let longest =
            FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures - 1)).min(LAST_PAUSE);
        // At random, so that the hosts of a fleet do not all come back at once.
        let own = Instant::now() + longest.mul_f64(0.5 + fastrand::f64() / 2.0);
        let asked =
            asked.map(|pause| Instant::now() + pause.clamp(FIRST_PAUSE, LONGEST_ASKED_PAUSE));
        let mut due = asked.unwrap_or(own);
        if state.ended.is_none() {
            self.changed.wait_while_until(state, |it| it.ended.is_none(), due);
            // The end of the recording cuts our own pause short.
            due = asked.unwrap_or_else(Instant::now);
        }
        if state.ended.is_some_and(|ended| due > ended + LAST_RETRIES) {
            return false;
        }
        self.changed.wait_while_until(state, |_| true, due);
        true
    }

    fn drop_window(&self, state: &mut State, window: &Path, cause: &str) {
        marks::clear(window);
        state.dropped += 1;
        let (path, all) = (window.display(), count(state.dropped));
        (self.say)(&format!("{path} was not pushed: {cause}. Windows dropped so far: {all}."));
    }
}
