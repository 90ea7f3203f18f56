//! What a process did before its events were opened, read from /proc.

use std::path::PathBuf;

use arcprof_linux::procfs::{FileIdentity, MappedFile, Region, Status, threads};
use arcprof_symbols::Binary;
use rustc_hash::FxHashMap;

use crate::collector::Collector;
use crate::processes::Task;

/// Tells the collector of a process's threads and mappings. Returns whether it could be read.
pub fn describe(pid: u32, build_ids: &mut BuildIds, collector: &mut Collector) -> bool {
    let Some(leader) = Status::of(pid) else { return false };
    let mut live = threads(pid).filter_map(|tid| Some((tid, Status::of(tid)?))).collect::<Vec<_>>();
    live.retain(|(_, status)| !status.is_dead());
    let Some(&(any, _)) = live.first() else { return false };

    let regions = Region::code_of(any);
    // A thread that is on its way out has no mappings either, but must not come back to life.
    if regions.is_empty() && leader.number("Kthread") != Some(1) && leader.number("PPid") != Some(2)
    {
        return false;
    }
    collector.named(Task { pid, tid: pid }, &leader.name());
    if leader.is_dead() {
        collector.exited(Task { pid, tid: pid });
    }
    live.iter().for_each(|(tid, status)| collector.named(Task { pid, tid: *tid }, &status.name()));
    regions.iter().for_each(|region| collector.mapped(&build_ids.identify(region, pid)));
    true
}

/// The build ids by which perf events name files, so that a file that both report is one image.
#[derive(Default)]
pub struct BuildIds(FxHashMap<(PathBuf, u64), Option<Vec<u8>>>);

impl BuildIds {
    fn identify<'a>(&mut self, region: &'a Region, pid: u32) -> MappedFile<'a> {
        let mapped = region.in_process(pid);
        let read = || {
            let binary =
                Binary::open(mapped.path).ok().filter(|binary| mapped.identity.matches(binary))?;
            Some(binary.build_id().to_vec()).filter(|id| !id.is_empty())
        };
        match self.0.entry((region.path.clone(), region.inode)).or_insert_with(read) {
            Some(id) => MappedFile { identity: FileIdentity::BuildId(id.clone()), ..mapped },
            None => mapped,
        }
    }
}
