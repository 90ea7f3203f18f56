//! The labels of the cgroups that samples are taken in.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arcprof_linux::Task;
use arcprof_profile::{CGROUP_LABEL, CONTAINER_LABEL, LabelValue, Labels};
use rustc_hash::FxHashMap;

/// A sample may be read after its cgroup is removed, so such a cgroup is remembered for so long.
const MEMORY_NS: u64 = 10_000_000_000;
/// What /proc has said of a thread is believed for so long.
const TRUST_NS: u64 = 20_000_000;

/// Each with when it was last known to be right.
type Known = FxHashMap<u64, (Arc<Labels>, u64)>;

pub(super) struct Cgroups {
    /// Where the hierarchy that perf events know is mounted, and which of its cgroups is there.
    mount: Option<(PathBuf, PathBuf)>,
    /// Whether samples end with the ids of their cgroups in it.
    has_ids: bool,
    /// The root's id, if the threads of other cgroups may have it. In version 1, services have no
    /// `perf_event` cgroups; in version 2, no cgroup has one until some controller is enabled.
    vague_id: Option<u64>,
    by_id: Known,
    by_thread: Known,
    next_sweep_ns: u64,
}

impl Cgroups {
    pub fn new(has_ids: bool) -> Self {
        let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mount = hierarchy(&String::from_utf8_lossy(&mounts));
        let vague_id = mount.as_ref().and_then(|(folder, _)| {
            let controllers =
                std::fs::read(folder.join("cgroup.subtree_control")).unwrap_or_default();
            folder
                .metadata()
                .ok()
                .filter(|_| controllers.trim_ascii().is_empty())
                .map(|it| it.ino())
        });
        let (by_id, by_thread, next_sweep_ns) = Default::default();
        let mut cgroups = Self { mount, has_ids, vague_id, by_id, by_thread, next_sweep_ns };
        cgroups.list(arcprof_linux::now_ns());
        cgroups
    }

    /// `sample` is the whole body of its record.
    pub fn labels(&mut self, sample: &[u8], task: Task, time_ns: u64) -> &Arc<Labels> {
        let id = sample.last_chunk().map(|&id| u64::from_ne_bytes(id));
        let id = id.filter(|&id| self.has_ids && self.mount.is_some() && Some(id) != self.vague_id);
        let Some(id) = id else { return self.of_thread(task, time_ns) };
        if !self.by_id.contains_key(&id) {
            self.list(time_ns);
        }
        &self.by_id.entry(id).or_insert_with(|| (labels_of(LabelValue::UNAVAILABLE), time_ns)).0
    }

    /// Where the thread is now, a moment after its sample, or where it was last seen.
    fn of_thread(&mut self, Task { pid, tid }: Task, time_ns: u64) -> &Arc<Labels> {
        if time_ns >= self.next_sweep_ns {
            self.by_thread.retain(|_, (_, seen_ns)| *seen_ns + MEMORY_NS > time_ns);
            self.next_sweep_ns = time_ns + MEMORY_NS;
        }
        let unknown = || (labels_of(LabelValue::UNAVAILABLE), 0);
        let (labels, seen_ns) = self.by_thread.entry(tid.into()).or_insert_with(unknown);
        if time_ns >= *seen_ns + TRUST_NS {
            let text = std::fs::read(format!("/proc/{pid}/task/{tid}/cgroup")).unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            // There is a line for each hierarchy.
            let paths = text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
            if let Some(path) = paths.max_by_key(|path| path.len()) {
                *labels = labels_of(path.trim_end_matches(" (deleted)"));
            }
            *seen_ns = time_ns;
        }
        labels
    }

    /// A cgroup's id is the inode number of its folder.
    fn list(&mut self, time_ns: u64) {
        let mut folders = Vec::from_iter(self.mount.clone());
        while let Some((folder, name)) = folders.pop() {
            let Ok(status) = folder.metadata() else { continue };
            let new = || (labels_of(&name.to_string_lossy()), time_ns);
            self.by_id.entry(status.ino()).or_insert_with(new).1 = time_ns;
            // Most have no children, and then their many files need not be listed.
            if status.nlink() > 2 {
                let entries = folder.read_dir().into_iter().flatten().flatten();
                let children = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
                folders.extend(children.map(|it| (it.path(), name.join(it.file_name()))));
            }
        }
        self.by_id.retain(|_, (_, seen_ns)| *seen_ns + MEMORY_NS > time_ns);
    }
}

/// That of version 1 with the `perf_event` controller, or else the one of version 2.
fn hierarchy(mounts: &str) -> Option<(PathBuf, PathBuf)> {
    let candidates = mounts.lines().filter_map(|line| {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' ').skip(3), source.split(' '));
        let version = match (source.next()?, source.nth(1)?) {
            ("cgroup", options) if options.split(',').any(|it| it == "perf_event") => 1,
            ("cgroup2", _) => 2,
            _ => return None,
        };
        Some((version, place.next()?, place.next()?))
    });
    let (_, root, folder) = candidates.min_by_key(|&(version, root, _)| (version, root.len()))?;
    let path = |escaped: &str| Path::new(&escaped.replace(r"\040", " ")).to_owned();
    Some((path(folder), path(root)))
}

fn labels_of(cgroup: &str) -> Arc<Labels> {
    let labels = [(CGROUP_LABEL, Some(cgroup)), (CONTAINER_LABEL, container_in(cgroup))];
    let label =
        |(key, text): (&str, Option<&str>)| Some((key.into(), LabelValue::Text(text?.into())));
    Arc::new(labels.into_iter().filter_map(label).collect())
}

/// Docker, containerd, CRI-O and Podman name a cgroup `ID` or `RUNTIME-ID.scope`. That of `conmon`
/// has the id too, but holds only the container's monitor.
fn container_in(cgroup: &str) -> Option<&str> {
    let names = cgroup.rsplit('/').filter(|name| !name.contains("conmon"));
    let mut words = names.flat_map(|name| name.split(['-', '.', ':']));
    words.find(|word| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
