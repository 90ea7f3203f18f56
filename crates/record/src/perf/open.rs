//! Opens the events and their buffers, asking for as much as the kernel will grant.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, anyhow, bail, ensure};
use nix::errno::Errno;
use perf_event_open_sys::bindings::*;

use super::{EventKind, PerfEvent, Ring, records, registers};
use crate::procfs::kernel_setting;

/// The most stack that the kernel copies with a sample.
pub(super) const LARGEST_COPY: usize = 65_528;
const SMALLEST_RING: usize = 1 << 16;
/// For all CPUs together.
const RING_BUDGET: usize = 1 << 28;

/// Whose work a set of events samples.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    /// A process from its next `exec` on, and all that it starts.
    FromExec(u32),
    /// A thread from now on, and all that it starts.
    Thread(u32),
    Cgroup(&'a File),
    Machine,
}

impl Scope<'_> {
    pub(super) fn is_per_cpu(self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Machine)
    }

    /// The `pid` and `flags` of perf_event_open.
    fn arguments(self) -> (i32, u32) {
        match self {
            Self::FromExec(id) | Self::Thread(id) => (id as i32, 0),
            Self::Cgroup(folder) => (folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
            Self::Machine => (-1, 0),
        }
    }
}

/// Which event a sample comes from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// Its index among the kinds that were asked for.
    pub metric: usize,
    pub cpu: i32,
    /// Its scope's index among those that were added.
    pub scope: usize,
}

pub(super) struct OpenEvent {
    pub event: PerfEvent,
    /// How its samples are marked.
    pub id: u64,
    pub source: Source,
}

/// The buffer that the events of one CPU share.
pub(super) struct Cpu {
    number: i32,
    /// An event of our own that counts nothing, so that the buffer outlives every sampled thread.
    pub owner: PerfEvent,
    pub ring: Ring,
}

pub(super) struct Events {
    pub cpus: Vec<Cpu>,
    /// For each scope, every kind on every CPU.
    pub scopes: Vec<Vec<OpenEvent>>,
    kinds: Vec<EventKind>,
    frequency: u32,
    ring_size: usize,
    /// Given up if the kernel refuses, like `modern`.
    pub kernel: bool,
    /// Build ids in mappings need Linux 5.12, and a count of lost samples 6.0.
    modern: bool,
}

pub(crate) fn check_frequency(frequency: u32) -> Result<()> {
    let highest = kernel_setting("perf_event_max_sample_rate").unwrap_or(i64::MAX);
    ensure!(
        i64::from(frequency) <= highest,
        "the kernel allows at most {highest} samples a second; lower -F"
    );
    Ok(())
}

impl Events {
    /// Maps the buffers for events like those of `scope`; `add` opens the events.
    pub fn new(kinds: &[EventKind], frequency: u32, scope: Scope) -> Result<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let cpu_count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
        // Each sample reserves room for a whole copy. An eighth of a second outlasts a busy scheduler.
        let wanted = LARGEST_COPY * kinds.len() * frequency.max(999) as usize / 8;
        let share = RING_BUDGET / cpu_count.next_power_of_two().max(4);
        let mut ring_size = wanted.next_power_of_two().min(share).max(SMALLEST_RING);
        loop {
            let owners = (0..cpu_count as i32).map(|cpu| Ok((cpu, open_owner(cpu, ring_size)?)));
            let owners: io::Result<Vec<_>> = owners.filter(|owner| !is_offline(owner)).collect();
            let owners = owners.map_err(|error| explain(&kinds[0], scope, &error))?;
            ensure!(!owners.is_empty(), explain(&kinds[0], scope, &Errno::ENOSYS.into()));
            let cpus = owners.into_iter().map(|(number, owner)| {
                Ring::map(owner.as_fd(), ring_size).map(|ring| Cpu { number, owner, ring })
            });
            match cpus.collect() {
                Ok(cpus) => {
                    let (scopes, kinds, kernel, modern) = (Vec::new(), kinds.to_vec(), true, true);
                    return Ok(Self { cpus, scopes, kinds, frequency, ring_size, kernel, modern });
                }
                Err(_) if ring_size > SMALLEST_RING => ring_size /= 2,
                Err(error) => {
                    bail!("cannot lock memory for perf events: {error}; raise `ulimit -l`")
                }
            }
        }
    }

    /// Returns the new events; none for a thread that has ended.
    pub fn add(&mut self, scope: Scope) -> Result<&[OpenEvent]> {
        loop {
            let index = self.scopes.len();
            let wanted = self.cpus.iter().flat_map(|cpu| {
                (0..self.kinds.len())
                    .map(move |metric| (cpu, Source { metric, cpu: cpu.number, scope: index }))
            });
            let opened = wanted.map(|(cpu, source)| {
                self.open(cpu, scope, source).map_err(|error| (source.metric, error))
            });
            let (metric, error) = match opened.collect() {
                Ok(events) => {
                    self.scopes.push(events);
                    return Ok(&self.scopes[index]);
                }
                Err(refusal) => refusal,
            };
            match error.raw_os_error() {
                Some(libc::ESRCH) => return Ok(&[]),
                Some(libc::EACCES | libc::EPERM) if self.kernel => self.kernel = false,
                Some(libc::EINVAL) if self.modern => self.modern = false,
                _ => return Err(explain(&self.kinds[metric], scope, &error)),
            }
        }
    }

    fn open(&self, cpu: &Cpu, scope: Scope, source: Source) -> io::Result<OpenEvent> {
        let attributes = self.attributes(&self.kinds[source.metric], scope, source.metric == 0);
        let (pid, flags) = scope.arguments();
        let event = PerfEvent::open(attributes, pid, cpu.number, flags)?;
        event.share_ring_of(&cpu.owner)?;
        if !matches!(scope, Scope::FromExec(_)) {
            event.set_enabled(true)?;
        }
        Ok(OpenEvent { id: event.id()?, event, source })
    }

    fn attributes(
        &self,
        kind: &EventKind,
        scope: Scope,
        follows_processes: bool,
    ) -> perf_event_attr {
        let mut attributes = perf_event_attr {
            type_: kind.source,
            config: kind.config,
            sample_type: records::SAMPLE_FIELDS,
            read_format: u64::from(
                PERF_FORMAT_TOTAL_TIME_ENABLED
                    | PERF_FORMAT_TOTAL_TIME_RUNNING
                    | if self.modern { PERF_FORMAT_LOST } else { 0 },
            ),
            sample_regs_user: registers::NATIVE.mask,
            sample_stack_user: (self.ring_size / 32).clamp(8192, LARGEST_COPY) as u32,
            ..common_attributes()
        };
        attributes.__bindgen_anon_1.sample_freq = self.frequency.into();
        attributes.set_freq(1);
        attributes.set_sample_id_all(1);
        attributes.set_enable_on_exec(matches!(scope, Scope::FromExec(_)).into());
        attributes.set_inherit((!scope.is_per_cpu()).into());
        attributes.set_exclude_idle((scope.is_per_cpu() && kind.is_clock()).into());
        let user_only = (kind.user_only || !self.kernel) && !kind.happens_only_in_kernel();
        attributes.set_exclude_kernel(user_only.into());
        attributes.set_exclude_callchain_kernel(user_only.into());
        if follows_processes {
            attributes.set_mmap(1);
            attributes.set_mmap2(1);
            attributes.set_build_id(self.modern.into());
            attributes.set_comm(1);
            attributes.set_comm_exec(1);
            attributes.set_task(1);
        }
        attributes
    }
}

fn common_attributes() -> perf_event_attr {
    let mut attributes = perf_event_attr::default();
    attributes.set_disabled(1);
    attributes.set_exclude_hv(1);
    attributes
}

fn open_owner(cpu: i32, ring_size: usize) -> io::Result<PerfEvent> {
    let (type_, config) = (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
    let mut attributes = perf_event_attr { type_, config, ..common_attributes() };
    attributes.__bindgen_anon_2.wakeup_watermark = (ring_size / 4) as u32;
    attributes.set_watermark(1);
    attributes.set_exclude_kernel(1);
    PerfEvent::open(attributes, 0, cpu, 0)
}

fn is_offline<T>(opened: &io::Result<T>) -> bool {
    opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV))
}

fn explain(kind: &EventKind, scope: Scope, error: &io::Error) -> anyhow::Error {
    let needed = match scope.is_per_cpu() {
        true => 0,
        false if kind.happens_only_in_kernel() => 1,
        false => 2,
    };
    let remedy = match (error.raw_os_error(), scope, kernel_setting("perf_event_paranoid")) {
        (Some(libc::EBADF | libc::ENOENT), Scope::Cgroup(_), _) if kind.is_clock() => {
            "name a folder of the cgroup2 hierarchy, or of the one with the perf_event controller".into()
        }
        (Some(libc::ENOENT | libc::EOPNOTSUPP), ..) => "this machine has no such counter; use -e cpu-clock".into(),
        (Some(libc::EACCES), _, Some(level)) if level > needed => {
            format!("kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid={needed}`")
        }
        (Some(libc::EACCES), Scope::Thread(_), _) => {
            "the process is another user's, or privileged; run arcprof as root".into()
        }
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), ..) => {
            "a sandbox forbids it, or the kernel lacks it; in a container, add the capability CAP_PERFMON".into()
        }
        (Some(libc::EMFILE), ..) => "it takes a descriptor for each thread and CPU; raise `ulimit -Hn`".into(),
        _ => "try another event with -e".to_owned(),
    };
    anyhow!("perf_event_open was refused for {}: {error}: {remedy}", kind.name)
}
