//! A process, for as long as it runs one program.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arcprof_linux::Task;
use arcprof_linux::procfs::{self, Memory, Status};
use arcprof_profile::Resident;

use crate::code::Layout;
use crate::event::Actor;
use crate::heap::Blocks;

pub struct Process {
    pub pid: u32,
    pub family: u64,
    pub blocks: Blocks,
    pub layout: Layout,
    /// Opened when a thread first asks for its stack.
    pub memory: Option<Memory>,
    pub last_ticks: u64,
    pub has_ended: bool,
    /// Its blocks have gone to the leaks, though its threads may still run.
    pub is_exiting: bool,
    program: Arc<str>,
    is_replaced: Arc<AtomicBool>,
}

impl Process {
    pub fn new(pid: u32, family: u64, program: Arc<str>, last_ticks: u64) -> Self {
        let (blocks, layout, memory, has_ended, is_exiting, is_replaced) = Default::default();
        Self {
            pid,
            family,
            blocks,
            layout,
            memory,
            last_ticks,
            has_ended,
            is_exiting,
            program,
            is_replaced,
        }
    }

    pub fn actor(&self, task: Task) -> Actor {
        let (program, is_replaced) = (self.program.clone(), self.is_replaced.clone());
        Actor { task, program, is_replaced, has_ended: false.into(), described: Default::default() }
    }

    pub fn mark_as_replaced(&mut self) {
        self.has_ended = true;
        self.is_replaced.store(true, Relaxed);
    }

    /// Notices its end, or else tells its resident memory without `arena_bytes` of ours.
    pub fn look(&mut self, arena_bytes: u64) -> Option<Resident> {
        let status = Status::of(self.pid).filter(|_| !self.has_ended);
        let bytes = |name| {
            let kilobytes = status.as_ref()?.field(name).trim().strip_suffix(" kB")?;
            kilobytes.parse::<u64>().ok()?.checked_mul(1024)
        };
        let Some(resident) = bytes("VmRSS") else {
            self.has_ended = self.has_ended || procfs::has_ended(self.pid);
            return None;
        };
        let ours = bytes("RssShmem").unwrap_or(0).min(arena_bytes);
        let (bytes, heap_bytes) = (resident.saturating_sub(ours), self.blocks.bytes);
        (!self.is_exiting).then_some(Resident { bytes, heap_bytes })
    }
}
