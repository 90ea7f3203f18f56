//! The fields that a row of the table and a node of a tree share in JSON.

use std::borrow::Cow;

use arcprof_profile::Amount;
use arcprof_profile::analysis::GroupId;
use serde::Serialize;

use crate::Report;

#[derive(Serialize)]
pub struct Identity<'a> {
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    short_name: Option<String>,
    module: Option<Cow<'a, str>>,
    file: Option<&'a str>,
    line: Option<u32>,
}

#[derive(Serialize)]
pub struct Amounts {
    self_samples: u64,
    total_samples: u64,
    self_seconds: Option<f64>,
    total_seconds: Option<f64>,
    self_value: u64,
    total_value: u64,
}

impl<'a> Identity<'a> {
    pub fn new(report: &Report<'a>, id: GroupId) -> Self {
        let source = report.flat.group(id).source(report.profile);
        Self {
            name: report.name(id),
            short_name: report.short_name(id),
            module: report.module(id),
            file: source.file.map(|file| report.profile.files[file].as_str()),
            line: (source.line > 0).then_some(source.line),
        }
    }
}

impl Amounts {
    pub fn new(report: &Report, own: Amount, total: Amount) -> Self {
        Self {
            self_samples: own.samples,
            total_samples: total.samples,
            self_seconds: report.seconds(own),
            total_seconds: report.seconds(total),
            self_value: own.weight,
            total_value: total.weight,
        }
    }
}
