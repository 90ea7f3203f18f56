//! Programs are patched only on x86-64.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arcprof_collect::Collector;
use arcprof_collect::images::Images;
use arcprof_profile::{Caveat, Run};
use arcprof_symbols::DebugSearch;

use crate::holding::{AfterExec, Holder};
use crate::scope::CallScope;

pub trait Probes {}

pub struct Patcher;

impl Patcher {
    pub fn new(_: CallScope, _: Option<Arc<dyn Probes>>, _: DebugSearch, _: bool) -> Result<Self> {
        Ok(Self)
    }

    pub fn after_exec(&self) -> AfterExec {
        Box::new(|_, _| {})
    }

    pub fn warn_of_gaps(&self, run: &mut Run) {
        let cause = "--calls needs x86-64; build with -pg instead".into();
        run.warn(Caveat::NotPatched { what: "every module".into(), cause });
    }

    pub fn explain_trampolines(&self, _: &mut Images) {}
    pub fn follow_command(&self, _: u32, _: &Path) {}
    pub fn prepare(&self, _: u32) {}
    pub fn attach(&self, _: u32, _: &mut dyn Holder) {}
    pub fn serve(&self, _: &mut dyn Holder) {}
    pub fn finish(&self, _: &mut dyn Holder) -> bool {
        false
    }

    pub fn collect(&mut self, _: &mut Collector, _: bool) {}
}
