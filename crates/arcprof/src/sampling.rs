//! The options that say what to sample and how, shared by `record` and `top`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use arcprof_record::perf::EventKind;
use arcprof_record::{Options, Target};
use arcprof_symbols::DebugSearch;

#[derive(clap::Args)]
pub struct Sampling {
    /// Samples a second for each running thread
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    frequency: u32,

    /// What to sample, such as cycles, cache-misses or page-faults; repeat for several
    #[arg(
        short,
        long = "event",
        value_name = "EVENT",
        default_value = "cpu-clock",
        value_delimiter = ','
    )]
    events: Vec<EventKind>,

    /// Only sample: do not preload the runtime that counts calls
    #[arg(long)]
    no_calls: bool,

    /// Also look for debug files in this folder; repeat for several
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,

    /// The program to run, with its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Sampling {
    pub fn options(&self) -> Result<Options> {
        let is_first =
            |&(index, event): &(usize, &EventKind)| !self.events[..index].contains(event);
        Ok(Options {
            target: Target::Command(self.command.clone()),
            events: self
                .events
                .iter()
                .enumerate()
                .filter(is_first)
                .map(|(_, event)| event.clone())
                .collect(),
            frequency: self.frequency,
            runtime: if self.no_calls { None } else { crate::runtime_files::for_preloading()? },
            debug_search: DebugSearch { folders: self.debug_folders.clone() },
        })
    }
}
