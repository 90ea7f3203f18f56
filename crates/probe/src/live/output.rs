//! Where the hits of `probe` go: into lines, or into a summary.

use std::io::Write;
use std::sync::Arc;

use arcprof_linux::now_ns;
use arcprof_profile::{LabelValue, Labels, Profile};

use super::figures::Figures;
use super::hit::{Callers, Hit, Outcome, Sink};
use super::printer::Printer;
use super::sites::LiveSite;
use super::stacks::Stacks;
use crate::live::options::{Form, Options};

pub struct Output<'a> {
    pub printer: Printer<'a>,
    /// With these, nothing is printed.
    pub figures: Option<Figures>,
    pub stacks: Stacks,
    has_stacks: bool,
    started_ns: u64,
}

impl<'a> Output<'a> {
    pub fn new(options: &Options, out: &'a mut dyn Write) -> Self {
        let started_ns = now_ns();
        Self {
            printer: Printer::new(out, options.form == Form::Json, options.stacks, started_ns),
            figures: if let Form::Summary(names) = &options.form {
                Some(Figures::by(names.clone()))
            } else {
                None
            },
            stacks: Stacks::new(&options.search),
            has_stacks: options.stacks,
            started_ns,
        }
    }

    pub fn summary(&mut self, callers: &Callers) -> Option<Profile> {
        let (figures, Stacks { collector, assembler, .. }) =
            (self.figures.as_mut()?, &mut self.stacks);
        figures.flush(callers, self.started_ns, collector);
        assembler.add(collector.take_batch());
        let mut profile = std::mem::take(&mut assembler.builder).finish();
        profile.run.caveats = figures.caveats();
        Some(profile)
    }
}

impl Sink for Output<'_> {
    #[inline]
    fn take(&mut self, hit: &Hit) {
        let mut stack = || self.has_stacks.then(|| self.stacks.of(hit)).flatten();
        match (&mut self.figures, hit.outcome) {
            (Some(figures), _) => {
                let label =
                    |names: &[String]| ("stack".into(), LabelValue::Text(names.join(" ← ")));
                figures.add(hit, || Labels::from_iter(stack().as_deref().map(label)));
            }
            (None, Outcome::Reached | Outcome::Returned { .. }) => {
                self.printer.hit(hit, stack().as_deref())
            }
            (None, Outcome::Unfinished | Outcome::Lost) => {}
        }
    }

    fn lose(&mut self, site: &Arc<LiveSite>, hits: u64) {
        self.figures.iter_mut().for_each(|figures| figures.lose(site, hits));
    }
}
