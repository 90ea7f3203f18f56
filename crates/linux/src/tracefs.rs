//! Definitions in tracefs. They are shared by the whole machine, so ours are only ever appended,
//! under a group that names our process.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;

use crate::procfs;
use crate::tracepoint::EventFormat;

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const FSCONFIG_CMD_CREATE: u32 = 6;
const CLOSE_ON_EXEC: u32 = 1;

pub struct Tracefs {
    root: PathBuf,
    _mount: Option<OwnedFd>,
    definitions: File,
    group: String,
    events: BTreeSet<String>,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let (root, mount) = find_root()?;
        let definitions = File::options()
            .append(true)
            .open(root.join("uprobe_events"))
            .context("uprobe_events cannot be written")?;
        let prefix =
            format!("arcprof_{}_", std::fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino()));
        let tracefs = Self {
            root,
            _mount: mount,
            definitions,
            group: format!("{prefix}{}", std::process::id()),
            events: BTreeSet::new(),
        };
        tracefs.remove_abandoned(&prefix);
        Ok(tracefs)
    }

    fn remove_abandoned(&self, prefix: &str) {
        let all = std::fs::read(self.root.join("uprobe_events")).unwrap_or_default();
        let all = String::from_utf8_lossy(&all);
        let names: BTreeSet<_> =
            all.lines().filter_map(|line| line.split([':', ' ']).nth(1)).collect();
        for name in names {
            let owner =
                name.strip_prefix(prefix).and_then(|rest| rest.split('/').next()?.parse().ok());
            if owner.is_some_and(|pid: u32| pid == std::process::id() || procfs::is_dead(pid)) {
                _ = self.write(&format!("-:{name}"));
            }
        }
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

    pub fn id(&self, event: &str) -> Result<u64> {
        Ok(std::fs::read_to_string(self.root.join(format!("events/{}/{event}/id", self.group)))?
            .trim()
            .parse()?)
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        for event in &self.events {
            _ = self.write(&format!("-:{}/{event}", self.group));
        }
    }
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
