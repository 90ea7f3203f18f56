//! One download, over HTTP or from a `file://` address.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use percent_encoding::percent_decode_str;
use ureq::Timeout;

use super::settings::Settings;
use crate::http;

/// What a server must send within each timeout.
const LEAST_PROGRESS: u64 = 100 << 10;

pub(super) enum Failure {
    /// The server says that it has no such file.
    Absent,
    /// What came is not the file of that build.
    OtherFile,
    /// The file is past a limit that the user has set.
    PastLimit(String),
    /// The server reports an error, which may be about this file only.
    Refused {
        status: ureq::http::StatusCode,
    },
    /// The connection failed or broke.
    Broken(String),
    Stalled,
    CannotStore(io::Error),
}

impl Failure {
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Refused { status } => status.is_server_error(),
            other => matches!(other, Self::Broken(_)),
        }
    }

    fn too_large() -> Self {
        Self::PastLimit("it is larger than DEBUGINFOD_MAXSIZE".into())
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(Timeout::Global) => {
                Self::PastLimit("it takes longer than DEBUGINFOD_MAXTIME".into())
            }
            ureq::Error::Timeout(_) => Self::Stalled,
            ureq::Error::Io(cause) => Self::Broken(cause.to_string()),
            other => Self::Broken(other.to_string()),
        }
    }
}

pub(super) fn download(url: &str, settings: &Settings, to: &mut impl Write) -> Result<(), Failure> {
    match url.strip_prefix("file://") {
        Some(path) => copy(open(path)?, settings, to),
        None => copy(get(url, settings)?, settings, to),
    }
}

fn open(escaped: &str) -> Result<File, Failure> {
    let path: Vec<u8> = percent_decode_str(escaped.trim_start_matches("localhost")).collect();
    File::open(OsStr::from_bytes(&path)).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Failure::Absent,
        _ => Failure::Broken(cause.to_string()),
    })
}

fn get(url: &str, settings: &Settings) -> Result<impl Read + use<>, Failure> {
    let agent = http::configuration(url)?
        .timeout_global(settings.longest)
        .timeout_resolve(settings.timeout)
        .timeout_connect(settings.timeout)
        .timeout_recv_response(settings.timeout)
        .timeout_per_read(settings.timeout)
        .timeout_per_write(settings.timeout)
        .build()
        .new_agent();
    let mut request = agent.get(url);
    for (name, value) in &settings.headers {
        request = request.header(name, value);
    }
    if let Some(largest) = settings.largest {
        request = request.header("X-DEBUGINFOD-MAXSIZE", largest);
    }
    let response = request.call()?;
    let is_too_large = |header: &str| {
        let size = response.headers().get(header).and_then(|it| it.to_str().ok()?.parse().ok());
        settings.largest.is_some_and(|largest| size > Some(largest))
    };
    match response.status().as_u16() {
        404 | 410 => Err(Failure::Absent),
        406 if settings.largest.is_some() => Err(Failure::too_large()),
        200 if ["Content-Length", "X-DEBUGINFOD-SIZE"].into_iter().any(is_too_large) => {
            Err(Failure::too_large())
        }
        200 => Ok(response.into_body().into_reader()),
        _ => Err(Failure::Refused { status: response.status() }),
    }
}

fn copy(mut from: impl Read, settings: &Settings, to: &mut impl Write) -> Result<(), Failure> {
    let (mut buffer, mut size) = (vec![0; 1 << 16], 0);
    let (mut lap_start, mut lap_size) = (Instant::now(), 0);
    loop {
        let count = match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(cause) => return Err(ureq::Error::from(cause).into()),
        };
        size += count as u64;
        if settings.largest.is_some_and(|largest| size > largest) {
            return Err(Failure::too_large());
        }
        if size - lap_size >= LEAST_PROGRESS {
            (lap_start, lap_size) = (Instant::now(), size);
        } else if settings.timeout.is_some_and(|timeout| lap_start.elapsed() > timeout) {
            return Err(Failure::Stalled);
        }
        to.write_all(&buffer[..count]).map_err(Failure::CannotStore)?;
    }
}
