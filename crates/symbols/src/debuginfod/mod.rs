//! Downloads from the debuginfod servers in `DEBUGINFOD_URLS`, and from no others.
//!
//! While a program runs, a file that is not in the cache counts as missing, and is downloaded in
//! the background.

mod cache;
mod settings;
mod transfer;

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use arcprof_profile::text::{path_from_text, printable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::http::without_credentials;
use crate::{Binary, hexadecimal};
use settings::{Settings, servers};
use transfer::Failure;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The servers that failed and the addresses that gave nothing, which are not asked again.
static GIVEN_UP: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// Each complaint is made once.
static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

const MOST_WORKERS: usize = 4;

static BACKGROUND: Mutex<Background> = Mutex::new(Background {
    is_on: false,
    queue: VecDeque::new(),
    asked: BTreeSet::new(),
    workers: 0,
    arrived: Vec::new(),
    complaints: Vec::new(),
});

struct Background {
    is_on: bool,
    queue: VecDeque<Request>,
    /// By their place in the cache.
    asked: BTreeSet<PathBuf>,
    workers: usize,
    /// The build id of each file that came after it was asked for.
    arrived: Vec<Vec<u8>>,
    /// Held back, since the terminal is the program's.
    complaints: Vec<String>,
}

fn background() -> MutexGuard<'static, Background> {
    BACKGROUND.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether nothing may wait for a server from now on.
pub fn set_background(is_on: bool) {
    let mut background = background();
    background.is_on = is_on;
    background.complaints.drain(..).for_each(|complaint| say(&complaint));
}

/// Whether downloads are under way in the background.
pub fn is_busy() -> bool {
    background().workers > 0
}

/// How many files have come in the background.
pub fn arrivals() -> usize {
    background().arrived.len()
}

/// Whether a file of this build is among the arrivals after the first `since`.
pub fn has_arrived(build_id: &[u8], since: usize) -> bool {
    background().arrived[since..].iter().any(|id| id == build_id)
}

pub fn is_enabled() -> bool {
    !servers().is_empty()
}

/// The `debuginfo` or the `executable` of a build.
pub(crate) fn binary(build_id: &[u8], kind: &str) -> Option<Binary> {
    let path = Request::new(build_id, kind.to_owned(), true)?.fetch()?;
    Binary::open(&path).ok()
}

/// A local copy of a source file of a build.
pub fn source(build_id: &[u8], path: &str) -> Option<PathBuf> {
    let path = path_from_text(path.strip_prefix('/')?);
    let item = format!("source/{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED));
    Request::new(build_id, item, false)?.fetch()
}

struct Request {
    build_id: Vec<u8>,
    /// The end of its address.
    item: String,
    is_binary: bool,
    cached: cache::Entry,
}

impl Request {
    fn new(build_id: &[u8], item: String, is_binary: bool) -> Option<Self> {
        (is_enabled() && !build_id.is_empty()).then_some(())?;
        let cached = cache::Entry::new(&hexadecimal(build_id), &item)?;
        Some(Self { build_id: build_id.to_vec(), item, is_binary, cached })
    }

    fn is_met_by(&self, file: &Path) -> bool {
        let is_the_build = || Binary::open(file).is_ok_and(|it| it.has_build_id(&self.build_id));
        !self.is_binary || is_the_build()
    }

    fn fetch(self) -> Option<PathBuf> {
        if self.cached.has_file() && self.is_met_by(&self.cached.path) {
            return Some(self.cached.path);
        }
        if servers().iter().all(|server| self.cached.was_missed_by(server)) {
            log::debug!("{}: no server had it a short while ago", self.cached.path.display());
            return None;
        }
        let mut background = background();
        if !background.is_on {
            drop(background);
            return self.ask_servers(&say).then_some(self.cached.path);
        }
        if background.asked.insert(self.cached.path.clone()) {
            background.queue.push_back(self);
            if background.workers < MOST_WORKERS && std::thread::Builder::new().spawn(work).is_ok()
            {
                background.workers += 1;
            }
        }
        None
    }

    /// Returns whether the file is in the cache now.
    fn ask_servers(&self, complain: &dyn Fn(&str)) -> bool {
        let given_up = || GIVEN_UP.lock().unwrap_or_else(PoisonError::into_inner);
        let (servers, settings) = (servers(), Settings::from_environment());
        let (mut is_absent, mut is_news) = (true, false);
        for server in servers.iter().filter(|server| !self.cached.was_missed_by(server)) {
            let url = format!("{server}/buildid/{}/{}", hexadecimal(&self.build_id), self.item);
            if [server, &url].iter().any(|tried| given_up().contains(*tried)) {
                is_absent = false;
                continue;
            }
            let Err(failure) = self.download_with_retries(&url, &settings) else { return true };
            let is_down = matches!(failure, Failure::Broken(_) | Failure::Stalled);
            given_up().insert(if is_down { server.clone() } else { url.clone() });
            let (server, url) = (without_credentials(server), without_credentials(&url));
            let complaint = match failure {
                Failure::Absent => {
                    log::debug!("{url}: the server has no such file");
                    is_news = true;
                    continue;
                }
                Failure::OtherFile => {
                    log::debug!("{url}: the server has another build");
                    is_absent = false;
                    continue;
                }
                Failure::PastLimit(cause) => format!("{url} was not downloaded: {cause}"),
                Failure::CannotStore(cause) => format!(
                    "cannot keep downloads in {}: {cause}; DEBUGINFOD_CACHE_PATH names another folder",
                    self.cached.folder.display()
                ),
                Failure::Refused { status } => {
                    format!("cannot use the debuginfod server {server}: it answers {status}")
                }
                Failure::Broken(cause) => {
                    format!("cannot use the debuginfod server {server}: {cause}")
                }
                Failure::Stalled => format!(
                    "cannot use the debuginfod server {server}: it timed out; DEBUGINFOD_TIMEOUT gives it more seconds"
                ),
            };
            is_absent = false;
            complain(&complaint);
        }
        if is_absent
            && is_news
            && let Err(cause) = self.cached.note_miss(&servers)
        {
            log::debug!("cannot note a miss as {}: {cause}", self.cached.path.display());
        }
        false
    }

    fn download_with_retries(&self, url: &str, settings: &Settings) -> Result<(), Failure> {
        for _ in 0..settings.retries {
            match self.download(url, settings) {
                Err(failure) if failure.may_pass() => {
                    log::debug!("{}: trying again", without_credentials(url));
                }
                result => return result,
            }
        }
        self.download(url, settings)
    }

    fn download(&self, url: &str, settings: &Settings) -> Result<(), Failure> {
        let mut draft = self.cached.draft().map_err(Failure::CannotStore)?;
        transfer::download(url, settings, &mut draft)?;
        if !self.is_met_by(draft.path()) {
            return Err(Failure::OtherFile);
        }
        self.cached.keep(draft).map_err(Failure::CannotStore)
    }
}

fn work() {
    // A tracer may be waiting for SIGCHLD, which would be lost on this thread, and the Ctrl-C that
    // ends the program must not end a download.
    // SAFETY: the set is filled before it is read, and the call changes only this thread's mask.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut set);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
    loop {
        let mut state = background();
        let Some(request) = state.queue.pop_front() else {
            state.workers -= 1;
            return;
        };
        drop(state);
        if request.ask_servers(&|complaint| background().complaints.push(complaint.into())) {
            background().arrived.push(request.build_id);
        }
    }
}

fn say(message: &str) {
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.to_owned()) {
        _ = writeln!(io::stderr(), "arcprof: {}", printable(message));
    }
}
