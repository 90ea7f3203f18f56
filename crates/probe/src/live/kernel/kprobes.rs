//! The kernel's probes of one run, from their definition to their removal.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arcprof_linux::launch::{gains_privileges, raise_descriptor_limit};
use arcprof_linux::perf::Scope;
use arcprof_linux::procfs;
use arcprof_linux::tracefs::Tracefs;
use arcprof_profile::Caveat;
use arcprof_profile::text::{count, counted};

use super::decoder::Decoder;
use super::definitions::{Definitions, Role};
use super::events::Events;
use super::probes::{Purpose, find_sites};
use super::processes::Processes;
use crate::kernel::running::{Kernel, KernelFiles};
use crate::live::hit::Sink;
use crate::live::hits::Hits;
use crate::live::options::Options;
use crate::live::sites::LiveSite;

/// Those of return probes, in each version, and that of the tracer of call graphs.
const TRAMPOLINES: [&str; 4] = [
    "arch_rethook_trampoline",
    "__kretprobe_trampoline",
    "kretprobe_trampoline",
    "return_to_handler",
];

pub struct Kprobes {
    /// Declared first, since a definition cannot be removed while it is in use.
    events: Events,
    decoder: Decoder,
    /// The roles whose records have stacks.
    stacks_at: Vec<Role>,
}

impl Kprobes {
    /// `before_defining` is called once the sites are found, which may take a while.
    pub fn define(
        options: &Options,
        files: &KernelFiles,
        before_defining: impl FnOnce(),
        warn: &dyn Fn(&str),
    ) -> Result<Self> {
        let tracefs = Tracefs::for_kernel()?;
        let kernel = Kernel::open(files, &options.search, true, warn)?;
        let sites = find_sites(&kernel, options, warn)?;
        before_defining();
        let definitions = Definitions::new(tracefs, &sites, warn)?;
        // Copying a stack at a call's entry would add to its duration.
        let is_untimed = |live: &Arc<LiveSite>| live.site.returning.is_none();
        let untimed = definitions.sites.iter().any(is_untimed).then_some(Role::Site);
        let stacks_at =
            untimed.into_iter().chain([Role::Return]).filter(|_| options.stacks).collect();
        let has_texts = definitions.probes.iter().any(|probe| !probe.plan.texts.is_empty());
        let processes = (options.stacks || has_texts).then(|| Processes::new(&options.search));
        let events = Events::new(options.stacks, processes.is_some())?;
        let trampolines = kernel.addresses_of(&TRAMPOLINES);
        let decoder = Decoder::new(definitions, events.format, processes, trampolines);
        Ok(Self { events, decoder, stacks_at })
    }

    pub fn sites(&self) -> impl Iterator<Item = &Arc<LiveSite>> {
        self.decoder.definitions.sites.iter()
    }

    /// For a cgroup or the machine. Call it, and the next three, after any command is forked.
    pub fn watch(&mut self, scope: Scope) -> Result<()> {
        self.add(scope)?;
        self.events.enable().context("cannot enable the probes")
    }

    /// For a process that is about to run `program`, and for all that it starts.
    pub fn watch_command(&mut self, pid: u32, program: &Path) -> Result<()> {
        ensure!(
            !gains_privileges(program),
            "{} changes its user or group, so the kernel does not let it be followed; add -a",
            program.display()
        );
        self.add(Scope::FromExec(pid))
    }

    /// For these, and nothing that they start.
    pub fn watch_threads(&mut self, tids: &[u32]) -> Result<()> {
        self.events.is_inherited = false;
        tids.iter().try_for_each(|&tid| self.add(Scope::Thread(tid)))?;
        self.events.enable().context("cannot enable the probes")
    }

    fn add(&mut self, scope: Scope) -> Result<()> {
        raise_descriptor_limit();
        self.events.add(scope, &self.decoder.definitions.events, &self.stacks_at)
    }

    /// For running processes, with their descendants.
    pub fn watch_processes(&mut self, pids: &[u32]) -> Result<()> {
        raise_descriptor_limit();
        self.events.add_processes(pids, &self.decoder.definitions.events, &self.stacks_at)?;
        self.decoder.chosen = self.events.may_repeat.then(Default::default);
        self.events.enable().context("cannot enable the probes")?;
        let all = pids.iter().flat_map(|&pid| procfs::descendants(pid).into_iter().chain([pid]));
        all.for_each(|pid| self.decoder.meet(pid));
        Ok(())
    }

    /// Returns a time before which it has delivered all hits.
    pub fn deliver(&mut self, hits: &mut Hits<impl Sink>) -> u64 {
        let (records, horizon_ns) = self.events.backlog.take();
        let mut gaps = records.gaps.iter().peekable();
        for (index, (record, cpu)) in records.iter().enumerate() {
            self.decoder.read(record, cpu, hits);
            while let Some(&(_, until_ns)) = gaps.next_if(|gap| gap.0 <= index + 1) {
                self.decoder.gap(until_ns, hits);
            }
        }
        horizon_ns
    }

    /// Delivers the last hits, counts those that never arrived, and removes the probes.
    pub fn finish(mut self, hits: &mut Hits<impl Sink>) -> Misses {
        let fired = self.events.disable(self.decoder.received.len());
        self.deliver(hits);
        let decoder = &mut self.decoder;
        decoder.lose_missed(hits, |_| true);
        hits.finish();
        let counts = fired.iter().zip(&decoder.received);
        for (event, (fired, received)) in decoder.definitions.events.iter().zip(counts) {
            // Stopping an event can split a hit, so the counts may differ though nothing was lost.
            let lost = if decoder.has_gaps { fired.saturating_sub(*received) } else { 0 };
            event.site.iter().for_each(|site| hits.lose(site, lost));
        }
        decoder.definitions.sites.iter().for_each(|site| hits.lose(site, 0));
        let mut nested = BTreeMap::new();
        for (probe, count) in decoder.definitions.probes.iter().zip(decoder.definitions.misses()) {
            if let (Purpose::Site(live, _), 1..) = (&probe.purpose, count) {
                *nested.entry(live.probe.to_string()).or_default() += count;
            }
        }
        let returns = decoder.missed_returns.iter().map(|(name, count)| (name.to_string(), *count));
        let most_open_calls = decoder.definitions.most_open_calls as u64;
        Misses { nested, returns: returns.collect(), most_open_calls }
    }
}

/// What the kernel has skipped, by the names of the probes.
#[derive(Default)]
pub struct Misses {
    nested: BTreeMap<String, u64>,
    returns: BTreeMap<String, u64>,
    most_open_calls: u64,
}

impl Misses {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let nested = self.nested.iter().map(|(probe, &hits)| {
            format!(
                "the kernel skipped {} of {probe}, in any process, that came while it handled a probe; they are not counted",
                counted(hits, "hit")
            )
        });
        nested.chain(self.returns.iter().map(|(probe, &calls)| {
            format!(
                "the kernel missed the returns of {} of {probe}, since it follows at most {} at a time; they count as lost",
                counted(calls, "call"),
                count(self.most_open_calls)
            )
        }))
    }

    /// Gives the true cause of the calls that were lost through no delay of ours.
    pub fn explain(&self, caveats: Vec<Caveat>) -> impl Iterator<Item = Caveat> {
        let others = caveats.into_iter().filter_map(|caveat| match caveat {
            Caveat::HitsLost { probe, calls } => {
                let calls = calls.saturating_sub(self.returns.get(&probe).copied().unwrap_or(0));
                (calls > 0).then_some(Caveat::HitsLost { probe, calls })
            }
            other => Some(other),
        });
        others.chain(self.notes().map(|note| Caveat::ProbeNote { note }))
    }
}
