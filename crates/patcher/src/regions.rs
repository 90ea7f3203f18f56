//! Puts trampolines and patches into a process, and takes them out.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arcprof_instrument::arena::{PAGE, Private, RegionHeader};
use arcprof_instrument::placement::{is_in_reach, place_below, places_between};
use arcprof_instrument::{Patch, Plan, Setting};
use arcprof_linux::procfs::{Memory, Region};

/// A thread that makes system calls for us.
pub trait Syscalls {
    fn tid(&self) -> u32;

    /// The inner result is the call's own.
    fn call(&mut self, number: libc::c_long, arguments: &[u64]) -> Result<io::Result<u64>>;

    /// Anywhere if `address` is 0.
    fn map(&mut self, address: u64, size: u64, protection: libc::c_int) -> Result<io::Result<u64>> {
        let placing = if address == 0 { 0 } else { libc::MAP_FIXED_NOREPLACE };
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | placing;
        self.call(libc::SYS_mmap, &[address, size, protection as u64, flags as u64, u64::MAX, 0])
    }

    fn unmap(&mut self, addresses: &Range<u64>) -> Result<()> {
        self.call(libc::SYS_munmap, &[addresses.start, addresses.end - addresses.start])??;
        Ok(())
    }
}

/// A process's list of regions. One that is being added or removed is noted as loose for as long as
/// it is mapped and not listed, so that it can be found if we are killed.
pub struct Regions<'a> {
    pub memory: &'a Memory,
    pub private: u64,
}

/// As a process lists it.
pub struct Listed {
    pub addresses: Range<u64>,
    /// Of the word that points to it.
    link: u64,
    header: RegionHeader,
}

impl Regions<'_> {
    fn first_link(&self) -> u64 {
        self.private + offset_of!(Private, regions) as u64
    }

    /// Maps and fills a module's region, and gives the patches that lead there.
    pub fn add(
        &self,
        thread: &mut dyn Syscalls,
        plan: &Plan,
        bias: u64,
        setting: Setting,
    ) -> Result<(Range<u64>, Vec<Patch>)> {
        let size = plan.region_size();
        let start = self.map_near(thread, plan, bias)?;
        let mut installation =
            plan.install(bias, start, setting).context("its trampolines are out of reach")?;
        let code = &mut installation.code;
        let (next, patches) = (self.memory.word(self.first_link())?, start + code.len() as u64);
        let header = [next, size, patches, installation.patches.len() as u64].map(u64::to_le_bytes);
        code[..size_of::<RegionHeader>()].copy_from_slice(header.as_flattened());
        code.extend(installation.patches.iter().flat_map(|patch| patch.to_bytes()));
        self.memory.write(start, code)?;
        self.memory.write(self.first_link(), &start.to_le_bytes())?;
        self.note_loose(&(0..0))?;
        Ok((start..start + size, installation.patches))
    }

    /// We choose the address, since it must be noted first.
    fn map_near(&self, thread: &mut dyn Syscalls, plan: &Plan, bias: u64) -> Result<u64> {
        const CODE: libc::c_int = libc::PROT_READ | libc::PROT_EXEC;
        let [module, reached] = [&plan.span, &plan.reached]
            .map(|it| it.start.wrapping_add(bias)..it.end.wrapping_add(bias));
        let (size, tid) = (plan.region_size(), thread.tid());
        // That is mostly free below a library that has just been loaded, and spares reading the mappings.
        let nearest =
            place_below(module.start, size).filter(|&start| is_in_reach(&reached, start, size));
        let others = std::iter::once_with(|| {
            let taken = Region::with_permission(tid, "").map(|mapping| mapping.addresses);
            places_between(&Vec::from_iter(taken), (&module, &reached), size)
        });
        for start in nearest.into_iter().chain(others.flatten()) {
            self.note_loose(&(start..start + size))?;
            let mapped = thread.map(start, size, CODE)?;
            if mapped.as_ref().is_ok_and(|&mapped| mapped == start) {
                return Ok(start);
            }
            self.note_loose(&(0..0))?;
            match mapped {
                // Before Linux 4.17 the address is only a hint.
                Ok(elsewhere) => thread.unmap(&(elsewhere..elsewhere + size))?,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(error).context("the system forbids new code in it");
                }
                Err(_) => {}
            }
        }
        anyhow::bail!("there is no room near it for trampolines")
    }

    fn loose_field(&self) -> u64 {
        self.private + offset_of!(Private, loose_region) as u64
    }

    fn note_loose(&self, addresses: &Range<u64>) -> io::Result<()> {
        let words = [addresses.start, addresses.end - addresses.start].map(u64::to_le_bytes);
        self.memory.write(self.loose_field(), words.as_flattened())
    }

    /// Unmaps what a recorder was adding or removing when it was killed. The addresses may have been
    /// the program's, or have become so, and so must hold anonymous code with our header or none.
    pub fn unmap_loose(&self, thread: &mut dyn Syscalls) -> Result<()> {
        let field = self.loose_field();
        let (start, size) = (self.memory.word(field)?, self.memory.word(field + 8)?);
        let loose = start..start.saturating_add(size);
        let holds_it = |it: Region| {
            it.inode == 0 && it.addresses.contains(&start) && loose.end <= it.addresses.end
        };
        let is_ours = || {
            let stated = self.memory.word(start + offset_of!(RegionHeader, size) as u64);
            let mut bytes = vec![0; size as usize];
            stated.is_ok_and(|stated| stated == size)
                || self.memory.read(start, &mut bytes).iter().all(|&byte| byte == 0)
        };
        if !loose.is_empty()
            && self.all().all(|listed| listed.addresses.start != start)
            && Region::with_permission(thread.tid(), "r-xp").any(holds_it)
            && is_ours()
        {
            thread.unmap(&loose)?;
        }
        Ok(self.note_loose(&(0..0))?)
    }

    pub fn all(&self) -> impl Iterator<Item = Listed> {
        /// Ends the walk of a list that the program has damaged.
        const MOST: usize = 1 << 16;
        let at = |link: u64| {
            let start = self.memory.word(link).ok().filter(|&start| start != 0)?;
            let words = self.memory.array::<{ size_of::<RegionHeader>() }>(start).ok()?;
            let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
            let header = RegionHeader {
                next: word(0),
                size: word(1),
                patches: word(2),
                patch_count: word(3),
            };
            Some(Listed { addresses: start..start.checked_add(header.size)?, link, header })
        };
        std::iter::successors(at(self.first_link()), move |last| at(last.addresses.start))
            .take(MOST)
    }

    /// No thread may be in it, and no patch lead to it.
    pub fn remove(&self, thread: &mut dyn Syscalls, start: u64) -> Result<()> {
        let Some(region) = self.all().find(|it| it.addresses.start == start) else { return Ok(()) };
        self.note_loose(&region.addresses)?;
        self.memory.write(region.link, &region.header.next.to_le_bytes())?;
        thread.unmap(&region.addresses)?;
        Ok(self.note_loose(&(0..0))?)
    }

    /// For a region whose patches have been undone, and in which threads may still be.
    pub fn forget_patches(&self, start: u64) -> io::Result<()> {
        self.memory.write(start + offset_of!(RegionHeader, patch_count) as u64, &[0; 8])
    }

    pub fn patches(&self, region: &Listed) -> Vec<Patch> {
        const MOST: u64 = 1 << 22;
        let mut bytes = vec![0; region.header.patch_count.min(MOST) as usize * Patch::STORED_SIZE];
        let stored = self.memory.read(region.header.patches, &mut bytes);
        stored.as_chunks().0.iter().filter_map(Patch::from_bytes).collect()
    }
}

/// Patches that are written together, with the bytes between them.
fn runs(patches: &[Patch]) -> impl DoubleEndedIterator<Item = (Range<u64>, &[Patch])> {
    const LONGEST: u64 = 1 << 20;
    let is_near = |a: &Patch, b: &Patch| {
        a.phase == b.phase
            && b.address.checked_sub(a.addresses().end).is_some_and(|gap| gap < PAGE)
            && a.address / LONGEST == b.address / LONGEST
    };
    patches.chunk_by(is_near).map(|run| (run[0].address..run[run.len() - 1].addresses().end, run))
}

/// Lets `change` see each patch with the bytes that are in its place, and writes what it changes.
fn edit<'a>(
    memory: &Memory,
    runs: impl Iterator<Item = (Range<u64>, &'a [Patch])>,
    mut change: impl FnMut(&Patch, &mut [u8]) -> bool,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for (addresses, run) in runs {
        bytes.resize((addresses.end - addresses.start) as usize, 0);
        let length = memory.read(addresses.start, &mut bytes).len();
        let mut has_changed = false;
        for patch in run {
            let start = (patch.address - addresses.start) as usize;
            has_changed |= change(
                patch,
                bytes[..length]
                    .get_mut(start..start + usize::from(patch.length))
                    .unwrap_or_default(),
            );
        }
        if has_changed {
            memory.write(addresses.start, &bytes[..length])?;
        }
    }
    Ok(())
}

/// Fails if the code is not what the patches were planned for.
pub fn check(memory: &Memory, patches: &[Patch]) -> Result<()> {
    let mut is_original = true;
    edit(memory, runs(patches), |patch, bytes| {
        is_original &= bytes == patch.old();
        false
    })?;
    ensure!(
        is_original,
        "its code has been changed since it was loaded, as by a debugger or a probe"
    );
    Ok(())
}

/// No thread may run meanwhile. If we are killed, the program is sound with those that were made.
pub fn apply(memory: &Memory, patches: &[Patch]) -> io::Result<()> {
    edit(memory, runs(patches), |patch, bytes| replace(bytes, patch.old(), patch.new_bytes()))
}

/// Leaves alone what is not ours, as where a library has been unloaded.
pub fn undo(memory: &Memory, patches: &[Patch]) -> io::Result<()> {
    // A byte or two may be there by chance. The long patches are undone last.
    let is_there = |patch: &Patch| {
        memory.read(patch.address, &mut [0; 15][..patch.length.into()]) == patch.new_bytes()
    };
    if !patches.iter().filter(|patch| patch.length >= 4).any(is_there) {
        return Ok(());
    }
    edit(memory, runs(patches).rev(), |patch, bytes| replace(bytes, patch.new_bytes(), patch.old()))
}

fn replace(bytes: &mut [u8], expected: &[u8], new: &[u8]) -> bool {
    let is_expected = bytes == expected;
    if is_expected {
        bytes.copy_from_slice(new);
    }
    is_expected
}
