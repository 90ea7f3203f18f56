//! Downloads from the debuginfod servers in `DEBUGINFOD_URLS`, and from no others.
//!
//! `curl` does the transfer, so the system's certificates and proxies apply. While a program runs,
//! a file that is not in the cache counts as missing, and is downloaded in the background.

use std::collections::{BTreeSet, VecDeque};
use std::env;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Binary, hexadecimal};

/// How long a server may be silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const TIMEOUT_SECONDS: u32 = 20;
/// The statuses with which `curl` says that a server answered but has no such file.
const NOT_FOUND: [i32; 2] = [22, 37];
const NO_SUCH_COMMAND: i32 = 127;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The servers that failed and the addresses that gave nothing, which are not asked again.
static GIVEN_UP: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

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
    servers().is_some()
}

fn servers() -> Option<String> {
    env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())
}

/// The `debuginfo` or the `executable` of a build.
pub(crate) fn binary(build_id: &[u8], kind: &str) -> Option<Binary> {
    let path = Request::new(build_id, kind.to_owned(), true)?.fetch()?;
    Binary::open(&path).ok()
}

/// A local copy of a source file of a build.
pub fn source(build_id: &[u8], path: &str) -> Option<PathBuf> {
    let item = format!("source/{}", utf8_percent_encode(path.strip_prefix('/')?, ESCAPED));
    Request::new(build_id, item, false)?.fetch()
}

struct Request {
    build_id: Vec<u8>,
    /// The end of its address.
    item: String,
    is_binary: bool,
    cached: PathBuf,
}

impl Request {
    fn new(build_id: &[u8], item: String, is_binary: bool) -> Option<Self> {
        (is_enabled() && !build_id.is_empty()).then_some(())?;
        let cached = cache_folder()?.join(hexadecimal(build_id)).join(item.replace('/', "#"));
        Some(Self { build_id: build_id.to_vec(), item, is_binary, cached })
    }

    fn is_met_by(&self, file: &Path) -> bool {
        let is_the_build = || Binary::open(file).is_ok_and(|it| it.has_build_id(&self.build_id));
        file.is_file() && (!self.is_binary || is_the_build())
    }

    fn fetch(self) -> Option<PathBuf> {
        if self.is_met_by(&self.cached) {
            return Some(self.cached);
        }
        let mut background = background();
        if !background.is_on {
            drop(background);
            return self.ask_servers(false, &say).then_some(self.cached);
        }
        if background.asked.insert(self.cached.clone()) {
            background.queue.push_back(self);
            if background.workers < MOST_WORKERS && std::thread::Builder::new().spawn(work).is_ok()
            {
                background.workers += 1;
            }
        }
        None
    }

    /// Returns whether the file is in the cache now.
    fn ask_servers(&self, in_background: bool, complain: &dyn Fn(&str)) -> bool {
        let given_up = || GIVEN_UP.lock().unwrap_or_else(PoisonError::into_inner);
        let (servers, id) = (servers().unwrap_or_default(), hexadecimal(&self.build_id));
        // Words such as `ima:enforcing` are settings for other clients.
        for server in servers.split_whitespace().filter(|word| word.contains("://")) {
            let url = format!("{}/buildid/{id}/{}", server.trim_end_matches('/'), self.item);
            if [server, &url].iter().any(|tried| given_up().contains(*tried)) {
                continue;
            }
            match download(&url, &self.cached.with_file_name(""), in_background) {
                Ok(Some(file)) if self.is_met_by(&file) => {
                    return file.persist(&self.cached).is_ok();
                }
                Ok(file) => {
                    let answer = if file.is_some() { "another build" } else { "no such file" };
                    log::debug!("{url}: the server has {answer}");
                    given_up().insert(url);
                }
                Err(error) => {
                    if given_up().insert(server.to_owned()) {
                        complain(&format!("cannot use the debuginfod server {server}: {error}"));
                    }
                }
            }
        }
        false
    }
}

fn work() {
    // A tracer may be waiting for this signal, which would be lost on this thread.
    // SAFETY: all zeros is an empty set, and the call changes only this thread's mask.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
    loop {
        let mut state = background();
        let Some(request) = state.queue.pop_front() else {
            state.workers -= 1;
            return;
        };
        drop(state);
        if request.ask_servers(true, &|complaint| background().complaints.push(complaint.into())) {
            background().arrived.push(request.build_id);
        }
    }
}

fn say(message: &str) {
    _ = writeln!(io::stderr(), "arcprof: {message}");
}

fn download(
    url: &str,
    folder: &Path,
    in_background: bool,
) -> io::Result<Option<tempfile::TempPath>> {
    std::fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let timeout = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    let timeout = timeout.unwrap_or(TIMEOUT_SECONDS).to_string();
    // A tracer on another thread reaps any child, so the status comes as the last line of output.
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", r#"curl "$@" 2>&1; printf '\n%s' $?"#, "sh"])
        .args(["--disable", "--silent", "--show-error", "--fail", "--location", "--globoff"])
        .args(["--connect-timeout", &timeout, "--speed-time", &timeout, "--url", url, "--output"])
        .arg(&file)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    if in_background {
        // The Ctrl-C that ends the program must not end the download.
        command.process_group(0);
    }
    let (mut child, mut said) = (command.spawn()?, Vec::new());
    child.stdout.take().map(|mut out| out.read_to_end(&mut said)).transpose()?;
    _ = child.wait();
    let said = String::from_utf8_lossy(&said);
    let (complaint, status) = said.rsplit_once('\n').unwrap_or_default();
    match status.parse() {
        Ok(0) => Ok(Some(file)),
        Ok(status) if NOT_FOUND.contains(&status) => Ok(None),
        Ok(NO_SUCH_COMMAND) => Err(io::Error::other("it needs curl, which is not in PATH")),
        _ => Err(io::Error::other(complaint.trim())),
    }
}

/// The cache that gdb and perf use too.
fn cache_folder() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))
}
