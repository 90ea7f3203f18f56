//! Sends one profile in one request.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arcprof_formats::origin::Attributes;
use arcprof_formats::{otlp, pyroscope};
use arcprof_profile::Profile;
use arcprof_symbols::http;
use flate2::Compression;
use flate2::write::GzEncoder;
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderValue, Request};

use crate::answer::Answer;
use crate::endpoint::{Endpoint, Protocol};
use crate::headers::{Headers, Secrets};
use crate::variables::{Variable, resource_attributes};

const DEFAULT_TIMEOUT_MS: u32 = 10_000;
/// A server's explanation is cut to so many characters.
const LONGEST_CAUSE: usize = 400;

pub struct Server {
    endpoint: Endpoint,
    agent: Agent,
    headers: Headers,
    attributes: Attributes,
    compresses: bool,
}

impl Server {
    /// Checks all settings, and makes no connection yet.
    pub fn new(endpoint: Endpoint, headers_file: Option<&Path>) -> Result<Self> {
        let headers = Headers::new(&endpoint, headers_file)?;
        headers.current()?;
        let timeout_ms = match endpoint.setting("TIMEOUT")? {
            Some(Variable { name, value }) => (value.parse().ok()).with_context(|| {
                format!("{name} is no number; give milliseconds, such as 10000")
            })?,
            None => DEFAULT_TIMEOUT_MS,
        };
        let compresses = match endpoint.setting("COMPRESSION")? {
            Some(Variable { value, .. }) if value.eq_ignore_ascii_case("gzip") => true,
            Some(Variable { value, .. }) if value.eq_ignore_ascii_case("none") => false,
            Some(Variable { name, .. }) => {
                bail!("{name} names no known method; set it to gzip or none")
            }
            None => endpoint.protocol == Protocol::Pyroscope,
        };
        let configuration = http::configuration(&endpoint.url.to_string())
            .context("cannot use the proxy that the environment names")?
            .tls_config(crate::tls::configuration(&endpoint)?)
            .timeout_global((timeout_ms > 0).then(|| Duration::from_millis(timeout_ms.into())))
            // Another server would get the headers and the profile.
            .max_redirects(0);
        let (agent, attributes) = (configuration.build().new_agent(), resource_attributes()?);
        Ok(Self { endpoint, agent, headers, attributes, compresses })
    }

    pub fn url(&self) -> String {
        self.endpoint.url.to_string()
    }

    pub fn secrets(&self) -> Result<Secrets> {
        Ok(self.headers.current()?.1)
    }

    pub(crate) fn send(&self, profile: Profile) -> Answer {
        let (headers, secrets) = match self.headers.current() {
            Ok(current) => current,
            Err(error) => return Answer::failed(format!("{error:#}")),
        };
        let answer = self.post(profile, headers);
        let mut answer = answer.unwrap_or_else(|error| Answer::failed(error.to_string()));
        // A server may repeat what it was sent.
        let text = match &mut answer {
            Answer::Accepted { warning } => warning.as_mut(),
            Answer::Refused { cause } => Some(cause),
            Answer::Failed(failure) => Some(&mut failure.cause),
        };
        if let Some(text) = text {
            let hidden = secrets.hidden_in(text).replace(['\r', '\n'], " ");
            *text = hidden.chars().take(LONGEST_CAUSE).collect();
        }
        answer
    }

    fn post(&self, profile: Profile, mut headers: HeaderMap) -> Result<Answer, ureq::Error> {
        let (mut body, content_type) = match self.endpoint.protocol {
            Protocol::Otlp => (otlp::encode(&profile, &self.attributes), "application/x-protobuf"),
            Protocol::Pyroscope => {
                (pyroscope::encode(profile, &self.attributes), "application/proto")
            }
        };
        headers.insert("content-type", HeaderValue::from_static(content_type));
        if self.compresses {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
            headers.insert("content-encoding", HeaderValue::from_static("gzip"));
        }
        let mut request = Request::post(&self.endpoint.url).body(body.as_slice())?;
        *request.headers_mut() = headers;
        Ok(Answer::of(self.endpoint.protocol, self.agent.run(request)?))
    }
}
