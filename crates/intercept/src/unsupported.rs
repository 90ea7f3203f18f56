//! The agent runs only on x86-64.

use anyhow::{Result, bail};
use arcprof_agent::hook::Watched;
use arcprof_collect::Collector;
use arcprof_patcher::Patcher;
use arcprof_profile::Run;
use arcprof_symbols::DebugSearch;

pub enum Interception {}

impl Interception {
    pub fn start(_: &Patcher, _: Watched, _: &DebugSearch, _: bool) -> Result<Self> {
        bail!(
            "--heap and --locks work only on x86-64; here, --probe 'malloc%return' counts \
             allocations by caller, and --wall shows where threads wait"
        )
    }

    pub fn begin(&self) {}
    pub fn collect(&mut self, _: &mut Collector, _: bool) {}
    pub fn warn_of_gaps(&self, _: &mut Run) {}
}
