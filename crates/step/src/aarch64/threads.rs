//! A thread finds its slot in a directory, by some bits of its thread pointer.
//!
//! An entry is filled only while one thread has a claim to it. A thread that finds none asks us: once
//! after it has changed its pointer, and at every block while it shares its entry with another.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result};
use arcprof_isa::aarch64::encode::SVC;
use arcprof_linux::procfs::{Memory, Region};
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::Run;
use arcprof_tracer::{Injector, Stop};
use rustc_hash::{FxHashMap, FxHashSet};

use super::routines::{INDEX_BITS, INDEX_SHIFT};
use crate::blocks::NO_ROOM;
use crate::blocks::translation::Translation;

/// There are no caches.
pub const CACHE_KEYS: [Range<u32>; 0] = [];

const NT_ARM_TLS: u64 = 0x401;
const DIRECTORY_SIZE: u64 = 8 << INDEX_BITS;

struct Claim {
    index: u64,
    slot: u64,
    /// It is in `vfork`, and this child has its thread pointer meanwhile.
    waits_for: Option<Tracee>,
}

pub struct SlotFinder {
    /// A multiple of 4 GB, which takes one instruction to load.
    pub directory: u64,
    memory: Rc<Memory>,
    claims: FxHashMap<Tracee, Claim>,
    /// By index, the threads that have a claim to it.
    claimants: FxHashMap<u64, Vec<Tracee>>,
    /// The pointers that we gave to threads that had none.
    made_up: FxHashSet<u64>,
}

impl SlotFinder {
    /// The directory and the slots lie well below the libraries, whose copies need the room there.
    pub fn new(tracee: Tracee, injector: Injector, memory: Rc<Memory>) -> Result<Self> {
        let libraries = Region::vdso(tracee.0).context(NO_ROOM)?.start;
        let directory = libraries.saturating_sub(2 << 30) >> 32 << 32;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let call =
            |number, arguments: &[u64]| injector.call(tracee, number, arguments)?.context(NO_ROOM);
        let protection = libc::PROT_READ as u64;
        call(libc::SYS_mmap, &[directory, DIRECTORY_SIZE, protection, flags as u64, u64::MAX, 0])?;
        for advice in [libc::MADV_WIPEONFORK, libc::MADV_DONTDUMP] {
            call(libc::SYS_madvise, &[directory, DIRECTORY_SIZE, advice as u64])?;
        }
        let (claims, claimants, made_up) = Default::default();
        Ok(Self { directory, memory, claims, claimants, made_up })
    }

    pub fn forked(&self, memory: Rc<Memory>) -> Self {
        let (claims, claimants) = Default::default();
        Self { directory: self.directory, memory, claims, claimants, made_up: self.made_up.clone() }
    }

    /// Whether a translation that was made for another process finds the slots of this one.
    pub fn serves(&self, translation: &Translation) -> bool {
        translation.layout.directory == self.directory
    }

    /// The sizes are powers of two, so these places do not overlap.
    pub fn place_for_pool(&self, size: u64) -> u64 {
        self.directory.saturating_sub(2 * size)
    }

    pub fn add_thread(&mut self, tracee: Tracee, slot: u64) -> Result<()> {
        let pointer = tracee.thread_pointer()?;
        // Go's threads have no pointer, and never read it.
        let has_none = pointer == 0 || self.made_up.contains(&pointer);
        if has_none
            && self.claimants.contains_key(&index_of(pointer))
            && let Some(index) = (1..).find(|index| !self.claimants.contains_key(index))
        {
            tracee.set_register_set(NT_ARM_TLS, &[index << INDEX_SHIFT])?;
            self.made_up.insert(index << INDEX_SHIFT);
        }
        self.claim(tracee, slot)
    }

    /// Enters the thread under the pointer that it has now.
    pub fn claim(&mut self, tracee: Tracee, slot: u64) -> Result<()> {
        let index = index_of(tracee.thread_pointer()?);
        if self.claims.get(&tracee).is_some_and(|claim| claim.index == index) {
            return Ok(());
        }
        self.release(tracee)?;
        self.claims.insert(tracee, Claim { index, slot, waits_for: None });
        self.claimants.entry(index).or_default().push(tracee);
        self.update(index)
    }

    fn release(&mut self, tracee: Tracee) -> Result<()> {
        let Some(Claim { index, .. }) = self.claims.remove(&tracee) else { return Ok(()) };
        let claimants = self.claimants.entry(index).or_default();
        claimants.retain(|&other| other != tracee);
        if claimants.is_empty() {
            self.claimants.remove(&index);
        }
        self.update(index)
    }

    fn update(&self, index: u64) -> Result<()> {
        let claims = self.claimants.get(&index).into_iter().flatten().map(|it| &self.claims[it]);
        let mut running = claims.filter(|claim| claim.waits_for.is_none());
        let slot = running.next().filter(|_| running.next().is_none()).map_or(0, |only| only.slot);
        Ok(self.memory.write(self.directory + 8 * index, &slot.to_le_bytes())?)
    }

    /// Tells whether the thread must stop at the end of its system call. The parent of a `vfork`
    /// must, since it may go on before we have heard that the child has left.
    pub fn at_stop(&mut self, tracee: Tracee, stop: Stop) -> Result<bool> {
        let has_spawned = matches!(stop, Stop::Spawned);
        // It may have changed its pointer unseen, and now share it with a child that has yet to run.
        if has_spawned && let Some(claim) = self.claims.get(&tracee) {
            self.claim(tracee, claim.slot)?;
        }
        let is_vfork =
            has_spawned && tracee.clone_flags().is_some_and(|flags| flags & libc::CLONE_VFORK != 0);
        let child = is_vfork.then(|| tracee.other()).transpose()?;
        let Some(claim) = self.claims.get_mut(&tracee) else { return Ok(false) };
        let (index, former) = (claim.index, std::mem::replace(&mut claim.waits_for, child));
        if let Some(former) = former {
            self.release(former)?;
        }
        if former.or(child).is_some() {
            self.update(index)?;
        }
        Ok(is_vfork)
    }

    /// Gives the instruction that the thread would have run next, if that is known.
    pub fn remove_thread(&mut self, tracee: Tracee, _slot: u64, _: &mut Run) -> Option<u64> {
        // It fails only if the memory is gone.
        _ = self.release(tracee);
        // After `exec` the registers are those of the new program, which are all 0.
        let pc = tracee.registers().ok().filter(|it| it.regs != [0; 31])?.pc;
        // The kernel has rewound a call that was interrupted, but that has started.
        self.memory.array(pc).is_ok_and(|word| u32::from_le_bytes(word) != SVC).then_some(pc)
    }
}

fn index_of(pointer: u64) -> u64 {
    pointer >> INDEX_SHIFT & ((1 << INDEX_BITS) - 1)
}
