//! The variables that all debuginfod clients obey.

use std::env;
use std::time::Duration;

const TIMEOUT_SECONDS: i64 = 90;
const RETRIES: i64 = 2;

pub(super) struct Settings {
    /// How long a server may take to connect, to answer, and to send each 100 KB.
    pub timeout: Option<Duration>,
    /// How long a whole download may take.
    pub longest: Option<Duration>,
    /// In bytes.
    pub largest: Option<u64>,
    pub retries: i64,
    /// Names and values.
    pub headers: Vec<(String, String)>,
}

impl Settings {
    pub fn from_environment() -> Self {
        let number = |name| env::var(name).ok()?.trim().parse::<i64>().ok();
        // Zero or less stands for no limit.
        let limit = |number: i64| u64::try_from(number).ok().filter(|&limit| limit > 0);
        let seconds = |number: i64| limit(number.min(i32::MAX.into())).map(Duration::from_secs);
        Self {
            timeout: seconds(number("DEBUGINFOD_TIMEOUT").unwrap_or(TIMEOUT_SECONDS)),
            longest: number("DEBUGINFOD_MAXTIME").and_then(seconds),
            largest: number("DEBUGINFOD_MAXSIZE").and_then(limit),
            retries: number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(RETRIES),
            headers: headers(),
        }
    }
}

fn headers() -> Vec<(String, String)> {
    let Some(path) = env::var_os("DEBUGINFOD_HEADERS_FILE") else { return Vec::new() };
    let text = std::fs::read_to_string(&path)
        .inspect_err(|cause| log::debug!("cannot read {}: {cause}", path.display()))
        .unwrap_or_default();
    let fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect()
}

/// In order, each with a scheme and without a last slash.
pub(super) fn servers() -> Vec<String> {
    let words = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    // Words such as `ima:enforcing` are settings for other clients.
    let servers = words.split_whitespace().filter(|word| !word.starts_with("ima:"));
    let complete = |server: &str| match server.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.trim_end_matches('/')),
        None => format!("http://{}", server.trim_end_matches('/')),
    };
    servers.map(complete).collect()
}
