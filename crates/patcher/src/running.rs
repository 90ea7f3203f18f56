//! Patches a process whose threads run, and takes the patches out again.
//!
//! We may be killed at any point, so each step leaves a process that works.

use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arcprof_instrument::arena::{Header, PRIVATE_SIZE, Private};
use arcprof_instrument::{Patch, RequestFrame, Role, leave_request};
use arcprof_isa::native::ptrace::{pc, set_pc, sp};
use arcprof_linux::procfs::{self, Memory, Region};
use arcprof_linux::ptrace::Tracee;
use arcprof_symbols::is_in_system_folder;
use arcprof_tracer::{Client, Injector, Tracer};

use crate::family::{ARENA_NAME, Family, Injected, check_fit, filter_of, is_harmless, module_in};
use crate::files::File;
use crate::layouts::Loaded;
use crate::native::{self, SIGNAL_FRAME_MARK};
use crate::regions::{self, Regions, Syscalls};
use crate::shared::Shared;

/// How often the threads are let run a little further, to get out of the way.
const MOST_ROUNDS: u32 = 30;

/// A tracer that has the process.
pub struct Hold<'a> {
    pub tracer: &'a mut Tracer,
    pub client: &'a mut dyn Client,
    pub pid: u32,
}

/// Where a thread goes on, now or when a signal handler returns.
struct ResumePoint {
    pc: u64,
    thread: Tracee,
    /// Its place in a signal frame.
    saved_at: Option<u64>,
}

impl ResumePoint {
    fn move_to(&self, pc: u64, memory: &Memory) -> Result<()> {
        match self.saved_at {
            Some(address) => memory.write(address, &pc.to_le_bytes())?,
            None => {
                let mut registers = self.thread.registers()?;
                set_pc(&mut registers, pc);
                self.thread.set_registers(registers)?;
            }
        }
        Ok(())
    }
}

fn resume_points(threads: &[Tracee], memory: &Memory) -> Result<Vec<ResumePoint>> {
    const DEEPEST: u64 = 8 << 20;
    let (distance, mark) = SIGNAL_FRAME_MARK;
    let (mut points, mut bytes) = (Vec::new(), Vec::new());
    for &thread in threads {
        let registers = thread.registers()?;
        points.push(ResumePoint { pc: pc(&registers), thread, saved_at: None });
        let start = sp(&registers) & !7;
        let end = Region::at(thread.0, start).map_or(start, |stack| stack.addresses.end);
        bytes.resize((end - start).min(DEEPEST) as usize, 0);
        let words = memory.read(start, &mut bytes).as_chunks().0;
        for (frame, address) in words.windows(distance + 1).zip((start..).step_by(8)) {
            if u64::from_le_bytes(frame[distance]) == mark {
                points.push(ResumePoint {
                    pc: u64::from_le_bytes(frame[0]),
                    thread,
                    saved_at: Some(address),
                });
            }
        }
    }
    Ok(points)
}

impl Hold<'_> {
    /// Stops all threads for `work`, again and again until it gives a result.
    fn until<T>(
        &mut self,
        mut work: impl FnMut(&Tracer, &[Tracee]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for round in 1..=MOST_ROUNDS {
            let threads = self.tracer.stop_all(self.pid, self.client);
            let outcome = threads.and_then(|threads| {
                ensure!(!threads.is_empty(), "it has ended");
                work(self.tracer, &threads)
            });
            self.tracer.resume_all();
            if !matches!(outcome, Ok(None)) {
                return outcome;
            }
            for _ in 0..round {
                self.tracer.poll(self.client)?;
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(None)
    }
}

fn modules_of(tid: u32, shared: &Shared) -> Vec<Loaded> {
    let mut regions = Region::all_of(tid);
    // What a probe finds in the program's own code, it does not seek in the system's.
    regions.sort_by_key(|region| is_in_system_folder(&region.path));
    regions.iter().filter_map(|region| module_in(region, tid, &shared.files)).collect()
}

/// A main thread that has ended shows no mappings.
pub fn live_thread(pid: u32) -> u32 {
    procfs::threads(pid).find(|&tid| !procfs::is_dead(tid)).unwrap_or(pid)
}

pub fn arena_of(pid: u32) -> Option<Region> {
    arena_parts(pid).next()
}

fn arena_parts(pid: u32) -> impl Iterator<Item = Region> {
    let is_arena = |region: &Region| {
        region.plain_path().as_os_str().as_bytes().strip_prefix(b"/memfd:")
            == Some(ARENA_NAME.as_bytes())
    };
    Region::with_permission(live_thread(pid), "s").filter(is_arena)
}

/// Planning takes a while, so it is done before the process is stopped.
pub fn plan(pid: u32, shared: &Shared) {
    modules_of(live_thread(pid), shared);
}

pub fn attach(hold: &mut Hold, shared: &Arc<Shared>) -> Result<()> {
    if let Some(arena) = arena_of(hold.pid) {
        let owner = arena.addresses.start + offset_of!(Header, owner) as u64;
        let owner = u32::from_le_bytes(Memory::for_reading(live_thread(hold.pid))?.array(owner)?);
        ensure!(owner & libc::FUTEX_TID_MASK == 0, "another run of arcprof has patched it");
        log::debug!("process {} still has the patches of a recorder that was killed", hold.pid);
        withdraw(hold, &[], None)?;
    }
    let has_keys = shared.uses().is_probed && has_protection_keys(live_thread(hold.pid));
    let attached = hold.until(|tracer, threads| {
        let (memory, modules) =
            (Memory::for_writing(threads[0].0)?, modules_of(threads[0].0, shared));
        threads.iter().try_for_each(|&thread| check_fit(thread, &modules))?;
        let Some(moves) = moves_into(&modules, resume_points(threads, &memory)?) else {
            return Ok(None);
        };
        let mut thread = Injected(Injector::new(threads[0], tracer.follow())?, threads[0]);
        let harmless = harmless_filters(threads, shared);
        thread.0.harmless_filters = harmless;
        let family = shared.adopt(Family::create(&mut thread, &memory, shared.uses(), harmless)?);
        if has_keys {
            family.distrust_pages(&memory);
        }
        family.admit(threads, &memory)?;
        shared.patch(&family, (&mut thread, &memory), modules, &|module, region| {
            let mut own = moves.iter().filter(|(point, _)| module.span().contains(&point.pc));
            own.try_for_each(|(point, offset)| point.move_to(region + offset, &memory))
        })?;
        Ok(Some(()))
    })?;
    attached.context("a thread stayed in the middle of the instructions that a patch replaces")
}

/// The points that lie in the middle of the modules' windows, each with the offset in the region at
/// which it goes on. `None` if one must run a little further first.
fn moves_into(modules: &[Loaded], points: Vec<ResumePoint>) -> Option<Vec<(ResumePoint, u64)>> {
    let moves = points.into_iter().filter_map(|point| {
        let module = modules.iter().find(|it| it.span().contains(&point.pc))?;
        let offset = module.file.plan.copy_of(point.pc.wrapping_sub(module.bias))?;
        Some(offset.map(|offset| (point, offset.into())))
    });
    moves.collect()
}

/// Root can read the filters that a process has, as in a container or under systemd.
fn harmless_filters(threads: &[Tracee], shared: &Shared) -> u64 {
    let count = |thread: &Tracee| thread.status().map_or(0, |status| status.seccomp_filters());
    let is_known = |thread: &Tracee| {
        let passes = |index| {
            thread
                .seccomp_filter(index)
                .is_ok_and(|it| is_harmless(&filter_of(&it), shared.uses().has_rings()))
        };
        (0..count(thread)).all(passes)
    };
    let most = threads.iter().map(count).max().unwrap_or(0);
    if most > shared.own_filters && threads.iter().all(is_known) {
        most
    } else {
        shared.own_filters
    }
}

fn has_protection_keys(tid: u32) -> bool {
    let mappings = std::fs::read(format!("/proc/{tid}/smaps")).unwrap_or_default();
    let mut keys =
        mappings.split(|&byte| byte == b'\n').filter_map(|it| it.strip_prefix(b"ProtectionKey:"));
    keys.any(|key| key.trim_ascii() != b"0")
}

/// Gives a module the patches of a later plan of its file. The old trampolines stay, since threads
/// may be in them.
pub fn replan(
    hold: &mut Hold,
    shared: &Shared,
    family: &Family,
    address: u64,
    file: &Arc<File>,
) -> Result<()> {
    let replanned = hold.until(|tracer, threads| {
        let memory = &Memory::for_writing(threads[0].0)?;
        let old = family.module_at(family.layout(memory), address);
        let old = old.filter(|it| it.file.index == file.index && !Arc::ptr_eq(&it.file, file));
        let is_patched = |it: &Arc<Loaded>| it.region.is_some() || it.file.plan.is_empty();
        let Some(old) = old.filter(|it| is_patched(it) && arena_of(threads[0].0).is_some()) else {
            return Ok(Some(()));
        };
        let mut new = Loaded { file: file.clone(), bias: old.bias, region: None };
        let (at_hops, others): (Vec<_>, _) =
            resume_points(threads, memory)?.into_iter().partition(|it| old.origin(it.pc).is_some());
        let Some(moves) = moves_into(std::slice::from_ref(&new), others) else { return Ok(None) };
        let mut thread = Injected(Injector::new(threads[0], tracer.follow())?, threads[0]);
        thread.0.harmless_filters =
            memory.word(family.private_field(offset_of!(Private, harmless_filters)))?;
        let regions = Regions { memory, private: family.setting.private };
        let listed = regions.all().find(|it| Some(&it.addresses) == old.region.as_ref());
        let old_patches = listed.map(|it| regions.patches(&it)).unwrap_or_default();
        let (region, patches) = regions.add(&mut thread, &file.plan, new.bias, family.setting)?;
        // The inner error leaves the old patches in place.
        let swap = |breakpoints: &[u64]| -> Result<Result<()>> {
            restore(&old_patches, &at_hops, memory)?;
            let fit = regions::check(memory, &patches).and(check_beside(&patches, breakpoints));
            if fit.is_err() {
                return Ok(regions::apply(memory, &old_patches).map(|()| fit)?);
            }
            old.region.iter().try_for_each(|region| regions.forget_patches(region.start))?;
            moves
                .iter()
                .try_for_each(|(point, offset)| point.move_to(region.start + offset, memory))?;
            Ok(regions::apply(memory, &patches).map(Ok)?)
        };
        let swapped = match tracer.space_of(threads[0]) {
            Some(space) => space.breakpoints.lifted(swap)?,
            None => swap(&[]),
        };
        if let Err(error) = swapped? {
            return regions.remove(&mut thread, region.start).and(Err(error));
        }
        new.region = Some(region);
        let new = Arc::new(new);
        shared.registry.add(&new);
        family.add_to_layout(&new, memory, &shared.files).map(Some)
    })?;
    replanned.context("a thread stayed in the middle of the instructions that a patch replaces")
}

/// A breakpoint may lie on a patch's first byte, and on no other. They are in order.
fn check_beside(patches: &[Patch], breakpoints: &[u64]) -> Result<()> {
    let has_one_inside = |patch: &Patch| {
        let next = breakpoints.get(breakpoints.partition_point(|&it| it <= patch.address));
        next.is_some_and(|it| it - patch.address < patch.length.into())
    };
    ensure!(!patches.iter().any(has_one_inside), "a breakpoint is in the way");
    Ok(())
}

/// Restores the code, and unmaps what we have added once no thread is in it. The process itself
/// lists what there is to undo; `modules` only help a thread out of a trampoline sooner. An `asker`
/// waits with that frame, and is sent on to its system call.
pub fn withdraw(
    hold: &mut Hold,
    modules: &[Arc<Loaded>],
    mut asker: Option<(Tracee, u64)>,
) -> Result<()> {
    let pid = hold.pid;
    let withdrawn = hold.until(|tracer, threads| {
        let Some(arena) = arena_of(pid) else { return Ok(Some(())) };
        let memory = Memory::for_writing(threads[0].0)?;
        let private =
            memory.word(arena.addresses.start + offset_of!(Header, private_address) as u64)?;
        let regions = Regions { memory: &memory, private };
        let listed: Vec<_> = regions.all().collect();
        asker.take().iter().try_for_each(|&(thread, frame)| dismiss(thread, frame, modules))?;
        // Each round does this, since a library that was being loaded may have been patched since.
        let points = resume_points(threads, &memory)?;
        listed.iter().try_for_each(|region| restore(&regions.patches(region), &points, &memory))?;
        let mut busy = Vec::new();
        for point in resume_points(threads, &memory)? {
            let Some(region) = listed.iter().find(|it| it.addresses.contains(&point.pc)) else {
                continue;
            };
            let mut its =
                modules.iter().rev().filter(|it| it.region.as_ref() == Some(&region.addresses));
            match its.find_map(|module| Some((module.origin(point.pc)?, module.bias))) {
                Some(((address, Role::Moved), bias)) => {
                    point.move_to(address.wrapping_add(bias), &memory)?
                }
                _ => busy.push(point.thread),
            }
        }
        // The first part of the arena goes last, since it leads to all the rest.
        let mut ours: Vec<_> = arena_parts(pid).map(|part| part.addresses).collect();
        ours.reverse();
        ours.push(private..private.saturating_add(PRIVATE_SIZE));
        threads
            .iter()
            .filter(|it| !busy.contains(it))
            .try_for_each(|&it| native::discharge(it, &ours))?;
        if !busy.is_empty() {
            return Ok(None);
        }
        let mut thread = Injected(Injector::new(threads[0], tracer.follow())?, threads[0]);
        thread.0.harmless_filters =
            memory.word(private + offset_of!(Private, harmless_filters) as u64)?;
        let mut unmap = || {
            regions.unmap_loose(&mut thread)?;
            listed
                .iter()
                .try_for_each(|region| regions.remove(&mut thread, region.addresses.start))?;
            ours.iter().try_for_each(|addresses| thread.unmap(addresses))
        };
        _ = unmap()
            .inspect_err(|cause| log::debug!("our mappings stay in process {pid}: {cause:#}"));
        Ok(Some(()))
    })?;
    if withdrawn.is_none() {
        log::debug!("our mappings stay in process {pid}, since a thread may return to them");
    }
    Ok(())
}

fn dismiss(thread: Tracee, address: u64, modules: &[Arc<Loaded>]) -> Result<()> {
    let (mut registers, frame): (_, RequestFrame) =
        (thread.registers()?, thread.read_words(address)?);
    let is_waiting = sp(&registers) == address;
    leave_request(&mut registers, address, frame);
    let mut origins = modules
        .iter()
        .rev()
        .filter_map(|it| Some(it.origin(pc(&registers))?.0.wrapping_add(it.bias)));
    if let Some(origin) = origins.next().filter(|_| is_waiting) {
        set_pc(&mut registers, origin);
        thread.set_registers(registers)?;
    }
    Ok(())
}

fn restore(patches: &[Patch], points: &[ResumePoint], memory: &Memory) -> Result<()> {
    let hops = patches.iter().filter_map(|patch| Some((patch.address, patch.hop_target()?)));
    for (hop, target) in hops {
        points
            .iter()
            .filter(|point| point.pc == hop)
            .try_for_each(|point| point.move_to(target, memory))?;
    }
    Ok(regions::undo(memory, patches)?)
}
