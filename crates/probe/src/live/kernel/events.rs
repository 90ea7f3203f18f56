//! The perf events through which the hits of chosen threads, or of all, come to us.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow};
use arcprof_linux::perf::bindings::*;
use arcprof_linux::perf::{Backlog, PerfEvent, Ring, SampleFormat, Scope};
use arcprof_linux::procfs;

use super::definitions::{Event, Role};

const FIELDS: u32 = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW;
const STACK_FIELDS: u32 = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
/// Of a thread's stack in user mode, this much is copied at a hit.
const STACK_COPY: u32 = 32 << 10;
/// A CPU's ring is this large, unless all together would pass the budget.
const RING_BYTES: usize = 16 << 20;
const RING_BUDGET: usize = 256 << 20;
const SMALLEST_RING: usize = 512 << 10;

/// One definition's event, for one scope and one CPU.
struct Opened {
    /// Among the definitions' events.
    number: usize,
    role: Role,
    event: PerfEvent,
}

pub struct Events {
    pub format: SampleFormat,
    /// Its records come with their CPUs.
    pub backlog: Backlog<i32>,
    /// For each CPU, an event that counts nothing and owns the ring.
    owners: Vec<(i32, PerfEvent)>,
    opened: Vec<Opened>,
    /// They tell of threads that start and end, and of what those map.
    watchers: Vec<PerfEvent>,
    follows_mappings: bool,
    /// Whether what a thread starts gets its events too.
    pub is_inherited: bool,
    /// A thread that started while we attached may have its creator's events and its own.
    pub may_repeat: bool,
}

fn dummy() -> perf_event_attr {
    let (type_, config) = (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
    perf_event_attr { type_, config, ..Default::default() }
}

fn refusal(error: io::Error) -> anyhow::Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EMFILE) => {
            "it takes a descriptor for each probe, thread and CPU; raise `ulimit -Hn`, or use -a"
        }
        _ => "run as root, and in a container add the capability CAP_PERFMON",
    };
    anyhow!("perf_event_open was refused: {error}; {remedy}")
}

impl Events {
    pub fn new(has_stacks: bool, follows_mappings: bool) -> Result<Self> {
        let format = match has_stacks {
            true => SampleFormat::of(FIELDS | STACK_FIELDS, arcprof_isa::native::LAYOUT.mask),
            false => SampleFormat::of(FIELDS, 0),
        };
        let (backlog, cpus) = (Backlog::start(format)?, procfs::online_cpus());
        let size = (RING_BUDGET / cpus.len().next_power_of_two()).clamp(SMALLEST_RING, RING_BYTES);
        let mut attributes = dummy();
        attributes.__bindgen_anon_2.wakeup_watermark = (size / 8) as u32;
        attributes.set_watermark(1);
        let owner = |cpu| {
            let owner = PerfEvent::open(attributes, 0, cpu, 0).map_err(refusal)?;
            let ring = Ring::map(owner.as_fd(), size)
                .context("cannot lock memory for the hits; raise `ulimit -l`")?;
            backlog.add(owner.as_fd(), ring, cpu)?;
            Ok((cpu, owner))
        };
        let owners = cpus.into_iter().map(owner).collect::<Result<_>>()?;
        let (opened, watchers, may_repeat) = Default::default();
        Ok(Self {
            format,
            backlog,
            owners,
            opened,
            watchers,
            follows_mappings,
            is_inherited: true,
            may_repeat,
        })
    }

    /// Hits come from `enable` on, or from the scope's `exec`. `stacks_at` are the roles that need one.
    pub fn add(&mut self, scope: Scope, events: &[Event], stacks_at: &[Role]) -> Result<()> {
        match self.open(scope, events, stacks_at) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => Err(refusal(error)),
            _ => Ok(()),
        }
    }

    fn open(&mut self, scope: Scope, events: &[Event], stacks_at: &[Role]) -> io::Result<()> {
        let (pid, flags) = scope.arguments();
        let mut common = perf_event_attr {
            sample_type: self.format.fields,
            sample_regs_user: self.format.user_registers,
            ..dummy()
        };
        common.set_disabled(1);
        common.set_sample_id_all(1);
        common.set_exclude_callchain_user(1);
        common.set_inherit((self.is_inherited && !scope.is_per_cpu()).into());
        common.set_enable_on_exec(matches!(scope, Scope::FromExec(_)).into());
        let mut watcher = common;
        watcher.set_task(1);
        for set in [
            perf_event_attr::set_mmap,
            perf_event_attr::set_mmap2,
            perf_event_attr::set_comm,
            perf_event_attr::set_comm_exec,
        ] {
            set(&mut watcher, self.follows_mappings.into());
        }
        for (cpu, owner) in &self.owners {
            let open = |attributes| {
                let event = PerfEvent::open(attributes, pid, *cpu, flags)?;
                event.share_ring_of(owner).map(|()| event)
            };
            self.watchers.push(open(watcher)?);
            for (number, &Event { id, role, .. }) in events.iter().enumerate() {
                let mut attributes =
                    perf_event_attr { type_: PERF_TYPE_TRACEPOINT, config: id, ..common };
                attributes.__bindgen_anon_1.sample_period = 1;
                match stacks_at.contains(&role) {
                    true => attributes.sample_stack_user = STACK_COPY,
                    false => attributes.set_exclude_callchain_kernel(1),
                }
                self.opened.push(Opened { number, role, event: open(attributes)? });
            }
        }
        Ok(())
    }

    /// All the threads of running processes and of their descendants, but not ours.
    pub fn add_processes(
        &mut self,
        pids: &[u32],
        events: &[Event],
        stacks_at: &[Role],
    ) -> Result<()> {
        /// Threads that have no events yet may start others meanwhile.
        const MOST_LISTINGS: usize = 4;
        let (own, mut seen) = (std::process::id(), BTreeSet::new());
        let ours = BTreeSet::from_iter(procfs::descendants(own).into_iter().chain([own]));
        for listing in 0..MOST_LISTINGS {
            let all =
                pids.iter().flat_map(|&pid| procfs::descendants(pid).into_iter().chain([pid]));
            let threads = all.filter(|pid| !ours.contains(pid)).flat_map(procfs::threads);
            let new = Vec::from_iter(threads.filter(|&tid| seen.insert(tid)));
            if new.is_empty() {
                break;
            }
            self.may_repeat |= listing > 0;
            new.into_iter().try_for_each(|tid| self.add(Scope::Thread(tid), events, stacks_at))?;
        }
        Ok(())
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.opened.sort_by_key(|it| it.role);
        let mut all = self.watchers.iter().chain(self.opened.iter().map(|it| &it.event));
        all.try_for_each(|event| event.set_enabled(true))
    }

    /// Returns how often each of `count` events has fired.
    pub fn disable(&mut self, count: usize) -> Vec<u64> {
        self.opened.sort_by_key(|it| it.role);
        let mut fired = vec![0; count];
        for Opened { number, event, .. } in self.opened.iter().rev() {
            _ = event.set_enabled(false);
            fired[*number] += event.counts::<1>()[0];
        }
        fired
    }
}
