//! OpenTelemetry's standard environment variables. No message repeats a value, which may be secret.

use anyhow::{Context, Result, anyhow};
use arcprof_formats::origin::{Attributes, SERVICE};
use percent_encoding::percent_decode_str;

pub struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    /// An empty one counts as unset.
    pub fn get(name: &str) -> Result<Option<Self>> {
        let Some(value) = std::env::var_os(name) else { return Ok(None) };
        let value =
            value.into_string().map_err(|_| anyhow!("{name} is not UTF-8; set it again"))?;
        let value = value.trim().to_owned();
        Ok((!value.is_empty()).then(|| Self { name: name.into(), value }))
    }

    /// The exporter's setting for profiles, or else that for all signals.
    pub fn of_exporter(setting: &str) -> Result<Option<Self>> {
        let own = Self::get(&format!("OTEL_EXPORTER_OTLP_PROFILES_{setting}"))?;
        Ok(own.or(Self::get(&format!("OTEL_EXPORTER_OTLP_{setting}"))?))
    }

    /// From `key=value,key=value`, with `%` escapes.
    pub fn pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
        let pair = |(index, item): (usize, &str)| {
            let pair = item.split_once('=').filter(|(key, _)| !key.trim().is_empty());
            pair.and_then(|(key, value)| decode(key).zip(decode(value))).with_context(|| {
                let (item, name) = (index + 1, &self.name);
                format!("item {item} of {name} is not KEY=VALUE; write a comma in a value as %2C")
            })
        };
        let items = self.value.split(',').enumerate();
        items.filter(|(_, item)| !item.trim().is_empty()).map(pair).collect()
    }
}

/// What the environment says of the source of the profiles.
pub fn resource_attributes() -> Result<Attributes> {
    let listed = Variable::get("OTEL_RESOURCE_ATTRIBUTES")?.map(|it| it.pairs()).transpose()?;
    let service = Variable::get("OTEL_SERVICE_NAME")?.map(|it| (SERVICE.to_owned(), it.value));
    Ok(listed.into_iter().flatten().chain(service).filter(|(_, it)| !it.is_empty()).collect())
}
