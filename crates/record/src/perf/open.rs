//! Opens the events and their buffers, asking for as much as the kernel will grant.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};

use anyhow::{Result, anyhow, ensure};
use nix::unistd::Pid;
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;

use super::{EventKind, Ring, records, registers};

/// The most stack that the kernel copies with a sample.
const LARGEST_COPY: usize = 65_528;
const SMALLEST_RING: usize = 1 << 16;
/// For all CPUs together.
const RING_BUDGET: usize = 1 << 28;

pub(super) struct OpenEvent {
    pub file: File,
    /// How its samples are marked.
    pub id: u64,
    /// Its index among the kinds that were asked for.
    pub metric: usize,
}

/// The events of one CPU, which share the first one's buffer.
pub(super) struct Cpu {
    pub ring: Ring,
    pub events: Vec<OpenEvent>,
}

/// What is asked of the kernel, and given up piece by piece as it refuses.
struct Request {
    frequency: u32,
    ring_size: usize,
    kernel: bool,
    /// Build ids in mappings need Linux 5.12, and a count of lost samples 6.0.
    modern: bool,
}

enum Refusal {
    Event(usize, io::Error),
    Ring(io::Error),
}

pub fn open_event(
    attributes: &mut perf_event_attr,
    pid: i32,
    cpu: i32,
    flags: u32,
) -> io::Result<File> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the attributes are as large as they say, and a descriptor that is returned is new and ours.
    unsafe {
        let descriptor = perf_event_open_sys::perf_event_open(
            attributes,
            pid,
            cpu,
            -1,
            (flags | PERF_FLAG_FD_CLOEXEC).into(),
        );
        if descriptor < 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(File::from_raw_fd(descriptor))
        }
    }
}

/// Events that start at the process's next `exec` and follow its threads and children. Also
/// returns whether they see the kernel.
pub(super) fn open_all(pid: Pid, kinds: &[EventKind], frequency: u32) -> Result<(Vec<Cpu>, bool)> {
    let highest = kernel_setting("perf_event_max_sample_rate").unwrap_or(i64::MAX);
    ensure!(
        i64::from(frequency) <= highest,
        "the kernel allows at most {highest} samples a second; lower -F"
    );
    // SAFETY: `sysconf` has no preconditions.
    let cpu_count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
    // Each sample reserves room for a whole copy. An eighth of a second outlasts a busy scheduler.
    let wanted = (LARGEST_COPY * kinds.len() * frequency.max(999) as usize / 8).next_power_of_two();
    let ring_size =
        wanted.min(RING_BUDGET / cpu_count.next_power_of_two().max(4)).max(SMALLEST_RING);
    let mut request = Request { frequency, ring_size, kernel: true, modern: true };
    loop {
        let opened = (0..cpu_count).filter_map(|cpu| request.open_cpu(pid, cpu, kinds).transpose());
        let (kind, error) = match opened.collect::<Result<Vec<_>, _>>() {
            Ok(cpus) if cpus.is_empty() => (0, io::Error::from_raw_os_error(libc::ENOENT)),
            Ok(cpus) => return Ok((cpus, request.kernel)),
            Err(Refusal::Event(kind, error)) => (kind, error),
            Err(Refusal::Ring(_)) if request.ring_size > SMALLEST_RING => {
                request.ring_size /= 2;
                continue;
            }
            Err(Refusal::Ring(error)) => {
                return Err(anyhow!(
                    "cannot lock memory for perf events: {error}; raise `ulimit -l`"
                ));
            }
        };
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) if request.kernel => request.kernel = false,
            Some(libc::EINVAL) if request.modern => request.modern = false,
            _ => return Err(explain(&kinds[kind], &error)),
        }
    }
}

impl Request {
    /// `None` if the CPU is offline.
    fn open_cpu(&self, pid: Pid, cpu: usize, kinds: &[EventKind]) -> Result<Option<Cpu>, Refusal> {
        let mut events = Vec::new();
        for (metric, kind) in kinds.iter().enumerate() {
            let refusal = |error| Refusal::Event(metric, error);
            let file = match open_event(
                &mut self.attributes(kind, metric == 0),
                pid.as_raw(),
                cpu as i32,
                0,
            ) {
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
                opened => opened.map_err(refusal)?,
            };
            let mut id = 0;
            // SAFETY: the descriptor is a perf event's, and `id` is where the call writes.
            nix::errno::Errno::result(unsafe { ioctls::ID(file.as_raw_fd(), &mut id) })
                .map_err(|error| refusal(error.into()))?;
            events.push(OpenEvent { file, id, metric });
        }
        let ring = Ring::map(events[0].file.as_fd(), self.ring_size).map_err(Refusal::Ring)?;
        for event in &events[1..] {
            // SAFETY: both descriptors are perf events'.
            let redirected =
                unsafe { ioctls::SET_OUTPUT(event.file.as_raw_fd(), events[0].file.as_raw_fd()) };
            nix::errno::Errno::result(redirected)
                .map_err(|error| Refusal::Event(event.metric, error.into()))?;
        }
        Ok(Some(Cpu { ring, events }))
    }

    fn attributes(&self, kind: &EventKind, follows_processes: bool) -> perf_event_attr {
        let mut attributes = perf_event_attr {
            type_: kind.source,
            config: kind.config,
            sample_type: records::SAMPLE_FIELDS,
            read_format: u64::from(
                PERF_FORMAT_TOTAL_TIME_ENABLED | if self.modern { PERF_FORMAT_LOST } else { 0 },
            ),
            sample_regs_user: registers::NATIVE.mask,
            sample_stack_user: (self.ring_size / 32).clamp(8192, LARGEST_COPY) as u32,
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_freq = self.frequency.into();
        attributes.__bindgen_anon_2.wakeup_watermark = (self.ring_size / 4) as u32;
        attributes.set_freq(1);
        attributes.set_watermark(1);
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_disabled(1);
        attributes.set_enable_on_exec(1);
        attributes.set_inherit(1);
        attributes.set_exclude_hv(1);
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

fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

fn explain(kind: &EventKind, error: &io::Error) -> anyhow::Error {
    let needed = if kind.happens_only_in_kernel() { 1 } else { 2 };
    let remedy = match (error.raw_os_error(), kernel_setting("perf_event_paranoid")) {
        (Some(libc::ENOENT | libc::EOPNOTSUPP), _) => "this machine has no such counter; use -e cpu-clock".into(),
        (Some(libc::EACCES), Some(level)) if level > needed => {
            format!("kernel.perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid={needed}`")
        }
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), _) => {
            "a sandbox forbids it, or the kernel lacks it; in a container, add the capability CAP_PERFMON".into()
        }
        (Some(libc::EMFILE), _) => "it takes a descriptor for each CPU; raise `ulimit -n`".into(),
        _ => "try another event with -e".to_owned(),
    };
    anyhow!("perf_event_open was refused for {}: {error}: {remedy}", kind.name)
}
