//! Definitions in tracefs. They are shared by the whole machine, so ours are only ever appended,
//! under a group that names our process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::unistd::geteuid;

use crate::procfs;
use crate::tracepoint::EventFormat;

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const UPROBES: &str = "uprobe_events";
const KPROBES: &str = "kprobe_events";
const FSCONFIG_CMD_CREATE: u32 = 6;
const CLOSE_ON_EXEC: u32 = 1;

pub struct Tracefs {
    root: PathBuf,
    _mount: Option<OwnedFd>,
    definitions: File,
    group: String,
    events: BTreeSet<String>,
}

pub struct KernelProbe<'a> {
    pub address: u64,
    /// For a return probe, how many calls it can follow at a time.
    pub open_calls: Option<usize>,
    pub arguments: &'a str,
}

impl Tracefs {
    /// For probes in files.
    pub fn open() -> Result<Self> {
        Self::with_list(UPROBES)
    }

    pub fn for_kernel() -> Result<Self> {
        Self::with_list(KPROBES).map_err(|error| {
            let remedy = match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                _ if !geteuid().is_root() => "run as root",
                Some(io::ErrorKind::NotFound) => "it takes a kernel with CONFIG_KPROBE_EVENTS",
                _ => "it is forbidden in most containers, and under lockdown=confidentiality",
            };
            anyhow!("cannot probe the kernel: {error:#}; {remedy}")
        })
    }

    fn with_list(list: &str) -> Result<Self> {
        let (root, mount) = find_root()?;
        let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino());
        let prefix = format!("arcprof_{namespace}_");
        for list in [UPROBES, KPROBES] {
            _ = remove_abandoned(&root.join(list), &prefix);
        }
        let definitions =
            append_to(&root.join(list)).context(format!("{list} cannot be written"))?;
        let (group, events) = (format!("{prefix}{}", std::process::id()), BTreeSet::new());
        Ok(Self { root, _mount: mount, definitions, group, events })
    }

    fn write(&self, line: &str) -> io::Result<()> {
        (&self.definitions).write_all(format!("{line}\n").as_bytes())
    }

    /// Adds a probe to `event`, whose other probes must have arguments of the same names and types.
    pub fn add(
        &mut self,
        event: &str,
        (file, offset): (&File, u64),
        arguments: &str,
    ) -> Result<()> {
        // The descriptor names the very file, whatever its path holds.
        let line = format!(
            "p:{}/{event} /proc/self/fd/{}:{offset:#x} {arguments}",
            self.group,
            file.as_raw_fd()
        );
        self.write(&line).with_context(|| format!("the kernel refused `{line}`"))?;
        self.events.insert(event.into());
        Ok(())
    }

    /// The same for the kernel.
    pub fn add_to_kernel(&mut self, event: &str, probe: KernelProbe) -> io::Result<()> {
        let KernelProbe { address, open_calls, arguments } = probe;
        let kind = open_calls.map_or("p".into(), |count| format!("r{count}"));
        let line = format!("{kind}:{}/{event} {address:#x} {arguments}", self.group);
        self.write(&line).inspect_err(|error| log::debug!("`{line}` was refused: {error}"))?;
        self.events.insert(event.into());
        Ok(())
    }

    /// For the name of each event in the kernel, the hits that each of its probes has skipped.
    pub fn kernel_misses(&self) -> BTreeMap<String, Vec<u64>> {
        let mut misses = BTreeMap::<_, Vec<_>>::new();
        let profile = std::fs::read_to_string(self.root.join("kprobe_profile")).unwrap_or_default();
        for line in profile.lines() {
            if let [event, _hits, missed] = Vec::from_iter(line.split_whitespace())[..] {
                misses.entry(event.into()).or_default().push(missed.parse().unwrap_or(0));
            }
        }
        misses
    }

    /// The description of an event's records.
    pub fn format(&self, event: &str) -> io::Result<String> {
        std::fs::read_to_string(self.root.join(format!("events/{}/{event}/format", self.group)))
    }

    pub fn id(&self, event: &str) -> Result<u64> {
        Ok(std::fs::read_to_string(self.root.join(format!("events/{}/{event}/id", self.group)))?
            .trim()
            .parse()?)
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        // A thread that is exiting holds on to its events for a moment.
        let mut pauses = 0..100;
        for event in &self.events {
            let is_busy = |error: io::Error| error.kind() == io::ErrorKind::ResourceBusy;
            while self.write(&format!("-:{}/{event}", self.group)).is_err_and(is_busy)
                && pauses.next().is_some()
            {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// Truncating a list would remove everyone's definitions.
fn append_to(list: &Path) -> io::Result<File> {
    File::options().append(true).open(list)
}

/// Those of runs that were killed.
fn remove_abandoned(list: &Path, prefix: &str) -> io::Result<()> {
    let (all, mut file) = (std::fs::read(list)?, append_to(list)?);
    let all = String::from_utf8_lossy(&all);
    for name in BTreeSet::from_iter(all.lines().filter_map(|line| line.split([':', ' ']).nth(1))) {
        let owner = name.strip_prefix(prefix).and_then(|rest| rest.split('/').next()?.parse().ok());
        if owner.is_some_and(|pid: u32| pid == std::process::id() || procfs::is_dead(pid)) {
            _ = file.write_all(format!("-:{name}\n").as_bytes());
        }
    }
    Ok(())
}

/// The kernel's functions that are not `notrace`, one to a line. Empty if that cannot be read.
pub fn traceable_functions() -> String {
    let read = |(root, _mount): (PathBuf, _)| {
        std::fs::read_to_string(root.join("available_filter_functions")).ok()
    };
    find_root().ok().and_then(read).unwrap_or_default()
}

/// The kernel's own events, each named `GROUP:EVENT`.
pub struct Tracepoints {
    folder: PathBuf,
    _mount: Option<OwnedFd>,
}

impl Tracepoints {
    pub fn open() -> Result<Self> {
        let (root, mount) = find_root().context("tracepoints take root")?;
        Ok(Self { folder: root.join("events"), _mount: mount })
    }

    pub fn format(&self, name: &str) -> Result<EventFormat> {
        let folder = self.folder.join(name.trim_start_matches(':').replacen(':', "/", 1));
        match std::fs::read_to_string(folder.join("format")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("no such event; `arcprof list tracepoint` shows the kernel's")
            }
            text => EventFormat::parse(&text.context("tracepoints take root")?)
                .context("the kernel's description of the event cannot be read"),
        }
    }

    pub fn names(&self) -> BTreeSet<String> {
        let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut names = BTreeSet::new();
        for group in entries(&self.folder) {
            for event in entries(&group.path()).filter(|it| it.path().join("id").exists()) {
                let (group, event) = (group.file_name(), event.file_name());
                names.insert(format!("{}:{}", group.display(), event.display()));
            }
        }
        names
    }
}

/// With the mount that keeps the path valid, if it is our own.
fn find_root() -> Result<(PathBuf, Option<OwnedFd>)> {
    match MOUNT_POINTS.iter().map(Path::new).find(|it| it.join("events").exists()) {
        Some(root) => Ok((root.to_owned(), None)),
        None => {
            let mount = mount_privately().context("tracefs cannot be reached")?;
            Ok((format!("/proc/self/fd/{}", mount.as_raw_fd()).into(), Some(mount)))
        }
    }
}

/// A mount that is attached nowhere, and goes away with its descriptor.
fn mount_privately() -> io::Result<OwnedFd> {
    // SAFETY: the name is a C string, the other arguments are numbers, and a descriptor that is
    // returned is new and ours.
    unsafe {
        let owned = |result| {
            Errno::result(result).map(|descriptor| OwnedFd::from_raw_fd(descriptor as i32))
        };
        let context = owned(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC))?;
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            FSCONFIG_CMD_CREATE,
            0_usize,
            0_usize,
            0,
        ))?;
        Ok(owned(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOSE_ON_EXEC, 0))?)
    }
}
