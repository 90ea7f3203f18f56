//! Opens the events and their buffers, asking for as much as the kernel will grant.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arcprof_collect::LARGEST_COPY;
use arcprof_linux::perf::{Backlog, PerfEvent, Ring, Scope};
use arcprof_linux::procfs::{kernel_setting, online_cpus};
use perf_event_open_sys::bindings::*;

use super::EventKind;
use super::format::{FORMAT, Source};
use crate::Options;

const SMALLEST_RING: usize = 1 << 16;
/// For all CPUs together.
const RING_BUDGET: usize = 1 << 28;

/// Where a record comes from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub cpu: i32,
    pub is_for_young: bool,
}

pub(super) struct OpenEvent {
    pub event: PerfEvent,
    /// How its samples are marked.
    pub id: u64,
    pub source: Source,
}

/// A buffer that events on one CPU share.
struct Buffer {
    cpu: i32,
    /// An event of our own that counts nothing, so that the buffer outlives every sampled thread.
    owner: PerfEvent,
}

pub(super) struct Events {
    /// One for each CPU.
    buffers: Vec<Buffer>,
    /// The samples of young threads come in bursts, which must not crowd out other records. Mapped
    /// on first use, and empty if that much memory may not be locked.
    buffers_for_young: Option<Vec<Buffer>>,
    /// Where the records of all buffers go.
    pub backlog: Backlog<Origin>,
    /// For each scope, every kind on every CPU.
    pub scopes: Vec<Vec<OpenEvent>>,
    pub kinds: Vec<EventKind>,
    pub frequency: u32,
    ring_size: usize,
    /// Given up if the kernel refuses, like `modern`.
    pub kernel: bool,
    /// Build ids in mappings need Linux 5.12, and a count of lost samples 6.0.
    pub modern: bool,
    /// Whether each sample ends with the id of its cgroup, which needs Linux 5.7.
    pub cgroups: bool,
}

/// The kernel lowers this by itself when samples take too long.
pub(super) fn highest_rate() -> u64 {
    kernel_setting("perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate as u64)
}

pub(crate) fn allowed_frequency(options: &Options) -> Result<u32> {
    let (wanted, highest) = (options.frequency(), highest_rate());
    if u64::from(wanted) <= highest {
        return Ok(wanted);
    }
    ensure!(
        options.frequency.is_none(),
        "the kernel allows at most {highest} samples a second; lower -F, or raise kernel.perf_event_max_sample_rate"
    );
    // The limit is enforced for each of the kernel's ticks, which a rate near it would often exceed.
    Ok((highest as u32 / 2).max(1))
}

impl Buffer {
    /// Maps all of them or none.
    fn map_all(
        buffers: Vec<Self>,
        size: usize,
        is_for_young: bool,
        backlog: &Backlog<Origin>,
    ) -> io::Result<Vec<Self>> {
        let rings = buffers.iter().map(|buffer| Ring::map(buffer.owner.as_fd(), size));
        for (buffer, ring) in buffers.iter().zip(rings.collect::<io::Result<Vec<_>>>()?) {
            backlog.add(buffer.owner.as_fd(), ring, Origin { cpu: buffer.cpu, is_for_young })?;
        }
        Ok(buffers)
    }
}

impl Events {
    /// Maps the buffers for events like those of `scope`; `add` opens the events.
    pub fn new(kinds: &[EventKind], frequency: u32, scope: Scope) -> Result<Self> {
        let cpus = online_cpus();
        // Each sample reserves room for a whole copy. An eighth of a second outlasts a busy scheduler.
        // Tracepoints come in bursts.
        let shares =
            kinds.len().max(if kinds.iter().any(EventKind::is_tracepoint) { 4 } else { 1 });
        let wanted = LARGEST_COPY * shares * frequency.max(999) as usize / 8;
        let share = RING_BUDGET / cpus.len().next_power_of_two().max(4);
        let mut ring_size = wanted.next_power_of_two().min(share).max(SMALLEST_RING);
        let backlog =
            Backlog::start(FORMAT).context("cannot start a thread to read perf events")?;
        loop {
            let owners = open_owners(cpus.iter().copied(), ring_size);
            let owners = owners.map_err(|error| explain(&kinds[0], scope, &error))?;
            match Buffer::map_all(owners, ring_size, false, &backlog) {
                Ok(buffers) => {
                    return Ok(Self {
                        buffers,
                        buffers_for_young: None,
                        backlog,
                        scopes: Vec::new(),
                        kinds: kinds.to_vec(),
                        frequency,
                        ring_size,
                        kernel: true,
                        modern: true,
                        cgroups: scope.is_per_cpu(),
                    });
                }
                Err(error) if ring_size > SMALLEST_RING => {
                    log::debug!("cannot lock {ring_size} bytes for each CPU: {error}; trying half");
                    ring_size /= 2;
                }
                Err(error) => {
                    bail!("cannot lock memory for perf events: {error}; raise `ulimit -l`")
                }
            }
        }
    }

    /// Closes the events and their buffers.
    pub fn close(&mut self) {
        self.scopes.clear();
        self.backlog.close();
        self.buffers.clear();
        self.buffers_for_young = None;
    }

    /// How much of its stack a sample holds at most.
    pub fn copy_size(&self) -> usize {
        (self.ring_size / 32).clamp(8192, LARGEST_COPY)
    }

    pub fn cpu_count(&self) -> usize {
        self.buffers.len()
    }

    pub fn period_ns(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    /// Events of one kind that the threads started by `tid` inherit, and an event that keeps the
    /// kernel from exchanging a thread's events with its creator's when one follows the other on a CPU.
    pub fn open_for_young(
        &mut self,
        tid: u32,
        metric: usize,
        period_ns: u64,
    ) -> io::Result<(Vec<PerfEvent>, PerfEvent)> {
        let swap_guard = open_swap_guard(tid)?;
        let mut attributes = self.attributes(&self.kinds[metric], Scope::Thread(tid), false);
        attributes.set_freq(0);
        attributes.__bindgen_anon_1.sample_period = period_ns;
        let own = self.buffers_for_young.get_or_insert_with(|| {
            let owners = open_owners(self.buffers.iter().map(|it| it.cpu), self.ring_size);
            owners
                .and_then(|owners| Buffer::map_all(owners, self.ring_size, true, &self.backlog))
                .inspect_err(|error| log::debug!("no buffers for young threads: {error}; sharing"))
                .unwrap_or_default()
        });
        let open = |buffer: &Buffer| {
            let event = PerfEvent::open(attributes, tid as i32, buffer.cpu, 0)?;
            event.share_ring_of(&buffer.owner)?;
            event.set_enabled(true).map(|()| event)
        };
        let buffers = if own.is_empty() { &self.buffers } else { own };
        Ok((buffers.iter().map(open).collect::<io::Result<_>>()?, swap_guard))
    }

    /// Returns the new events; none for a thread that has ended.
    pub fn add(&mut self, scope: Scope) -> Result<&[OpenEvent]> {
        loop {
            let index = self.scopes.len();
            let wanted = self.buffers.iter().flat_map(|buffer| {
                (0..self.kinds.len())
                    .map(move |metric| (buffer, Source { metric, cpu: buffer.cpu, scope: index }))
            });
            let opened = wanted.map(|(buffer, source)| {
                self.open(buffer, scope, source).map_err(|error| (source.metric, error))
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
                Some(libc::EACCES | libc::EPERM) if self.kernel && index == 0 => {
                    log::debug!("the kernel may not be sampled: {error}; sampling user code only");
                    self.kernel = false;
                }
                Some(libc::EINVAL) if self.modern && index == 0 => {
                    log::debug!("perf events lack build ids or a count of losses: {error}");
                    self.modern = false;
                }
                Some(libc::EINVAL) if self.cgroups && index == 0 => {
                    log::debug!("samples cannot tell their cgroups: {error}");
                    (self.cgroups, self.modern) = (false, true);
                }
                _ => return Err(explain(&self.kinds[metric], scope, &error)),
            }
        }
    }

    fn open(&self, buffer: &Buffer, scope: Scope, source: Source) -> io::Result<OpenEvent> {
        let attributes = self.attributes(&self.kinds[source.metric], scope, source.metric == 0);
        let (pid, flags) = scope.arguments();
        let event = PerfEvent::open(attributes, pid, buffer.cpu, flags)?;
        event.share_ring_of(&buffer.owner)?;
        if !matches!(scope, Scope::FromExec(_)) {
            event.set_enabled(true)?;
        }
        Ok(OpenEvent { id: event.id()?, event, source })
    }

    pub fn attributes(
        &self,
        kind: &EventKind,
        scope: Scope,
        follows_processes: bool,
    ) -> perf_event_attr {
        let mut attributes = perf_event_attr {
            sample_type: FORMAT.fields | if self.cgroups { PERF_SAMPLE_CGROUP.into() } else { 0 },
            read_format: u64::from(
                PERF_FORMAT_TOTAL_TIME_ENABLED
                    | PERF_FORMAT_TOTAL_TIME_RUNNING
                    | if self.modern { PERF_FORMAT_LOST } else { 0 },
            ),
            sample_regs_user: FORMAT.user_registers,
            sample_stack_user: self.copy_size() as u32,
            ..common_attributes()
        };
        attributes.__bindgen_anon_1.sample_freq = self.frequency.into();
        attributes.set_freq(1);
        kind.describe(&mut attributes);
        if kind.is_sampled_every_time() {
            attributes.set_freq(0);
            attributes.__bindgen_anon_1.sample_period = 1;
        }
        attributes.set_sample_id_all(1);
        attributes.set_enable_on_exec(matches!(scope, Scope::FromExec(_)).into());
        attributes.set_inherit((!scope.is_per_cpu()).into());
        attributes.set_exclude_idle((scope.is_per_cpu() && kind.is_clock()).into());
        let user_only = (kind.user_only || !self.kernel) && !kind.happens_only_in_kernel();
        attributes.set_exclude_kernel(user_only.into());
        attributes.set_exclude_callchain_kernel((user_only || !kind.has_stacks).into());
        if !kind.has_stacks {
            attributes.set_exclude_callchain_user(1);
            attributes.sample_stack_user = 0;
        }
        if follows_processes {
            attributes.set_mmap(1);
            attributes.set_mmap2(1);
            attributes.set_build_id(self.modern.into());
            attributes.set_ksymbol((self.modern && self.kernel).into());
            attributes.set_comm(1);
            attributes.set_comm_exec(1);
            attributes.set_task(1);
            let has_clock = self.kinds.iter().any(EventKind::is_whole_clock);
            attributes.set_context_switch((has_clock && !scope.is_per_cpu()).into());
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

fn dummy_attributes() -> perf_event_attr {
    let (type_, config) = (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
    let mut attributes = perf_event_attr { type_, config, ..common_attributes() };
    attributes.set_exclude_kernel(1);
    attributes
}

fn open_owners(cpus: impl Iterator<Item = i32>, ring_size: usize) -> io::Result<Vec<Buffer>> {
    let mut attributes = dummy_attributes();
    attributes.__bindgen_anon_2.wakeup_watermark = (ring_size / 4) as u32;
    attributes.set_watermark(1);
    cpus.map(|cpu| Ok(Buffer { cpu, owner: PerfEvent::open(attributes, 0, cpu, 0)? })).collect()
}

/// From Linux 6.12, an inherited event that samples its count prevents the exchange among all
/// descendants. Before, one that is not inherited prevents it for this thread and its children.
fn open_swap_guard(tid: u32) -> io::Result<PerfEvent> {
    let sample_type = (PERF_SAMPLE_READ | PERF_SAMPLE_TID).into();
    let mut inherited = perf_event_attr { sample_type, ..dummy_attributes() };
    inherited.set_inherit(1);
    let open = |attributes| PerfEvent::open(attributes, tid as i32, -1, 0);
    open(inherited).or_else(|error| {
        log::debug!(
            "no inherited swap guard: {error}; guarding thread {tid} and its children only"
        );
        open(dummy_attributes())
    })
}

fn explain(kind: &EventKind, scope: Scope, error: &io::Error) -> anyhow::Error {
    let needed = match scope.is_per_cpu() {
        _ if kind.is_tracepoint() => -1,
        true => 0,
        false if kind.happens_only_in_kernel() => 1,
        false => 2,
    };
    let remedy = match (error.raw_os_error(), scope, kernel_setting("perf_event_paranoid")) {
        (Some(libc::EBADF | libc::ENOENT), Scope::Cgroup(_), _) if kind.is_clock() => {
            "name a folder of the hierarchy with the perf_event controller; cgroup2 has it once any controller is enabled in its root's cgroup.subtree_control".into()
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
