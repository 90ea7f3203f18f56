//! Running programs are probed only on x86-64.

use std::sync::Arc;

use anyhow::{Result, bail};
use arcprof_collect::Collector;
use arcprof_patcher::{Patcher, Probes};
use arcprof_profile::Run;
use arcprof_symbols::DebugSearch;

use super::options::{Options, Streams, Target};
use crate::spec::Spec;

const UNSUPPORTED: &str = "running programs can be probed only on x86-64; `arcprof probe -D` prints \
    definitions for the kernel's uprobe_events";

pub fn run(_: &Options, _: Streams) -> Result<u8> {
    bail!(UNSUPPORTED)
}

pub enum Recording {}

impl Recording {
    pub fn start(
        _: &[Spec],
        _: &Target,
        _: &DebugSearch,
        _: &dyn Fn(Arc<dyn Probes>) -> Result<Patcher>,
    ) -> Result<(Patcher, Self)> {
        bail!(UNSUPPORTED)
    }

    pub fn check(&self) -> Result<()> {
        match *self {}
    }

    pub fn check_start(&self) -> Result<()> {
        match *self {}
    }

    pub fn is_complete(&self) -> bool {
        match *self {}
    }

    pub fn begin(&self) {}
    pub fn add_samples(&self, _: &mut Collector, _: u64) {}
    pub fn collect(&mut self, _: &mut Collector, _: u64, _: bool) {}
    pub fn warn_of_gaps(&self, _: &mut Run) {}
}
