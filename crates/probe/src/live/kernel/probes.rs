//! The probes that the specifications need in the kernel.

use std::sync::Arc;

use anyhow::Result;
use arcprof_symbols::unwind::Saved;

use super::plan::Plan;
use crate::definition::{Domain, Fetcher};
use crate::kernel::running::Kernel;
use crate::live::options::Options;
use crate::live::sites::{Action, LiveSite, Notes, ProbeNames, notes};
use crate::module::Module;
use crate::resolve::Site;
use crate::spec::Spec;
use crate::value::expr::Expr;

pub enum Purpose {
    Note(Arc<Notes>),
    /// With the return address, where the kernel's own account of the stack may lack it.
    Site(Arc<LiveSite>, Option<Expr>),
    Return(Arc<LiveSite>),
}

pub struct Probe {
    pub purpose: Purpose,
    /// At run time.
    pub address: u64,
    pub plan: Plan,
}

/// A site that has been found, and that the kernel has yet to accept.
pub struct Candidate<'a> {
    pub spec: &'a Spec,
    pub module: &'a Module,
    pub live: Arc<LiveSite>,
}

pub fn find_sites<'a>(
    kernel: &'a Kernel,
    options: &'a Options,
    warn: &dyn Fn(&str),
) -> Result<Vec<Candidate<'a>>> {
    let (mut names, mut found) = (ProbeNames::default(), Vec::new());
    for (number, spec) in options.specs.iter().enumerate() {
        let timed = Spec { times_calls: options.times_calls(), ..spec.clone() };
        for (image, module, resolution) in kernel.resolve(&timed)? {
            resolution.warnings.iter().for_each(|warning| warn(warning));
            if module.symbols.debug.is_none() && !spec.is_return() {
                warn(&format!(
                    "{} has no debug information, so calls that were inlined are not seen; {}",
                    module.binary.path().display(),
                    module.debug_remedy()
                ));
            }
            for site in resolution.sites {
                let probe = names.of(number, &site);
                let live = Arc::new(LiveSite::new(found.len(), site, probe, (image, module)));
                found.push(Candidate { spec, module, live });
            }
        }
    }
    Ok(found)
}

fn fetcher(module: &Module, address: u64) -> Fetcher<'_> {
    Fetcher { module, domain: Domain::Kernel, address, at_return: false }
}

impl Candidate<'_> {
    fn plan(&self, at_return: bool) -> Plan {
        let (site, mut plan) = (&self.live.site, Plan::default());
        let fetcher = fetcher(self.module, site.address);
        // These come first, since there may not be room for all.
        if !at_return {
            let frame = site.returning.as_ref().map(|it| it.frame.clone());
            let own = frame.into_iter().chain(return_address(self.module, site));
            own.for_each(|word| plan.add_word(fetcher, &word));
        }
        site.shapes(at_return).for_each(|shape| plan.add_shape(fetcher, shape));
        plan
    }

    /// `None` if its code is not loaded.
    pub fn probe(&self) -> Option<Probe> {
        let purpose =
            Purpose::Site(self.live.clone(), return_address(self.module, &self.live.site));
        Some(Probe { purpose, address: self.live.kernel_address?, plan: self.plan(false) })
    }

    pub fn return_probe(&self) -> Option<Probe> {
        let entry = self.live.site.returning.as_ref()?.entry;
        let address = self.module.kernel.as_ref()?.run_time_address(entry)?;
        Some(Probe { purpose: Purpose::Return(self.live.clone()), address, plan: self.plan(true) })
    }
}

/// For sites of one module.
pub fn note_probes(sites: &[&Candidate]) -> Vec<Probe> {
    let Some(Candidate { module, live, .. }) = sites.first() else { return Vec::new() };
    let probe = |action| {
        let Action::Note(notes) = action else { return None };
        let (mut plan, stack) = (Plan::default(), Expr::Register(module.arch.stack_pointer()));
        for word in [&stack].into_iter().chain(&notes.values) {
            plan.add_word(fetcher(module, notes.function), word);
        }
        let address = module.kernel.as_ref()?.run_time_address(notes.function)?;
        Some(Probe { purpose: Purpose::Note(notes), address, plan })
    };
    let sites = Vec::from_iter(sites.iter().map(|it| it.live.clone()));
    notes(&sites, live.image).filter_map(probe).collect()
}

/// Only where no frame record holds it yet.
fn return_address(module: &Module, site: &Site) -> Option<Expr> {
    let start = module.symbol_at(site.address).filter(|it| !it.name.contains(".cold"))?.start.0;
    let is_at_entry = site.address == start;
    let Some(link) = module.arch.link_register() else {
        return is_at_entry.then(|| Expr::Register(module.arch.stack_pointer()).load(8));
    };
    let is_described = module.cfi().frame_address(site.address).is_some();
    let is_kept = matches!(module.cfi().saved(site.address, link), Saved::Untouched);
    (is_at_entry || (is_described && is_kept)).then_some(Expr::Register(link))
}
