//! What the threads of a probed process need from us besides room in their rings.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arcprof_instrument::arena::{PAGE, TABLE_BLANK};
use arcprof_instrument::ring::{PAGE_OF_KEY, READABLE_PAGES, ThreadState};
use arcprof_linux::procfs::{self, Region};

use crate::family::Family;

/// Lets the thread read directly the pages that it has proposed, if they can go only by a system
/// call of its own process. Another process could cut a file short.
pub fn approve_pages(family: &Family, thread: &ThreadState, layout: u32) {
    let (tid, mut last) = ((thread.task.load(Relaxed) >> 32) as u32, None::<(Region, bool)>);
    let proposed = thread.candidates.iter().filter(|key| key.load(Relaxed) != 0);
    for key in proposed.map(|key| key.swap(0, Relaxed)) {
        let page = key & PAGE_OF_KEY;
        if last.as_ref().is_none_or(|(region, _)| !region.addresses.contains(&page)) {
            last = Region::at(tid, page).map(|region| {
                let module = family
                    .module_at(layout, page + PAGE - 1)
                    .or_else(|| family.module_at(layout, page));
                let inode = module.and_then(|it| Some(it.file.binary.metadata()?.ino()));
                let is_safe = region.inode == 0 || Some(region.inode) == inode;
                (region, is_safe)
            });
        }
        if last.as_ref().is_some_and(|&(_, is_safe)| is_safe) {
            thread.readable[(page / PAGE) as usize % READABLE_PAGES].store(key, Relaxed);
        }
    }
}

/// A thread that is killed, as by the exit of another, does not give back its table.
pub fn reclaim_if_dead(family: &Family, index: usize, thread: &ThreadState) {
    let (task, header) = (thread.task.load(Acquire), family.arena.header());
    if task != 0
        && header.counts_calls.load(Relaxed) == 0
        && procfs::is_dead((task >> 32) as u32)
        && thread.task.compare_exchange(task, 0, Relaxed, Relaxed).is_ok()
    {
        header.table_layouts[index].store(TABLE_BLANK, Release);
    }
}
