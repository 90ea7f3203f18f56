//! Programs are patched only on x86-64.

use std::path::Path;

use arcprof_collect::Collector;
use arcprof_profile::{Caveat, Run};

use crate::holding::Holder;
use crate::sampler::AfterExec;
use crate::{CallScope, Options};

pub(crate) struct Patcher;

impl Patcher {
    pub fn new(_: &CallScope, _: &Options, collector: &mut Collector) -> Self {
        let (what, cause) =
            ("every module".into(), "--calls needs x86-64; build with -pg instead".into());
        collector.run.warn(Caveat::NotPatched { what, cause });
        Self
    }

    pub fn after_exec(&self) -> AfterExec {
        Box::new(|_, _| {})
    }

    pub fn follow_command(&self, _: u32, _: &Path) {}
    pub fn prepare(&self, _: u32) {}
    pub fn attach(&self, _: u32, _: &mut Holder) {}
    pub fn serve(&self, _: &mut Holder) {}
    pub fn finish(&self, _: &mut Holder) {}
    pub fn collect(&mut self, _: &mut Collector, _: bool) {}
    pub fn warn_of_gaps(&self, _: &mut Run) {}
}
