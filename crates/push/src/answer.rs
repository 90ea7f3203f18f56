//! What a server's response means for the window that was sent.

use std::io::Read;
use std::time::{Duration, SystemTime};

use prost::Message;
use ureq::Body;
use ureq::http::Response;

use crate::endpoint::Protocol;

const LARGEST_BODY: u64 = 64 << 10;

pub enum Answer {
    Accepted {
        warning: Option<String>,
    },
    /// Sending it again is forbidden, or of no use.
    Refused {
        cause: String,
    },
    Failed(Failure),
}

/// The window is to be sent again.
pub struct Failure {
    pub cause: String,
    /// How long the server wants to be left alone.
    pub pause: Option<Duration>,
    /// The server may fail at this window only, which then must not hold up the others.
    pub may_be_its_fault: bool,
}

impl Answer {
    pub fn failed(cause: String) -> Self {
        Self::Failed(Failure { cause, pause: None, may_be_its_fault: false })
    }

    pub fn of(protocol: Protocol, mut response: Response<Body>) -> Self {
        let (status, pause) = (response.status(), retry_after(&response));
        let mut body = Vec::new();
        // The status stands, whatever becomes of the rest.
        _ = response.body_mut().as_reader().take(LARGEST_BODY).read_to_end(&mut body);
        let cause = match explanation(&body) {
            Some(text) => format!("it answered {status}: {text}"),
            None => format!("it answered {status}"),
        };
        match (protocol, status.as_u16()) {
            (Protocol::Otlp, 200..300) => Self::of_export(&body),
            (Protocol::Pyroscope, 200..300) => Self::Accepted { warning: None },
            (_, 300..400) => Self::failed(format!(
                "it answered {status}, and redirects are not followed; give --push the final URL"
            )),
            (_, 429 | 502..=504) => Self::Failed(Failure { cause, pause, may_be_its_fault: false }),
            // Connect's statuses for the other codes that Grafana's own agent retries.
            (Protocol::Pyroscope, 408 | 409 | 500) => {
                Self::Failed(Failure { cause, pause, may_be_its_fault: true })
            }
            _ => Self::Refused { cause },
        }
    }

    fn of_export(body: &[u8]) -> Self {
        let partial = ExportResponse::decode(body).ok().and_then(|it| it.partial_success);
        match partial.unwrap_or_default() {
            PartialSuccess { rejected: 0, message } => {
                Self::Accepted { warning: Some(message).filter(|it| !it.is_empty()) }
            }
            PartialSuccess { rejected, message } => Self::Refused {
                cause: format!("it rejected {rejected} of its profiles: {message}"),
            },
        }
    }
}

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected: i64,
    #[prost(string, tag = "2")]
    message: String,
}

/// `google.rpc.Status`
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// OTLP explains in Protocol Buffers, Pyroscope in JSON, and a proxy in text.
fn explanation(body: &[u8]) -> Option<String> {
    let json = serde_json::from_slice::<serde_json::Value>(body).ok();
    let in_json = json.and_then(|json| Some(json.get("message")?.as_str()?.to_owned()));
    let in_status = || Some(Status::decode(body).ok()?.message).filter(|it| !it.is_empty());
    let as_text = || Some(str::from_utf8(body).ok()?.trim().to_owned());
    in_json.or_else(in_status).or_else(as_text).filter(|text| !text.is_empty())
}

/// The header holds seconds or a date.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let text = response.headers().get("retry-after")?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
