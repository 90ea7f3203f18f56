//! `ARCPROF_LOG=debug` tells each fallback and its cause on standard error.

use anyhow::{Result, anyhow};
use arcprof_profile::text::printable;
use log::{LevelFilter, Log, Metadata, Record};

use crate::output::say;

const VARIABLE: &str = "ARCPROF_LOG";

pub fn start() -> Result<()> {
    let Some(value) = std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) else {
        return Ok(());
    };
    let level = value.to_string_lossy().parse::<LevelFilter>().map_err(|_| {
        anyhow!("{VARIABLE}={} names no level; set it to `debug` or `off`", value.display())
    })?;
    log::set_max_level(level);
    log::set_logger(&Logger).map_err(|error| anyhow!("{error}"))
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("arcprof")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let level = record.level().as_str().to_lowercase();
            let module = record.target().trim_start_matches("arcprof_");
            say(format_args!("{level}: {module}: {}", printable(&record.args().to_string())));
        }
    }

    fn flush(&self) {}
}
