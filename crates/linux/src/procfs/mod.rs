//! What /proc tells about processes that run now.

mod loaded;
mod mapped_file;
mod memory;
mod region;
mod root;
mod status;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;

pub use loaded::holds_code_of;
pub use mapped_file::{FileIdentity, MappedFile};
pub use memory::Memory;
pub use region::{Region, mapped_path};
pub use root::{foreign_root, release_roots};
pub use status::Status;

/// Empty if the process is gone or not ours to see.
fn read(id: u32, name: &str) -> Vec<u8> {
    std::fs::read(format!("/proc/{id}/{name}")).unwrap_or_default()
}

pub fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// How long all CPUs together have had nothing to run since the boot, to a hundredth of a second.
pub fn idle_ns() -> Option<u64> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    // A CPU whose last thread waits for a disk is idle too.
    let idle_and_iowait = stat.strip_prefix("cpu ")?.split_ascii_whitespace().skip(3).take(2);
    Some(idle_and_iowait.map(|it| it.parse::<u64>().ok()).sum::<Option<u64>>()? * 10_000_000)
}

/// The numbers of the CPUs that are online.
pub fn online_cpus() -> Vec<i32> {
    let listed = || {
        let list = std::fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        list.trim().split(',').map(range).collect::<Option<Vec<_>>>()
    };
    // SAFETY: `sysconf` has no preconditions.
    let all = || vec![0..=unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as i32 - 1];
    listed().unwrap_or_else(all).into_iter().flatten().collect()
}

fn ids_in(folder: String) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    ids_in(format!("/proc/{pid}/task"))
}

pub fn processes() -> impl Iterator<Item = u32> {
    ids_in("/proc".into())
}

/// The children of a process, their children, and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    let with_parent = |id| Some((id, Status::of(id)?.parent()?));
    let mut others: Vec<_> = processes().filter_map(with_parent).collect();
    let (mut found, mut parents) = (Vec::new(), vec![pid]);
    while let Some(parent) = parents.pop() {
        for (child, _) in others.extract_if(.., |other| other.1 == parent) {
            found.push(child);
            parents.push(child);
        }
    }
    found
}

/// Those of the processes that descend from none of the others.
pub fn eldest(pids: &[u32]) -> Vec<u32> {
    pids.iter().copied().filter(|&pid| !lineage(pid).skip(1).any(|it| pids.contains(&it))).collect()
}

/// The process, its parent, and so on.
pub fn lineage(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |&pid| Status::of(pid)?.parent())
}

/// The process that the thread `id`, which the user has named, belongs to.
pub fn running_process(id: u32) -> Result<u32> {
    let pid = Status::of(id).and_then(|status| status.pid());
    let pid =
        pid.with_context(|| format!("there is no process {id}; find its id with pgrep or ps"))?;
    ensure!(!has_ended(pid), "process {pid} has ended");
    ensure!(pid != std::process::id(), "process {pid} is arcprof itself; name another");
    Ok(pid)
}

/// The same for several, each once.
pub fn running_processes(ids: &[u32]) -> Result<Vec<u32>> {
    let pids: Result<BTreeSet<_>> = ids.iter().map(|&id| running_process(id)).collect();
    Ok(pids?.into_iter().collect())
}

pub fn arguments(pid: u32) -> Vec<OsString> {
    let line = read(pid, "cmdline");
    let words = line.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

/// 0 if it is not known.
pub fn entry_point(pid: u32) -> u64 {
    auxiliary_value(pid, libc::AT_ENTRY)
}

/// 0 if the process's auxiliary vector has none.
pub fn auxiliary_value(pid: u32, wanted: u64) -> u64 {
    let vector = read(pid, "auxv");
    let mut words = vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let mut pairs = std::iter::from_fn(|| words.next().zip(words.next()));
    pairs.find(|(key, _)| *key == wanted).map_or(0, |(_, value)| value)
}

/// To within a hundredth of a second.
pub fn start_time(pid: u32) -> Option<SystemTime> {
    let line = String::from_utf8_lossy(&read(pid, "stat")).into_owned();
    let hundredths: u64 = line.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let since_boot = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    SystemTime::now().checked_sub(since_boot.checked_sub(Duration::from_millis(10 * hundredths))?)
}

/// A zombie has ended, unless it is a main thread that others have outlived.
pub fn has_ended(pid: u32) -> bool {
    Status::of(pid).is_none_or(|status| status.is_dead() && status.number("Threads") <= Some(1))
}

/// Whether the thread has been reaped. This costs far less than reading one of its files.
pub fn is_gone(crate::Task { pid, tid }: crate::Task) -> bool {
    // SAFETY: signal 0 is not sent, and the call takes no pointer.
    let outcome = unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) };
    nix::errno::Errno::result(outcome) == Err(nix::errno::Errno::ESRCH)
}

/// Whether the thread is gone, or only waits to be reaped.
pub fn is_dead(tid: u32) -> bool {
    Status::of(tid).is_none_or(|status| status.is_dead())
}
