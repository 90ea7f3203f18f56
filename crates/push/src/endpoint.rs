//! Where profiles go. No message repeats a URL that was refused, since it may hold a secret.

use anyhow::{Context, Result, bail, ensure};
use ureq::http::Uri;

use crate::variables::Variable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Otlp,
    Pyroscope,
}

impl Protocol {
    fn path(self) -> &'static str {
        match self {
            Self::Otlp => "/v1development/profiles",
            Self::Pyroscope => "/push.v1.PusherService/Push",
        }
    }
}

pub struct Endpoint {
    pub(crate) protocol: Protocol,
    /// It holds no credentials, and so may be shown.
    pub(crate) url: Uri,
}

impl Endpoint {
    /// From the value of `--push`.
    pub fn parse(text: &str) -> Result<Self> {
        let (protocol, base) = match text.split_once('+') {
            None if text == "otlp" => return Self::of_environment(),
            Some(("otlp", base)) => (Protocol::Otlp, base),
            Some(("pyroscope", base)) => (Protocol::Pyroscope, base),
            _ => bail!(
                "--push names no protocol; write otlp+http://HOST:4318 or pyroscope+http://HOST:4040, \
                or the same with https"
            ),
        };
        Self::under(protocol, base).context("cannot use the URL of --push")
    }

    fn of_environment() -> Result<Self> {
        if let Some(Variable { name, value }) = Variable::of_exporter("PROTOCOL")? {
            ensure!(
                value == "http/protobuf",
                "{name} asks for a protocol that arcprof does not speak; set it to http/protobuf, \
                with the collector's HTTP port, which is usually 4318"
            );
        }
        let Some(Variable { name, value }) = Variable::of_exporter("ENDPOINT")? else {
            return Self::under(Protocol::Otlp, "http://localhost:4318");
        };
        let endpoint = match name.contains("PROFILES") {
            true => checked(&value).map(|url| Self { protocol: Protocol::Otlp, url }),
            false => Self::under(Protocol::Otlp, &value),
        };
        endpoint.with_context(|| format!("cannot use {name}"))
    }

    /// Adds the protocol's path, unless `base` ends with it.
    fn under(protocol: Protocol, base: &str) -> Result<Self> {
        checked(base)?;
        let base = base.trim_end_matches('/').trim_end_matches(protocol.path());
        Ok(Self { protocol, url: checked(&format!("{base}{}", protocol.path()))? })
    }

    /// The exporter's variables are not for a Pyroscope server if they name another one.
    pub(crate) fn setting(&self, setting: &str) -> Result<Option<Variable>> {
        let is_elsewhere = |named: Variable| {
            checked(&named.value).map_or(true, |url| {
                (url.scheme(), url.authority()) != (self.url.scheme(), self.url.authority())
            })
        };
        if self.protocol == Protocol::Pyroscope
            && Variable::of_exporter("ENDPOINT")?.is_some_and(is_elsewhere)
        {
            return Ok(None);
        }
        Variable::of_exporter(setting)
    }
}

fn checked(text: &str) -> Result<Uri> {
    const REMEDY: &str = "put credentials in OTEL_EXPORTER_OTLP_HEADERS, or in a file that \
        --push-headers names";
    // An unescaped password may hold a slash, so the whole text is searched.
    ensure!(
        !text.contains('@'),
        "it holds a user name or password, which others can see; {REMEDY}"
    );
    ensure!(!text.contains(['?', '#']), "it holds a query, which others can see; {REMEDY}");
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    let has_host = |url: &Uri| {
        let has_bad_port = url.authority().is_some_and(|it| it.host() != it.as_str());
        url.host().is_some_and(|host| !host.is_empty()) && (url.port().is_some() || !has_bad_port)
    };
    let url = text.parse().ok().filter(is_http).filter(has_host);
    url.context("it is no HTTP address; write http://HOST:PORT or https://HOST:PORT")
}
