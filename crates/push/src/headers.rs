//! The headers that the user gives each request. Their values are treated as secrets.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::endpoint::{Endpoint, Protocol};
use crate::variables::Variable;

const LARGEST_FILE: u64 = 64 << 10;

pub struct Headers {
    fixed: HeaderMap,
    /// Read for each request, so that a token can be replaced.
    file: Option<PathBuf>,
    /// The forms in which the fixed ones were given.
    given: Vec<String>,
}

impl Headers {
    pub fn new(endpoint: &Endpoint, file: Option<&Path>) -> Result<Self> {
        let (mut fixed, mut given) = (HeaderMap::new(), Vec::new());
        if let Some(variable) = endpoint.setting("HEADERS")? {
            for (name, value) in variable.pairs()? {
                add(&mut fixed, &name, &value)
                    .with_context(|| format!("cannot use {}", variable.name))?;
            }
            let items = variable.value.split(',').filter_map(|item| item.split_once('='));
            given.extend(items.map(|(_, value)| value.trim().to_owned()));
        }
        if endpoint.protocol == Protocol::Pyroscope {
            let value = |name| anyhow::Ok(Variable::get(name)?.map(|it| it.value));
            let user = value("PYROSCOPE_BASIC_AUTH_USER")?;
            match (user, value("PYROSCOPE_BASIC_AUTH_PASSWORD")?) {
                (Some(user), Some(password)) => {
                    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    add(&mut fixed, "authorization", &format!("Basic {encoded}"))?;
                    given.push(password);
                }
                (None, None) => {}
                _ => bail!("set both PYROSCOPE_BASIC_AUTH_USER and PYROSCOPE_BASIC_AUTH_PASSWORD"),
            }
            if let Some(tenant) = value("PYROSCOPE_TENANT_ID")? {
                add(&mut fixed, "x-scope-orgid", &tenant)
                    .context("cannot use PYROSCOPE_TENANT_ID")?;
            }
        }
        Ok(Self { fixed, file: file.map(Into::into), given })
    }

    pub fn current(&self) -> Result<(HeaderMap, Secrets)> {
        let mut headers = self.fixed.clone();
        if let Some(path) = &self.file {
            add_from(&mut headers, path)
                .with_context(|| format!("cannot use {}", path.display()))?;
        }
        let values = headers.values().chain(self.fixed.values());
        let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let secrets = Secrets::new(values.chain(self.given.iter().cloned()));
        Ok((headers, secrets))
    }
}

fn add_from(headers: &mut HeaderMap, path: &Path) -> Result<()> {
    // A pipe could be read only once.
    ensure!(path.metadata()?.is_file(), "it is not a regular file; name one with a header a line");
    let mut text = String::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= LARGEST_FILE,
        "it is above the limit of 64 KiB; name the headers' file"
    );
    for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
        if !line.is_empty() && !line.starts_with('#') {
            let header = line.split_once(':').context("it has no colon; write `Name: value`");
            let added = header.and_then(|(name, value)| add(headers, name.trim(), value.trim()));
            added.with_context(|| format!("line {number}"))?;
        }
    }
    Ok(())
}

fn add(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
    let (name, mut value) =
        header.context("a header has a character that HTTP forbids; remove it")?;
    value.set_sensitive(true);
    headers.try_insert(name, value).ok().context("there are too many headers; remove some")?;
    Ok(())
}

/// What must appear in no message and no profile, longest first.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Hiding shorter values, such as a tenant's `1`, would garble every text.
    const SHORTEST: usize = 6;

    fn new(values: impl Iterator<Item = String>) -> Self {
        // A token may be repeated without the scheme before it.
        let with_token = |value: String| [value.rsplit(' ').next().map(Into::into), Some(value)];
        let mut all = Vec::from_iter(values.flat_map(with_token).flatten());
        all.retain(|secret| secret.len() >= Self::SHORTEST);
        all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(all)
    }

    pub fn hidden_in(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(secret, "(secret)"))
    }
}
