//! Downloads from the debuginfod servers in `DEBUGINFOD_URLS`, and from no others.
//!
//! `curl` does the transfer, so the system's certificates and proxies apply.

use std::collections::BTreeSet;
use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Binary, hexadecimal};

/// How long a server may be silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const TIMEOUT_SECONDS: u32 = 20;
/// The statuses with which `curl` says that a server answered but has no such file.
const NOT_FOUND: [i32; 2] = [22, 37];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The servers that failed and the addresses that gave nothing, which are not asked again.
static GIVEN_UP: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn is_enabled() -> bool {
    servers().is_some()
}

fn servers() -> Option<String> {
    env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())
}

/// The `debuginfo` or the `executable` of a build.
pub(crate) fn binary(build_id: &[u8], kind: &str) -> Option<Binary> {
    let open = |path: &Path| Binary::open(path).ok().filter(|found| found.build_id() == build_id);
    open(&fetch(build_id, kind, kind, |path| open(path).is_some())?)
}

/// A local copy of a source file of a build.
pub fn source(build_id: &[u8], path: &str) -> Option<PathBuf> {
    let request = format!("source/{}", utf8_percent_encode(path.strip_prefix('/')?, ESCAPED));
    fetch(build_id, &request, &request.replace('/', "#"), |_| true)
}

fn fetch(
    build_id: &[u8],
    request: &str,
    name: &str,
    is_right: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let servers = servers()?;
    let id = Some(hexadecimal(build_id)).filter(|id| !id.is_empty())?;
    let folder = cache_folder()?.join(&id);
    let cached = folder.join(name);
    if cached.is_file() && is_right(&cached) {
        return Some(cached);
    }
    // Words such as `ima:enforcing` are settings for other clients.
    for server in servers.split_whitespace().filter(|word| word.contains("://")) {
        let url = format!("{}/buildid/{id}/{request}", server.trim_end_matches('/'));
        if [server, &url].iter().any(|tried| GIVEN_UP.lock().is_ok_and(|set| set.contains(*tried)))
        {
            continue;
        }
        let failed = match download(&url, &folder) {
            Ok(Some(file)) if is_right(&file) => {
                return file.persist(&cached).ok().map(|()| cached);
            }
            Ok(_) => url,
            Err(error) => {
                _ = writeln!(
                    io::stderr(),
                    "arcprof: cannot use the debuginfod server {server}: {error}"
                );
                server.to_owned()
            }
        };
        GIVEN_UP.lock().ok()?.insert(failed);
    }
    None
}

fn download(url: &str, folder: &Path) -> io::Result<Option<tempfile::TempPath>> {
    std::fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let timeout = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    let timeout = timeout.unwrap_or(TIMEOUT_SECONDS).to_string();
    let outcome = Command::new("curl")
        .args(["--disable", "--silent", "--show-error", "--fail", "--location", "--globoff"])
        .args(["--connect-timeout", &timeout, "--speed-time", &timeout, "--url", url, "--output"])
        .arg(&file)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("it needs curl: {error}")))?;
    match outcome.status.code() {
        Some(0) => Ok(Some(file)),
        Some(status) if NOT_FOUND.contains(&status) => Ok(None),
        _ => Err(io::Error::other(String::from_utf8_lossy(&outcome.stderr).trim())),
    }
}

/// The cache that gdb and perf use too.
fn cache_folder() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))
}
