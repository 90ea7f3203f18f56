//! The choice between the samplers.

use anyhow::{Result, anyhow};
use arcprof_collect::Collector;
use arcprof_linux::launch::raise_descriptor_limit;
use arcprof_linux::priority::ask_for_prompt_service;
use arcprof_profile::Caveat;

use crate::perf::{PerfSampler, Scope, allowed_frequency};
use crate::sampler::Sampler;
use crate::trace::PtraceSampler;
use crate::{Method, Options};

/// The sampler, and a note for the user if it is not the best one.
pub(crate) fn choose(
    scope: Scope,
    options: &Options,
    collector: &mut Collector,
) -> Result<(Box<dyn Sampler>, Option<Caveat>)> {
    raise_descriptor_limit();
    ask_for_prompt_service();
    if options.method == Method::WallClock {
        let open = |frequency| PerfSampler::open(scope, options, frequency, collector);
        match allowed_frequency(options).and_then(open) {
            Ok(sampler) => return Ok((Box::new(sampler), None)),
            Err(refusal) => log::debug!("{refusal:#}; finding waits with ptrace"),
        }
    }
    let refusal = if matches!(options.method, Method::Best | Method::Perf) {
        let frequency = allowed_frequency(options)?;
        match PerfSampler::open(scope, options, frequency, collector) {
            Ok(sampler) => return Ok((Box::new(sampler), None)),
            Err(refusal) if options.method == Method::Perf => return Err(refusal),
            Err(refusal) => {
                log::debug!("{refusal:#}; trying ptrace");
                Some(refusal)
            }
        }
    } else {
        None
    };
    let (Scope::FromExec(pid) | Scope::Thread(pid)) = scope else {
        return Err(refusal.unwrap_or_else(|| anyhow!("ptrace can only sample a process")));
    };
    let tracer =
        PtraceSampler::attach(pid, options, collector).map_err(|error| match &refusal {
            Some(refusal) => anyhow!("there is no way to sample:\n  {refusal}\n  {error}"),
            None => error,
        })?;
    let note = (refusal.is_some() || options.method == Method::Ptrace)
        .then(|| Caveat::Ptrace { refusal: refusal.map(|it| it.to_string()) });
    Ok((Box::new(tracer), note))
}
