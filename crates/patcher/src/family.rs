//! A patched program with its forks, which share an arena.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use anyhow::{Context, Result, ensure};
use arcprof_abi::seccomp::{Instruction, always_allows};
use arcprof_instrument::arena::*;
use arcprof_instrument::ring::ADDRESS_BITS;
use arcprof_instrument::{Patch, SYSCALLS_OF_PROBES, SYSCALLS_USED, Setting};
use arcprof_linux::procfs::{Memory, Region, Status};
use arcprof_linux::ptrace::Tracee;
use arcprof_tracer::Injector;
use nix::sys::resource::Resource;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::agent_memory;
use crate::arena::{Arena, Uses};
use crate::counts::{Call, Counts};
use crate::files::Files;
use crate::layouts::{self, Layouts, Loaded};
use crate::native;
use crate::regions::{self, Regions, Syscalls};

/// The arena's name in a process's `maps`, after `/memfd:`.
pub const ARENA_NAME: &str = "arcprof-calls";

/// The system calls that `create` and `load` have a process make.
const SYSCALLS_INJECTED: [libc::c_long; 6] = [
    libc::SYS_memfd_create,
    libc::SYS_flock,
    libc::SYS_mmap,
    libc::SYS_madvise,
    libc::SYS_close,
    libc::SYS_munmap,
];

pub struct Family {
    pub arena: Arena,
    pub setting: Setting,
    /// Every process of it has ended, or has started another program.
    pub is_gone: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    layouts: Layouts,
    counts: Counts,
}

/// A thread that is stopped under ptrace.
pub struct Injected(pub Injector, pub Tracee);

impl Syscalls for Injected {
    fn tid(&self) -> u32 {
        self.1.0
    }

    fn call(&mut self, number: libc::c_long, arguments: &[u64]) -> Result<io::Result<u64>> {
        self.0.call(self.1, number, arguments)
    }
}

impl Family {
    /// Gives the stopped thread's process an arena.
    pub fn create(
        thread: &mut Injected,
        memory: &Memory,
        uses: Uses,
        harmless_filters: u64,
    ) -> Result<Self> {
        let (tracee, data) = (thread.1, libc::PROT_READ | libc::PROT_WRITE);
        let (status, pid_levels) =
            (tracee.status()?, |it: &Status| it.field("NSpid").split('\t').count());
        let is_confined = status.seccomp_filters() > harmless_filters;
        ensure!(!(is_confined && uses.has_rings()), CONFINED);
        let private = thread.map(0, PRIVATE_SIZE, data)?.context("it has no memory left")?;
        // A filter that we have not seen being added may be anything.
        let own = Status::of(std::process::id());
        let may_not_read = harmless_filters > own.as_ref().map_or(0, Status::seccomp_filters);
        let has_own_pids = own.is_some_and(|own| pid_levels(&own) != pid_levels(&status));
        let name = private + size_of::<Private>() as u64;
        for (address, bytes) in [
            (private + offset_of!(Private, layout) as u64, &layouts::EMPTY.to_le_bytes()[..]),
            (private + offset_of!(Private, is_confined) as u64, &[is_confined.into()]),
            (
                private + offset_of!(Private, harmless_filters) as u64,
                &harmless_filters.to_le_bytes(),
            ),
            (private + offset_of!(Private, may_not_read) as u64, &[may_not_read.into()]),
            (private + offset_of!(Private, has_own_pids) as u64, &[has_own_pids.into()]),
            (private + EXHAUSTED_TABLE - 8, &NO_TABLE_LEFT.to_le_bytes()),
            (name, ARENA_NAME.as_bytes()),
        ] {
            memory.write(address, bytes)?;
        }
        if PRIVATE_SIZE > DIRECTORY {
            let advice = libc::MADV_WIPEONFORK as u64;
            thread
                .call(libc::SYS_madvise, &[private + DIRECTORY, PRIVATE_SIZE - DIRECTORY, advice])?
                .context("the kernel cannot clear memory at a fork")?;
        }
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let descriptor = thread.call(libc::SYS_memfd_create, &[name, flags.into()])?;
        let shared = descriptor.context("it cannot create shared memory").and_then(|descriptor| {
            let shared = share(thread, descriptor, private, uses);
            _ = thread.call(libc::SYS_close, &[descriptor])?;
            shared
        });
        let (arena, address) =
            shared.inspect_err(|_| _ = thread.unmap(&(private..private + PRIVATE_SIZE)))?;
        log::debug!("process {tracee} has an arena at {address:#x}");
        let mut setting = Setting { arena: address, private, agent: 0 };
        if let Some(mut settings) = uses.agent {
            settings.room_distance = arena.before_table;
            setting.agent = agent_memory::add((thread, memory), setting, settings)?;
        }
        Ok(Self { arena, setting, is_gone: false.into(), state: Mutex::default() })
    }

    /// Lets the stopped threads of its first process count.
    pub fn admit(&self, threads: &[Tracee], memory: &Memory) -> io::Result<()> {
        native::admit(threads, memory, self.setting.private)
    }

    pub fn private_field(&self, offset: usize) -> u64 {
        self.setting.private + offset as u64
    }

    /// Notes a module that the process has mapped, and gives it trampolines. Returns the patches
    /// that are yet to be made.
    pub fn load(
        &self,
        (thread, memory): (&mut dyn Syscalls, &Memory),
        mut module: Loaded,
        files: &Files,
    ) -> (Arc<Loaded>, Result<Vec<Patch>>) {
        let layout = self.layout(memory);
        if module.file.plan.misses_unmapping {
            self.distrust_pages(memory);
        }
        let (regions, span) = (Regions { memory, private: self.setting.private }, module.span());
        let replaced = self.state.lock().layouts.replaced(layout, &span);
        for region in replaced.iter().flat_map(|old| &old.region) {
            _ = regions.remove(thread, region.start);
        }
        let plan = &module.file.plan;
        let added = (!plan.is_empty()).then(|| {
            let (region, patches) = regions.add(thread, plan, module.bias, self.setting)?;
            regions::check(memory, &patches)
                .inspect_err(|_| _ = regions.remove(thread, region.start))?;
            anyhow::Ok((region, patches))
        });
        let patches = added.transpose().map(|added| {
            let (region, patches) = added.unzip();
            module.region = region;
            patches.unwrap_or_default()
        });
        // A plugin that is loaded again and again must not use up the tables.
        let is_same = |old: &Arc<Loaded>| {
            (old.file.index, old.bias, &old.region)
                == (module.file.index, module.bias, &module.region)
        };
        if let Some(same) = replaced.iter().find(|old| is_same(old)) {
            return (same.clone(), patches);
        }
        if !replaced.is_empty() && self.setting.agent != 0 {
            agent_memory::forget_code(memory, self.setting.agent);
        }
        let module = Arc::new(module);
        let noted = self.add_to_layout(&module, memory, files);
        (module, noted.and(patches))
    }

    pub fn layout(&self, memory: &Memory) -> u32 {
        let field = self.private_field(offset_of!(Private, layout));
        memory.array(field).map_or(layouts::EMPTY, u32::from_le_bytes)
    }

    /// From now on the process reads no page directly that it does not know to be there.
    pub fn distrust_pages(&self, memory: &Memory) {
        _ = memory.write(self.private_field(offset_of!(Private, is_unwatched)), &[1]);
        let version = u64::from(self.arena.header().versions.fetch_add(1, Relaxed) + 1)
            .rotate_right(64 - ADDRESS_BITS);
        _ = memory.write(self.private_field(offset_of!(Private, version)), &version.to_le_bytes());
    }

    pub fn add_to_layout(
        &self,
        module: &Arc<Loaded>,
        memory: &Memory,
        files: &Files,
    ) -> Result<()> {
        let (layout, State { layouts, counts }) = (self.layout(memory), &mut *self.state.lock());
        counts.retire((&self.arena, layouts, files), module.span());
        let new = layouts.add(layout, module.clone());
        for table in &self.arena.header().table_layouts {
            _ = table.compare_exchange(layout, new, AcqRel, Relaxed);
        }
        Ok(memory.write(self.private_field(offset_of!(Private, layout)), &new.to_le_bytes())?)
    }

    pub fn module_at(&self, layout: u32, address: u64) -> Option<Arc<Loaded>> {
        self.state.lock().layouts.module_at(layout, address).cloned()
    }

    /// Also true where it cannot be, as in generated code.
    pub fn watches_return(&self, layout: u32, address: u64) -> bool {
        let module = self.module_at(layout, address);
        module.is_none_or(|it| it.file.watches_return(address.wrapping_sub(it.bias)))
    }

    pub fn needs_tracer(&self, memory: &Memory) -> bool {
        let layout = self.layout(memory);
        self.state.lock().layouts.modules(layout).any(|module| module.needs_tracer())
    }

    pub fn modules_in(&self, layout: u32) -> Vec<Arc<Loaded>> {
        self.state.lock().layouts.modules(layout).cloned().collect()
    }

    pub fn modules(&self) -> Vec<Arc<Loaded>> {
        self.state.lock().layouts.all().cloned().collect()
    }

    pub fn take_calls(&self, files: &Files, is_wanted: bool, new: &mut FxHashMap<Call, u64>) {
        let State { layouts, counts } = &mut *self.state.lock();
        counts.take((&self.arena, layouts, files), is_wanted, new);
    }
}

/// Maps the process's new memfd on both sides, and gives its address there.
fn share(thread: &mut Injected, descriptor: u64, private: u64, uses: Uses) -> Result<(Arena, u64)> {
    let tid = thread.1.0;
    let file =
        File::options().read(true).write(true).open(format!("/proc/{tid}/fd/{descriptor}"))?;
    let is_limited = limit_of(tid, Resource::RLIMIT_AS) != libc::RLIM_INFINITY;
    let arena = Arena::create(file, uses, is_limited)
        .context("there is no memory for its counts; check `ulimit -v` and `ulimit -f`")?;
    arena.header().private_address.store(private, Relaxed);
    thread.call(libc::SYS_flock, &[descriptor, libc::LOCK_SH as u64])??;
    let (size, protection) = (arena.size(), (libc::PROT_READ | libc::PROT_WRITE) as u64);
    let arguments = [0, size, protection, libc::MAP_SHARED as u64, descriptor, 0];
    let address = thread
        .call(libc::SYS_mmap, &arguments)?
        .context("there is no room for its counts; check `ulimit -v`")?;
    _ = thread.call(libc::SYS_madvise, &[address, size, libc::MADV_DONTDUMP as u64])?;
    Ok((arena, address))
}

pub fn limit_of(tid: u32, resource: Resource) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call only fills in `limit`.
    unsafe { libc::prlimit(tid as _, resource as _, std::ptr::null(), &raw mut limit) };
    limit.rlim_cur
}

/// The module whose last code is mapped in `region`. A loader maps that last.
pub fn module_in(region: &Region, tid: u32, files: &Files) -> Option<Loaded> {
    let file = files.of_region(tid, region)?;
    let bias = region.bias(&file.binary)?;
    let last = file.module.text.end.0.wrapping_add(bias).wrapping_sub(1);
    let first = file.binary.last_code_segment()?.start.0.wrapping_add(bias);
    [first, last].iter().all(|at| region.addresses.contains(at)).then_some(Loaded {
        file,
        bias,
        region: None,
    })
}

/// Fails unless the process can be patched without harm.
pub fn check_fit(tracee: Tracee, modules: &[Loaded]) -> Result<()> {
    ensure!(native::is_64_bit(tracee)?, "it is a 32-bit program");
    let uses_gs = modules.iter().any(|module| module.file.plan.uses_gs);
    ensure!(!uses_gs && !native::has_taken_our_register(tracee)?, USES_GS);
    Ok(())
}

pub const USES_GS: &str = "it uses the GS register, which the patches need";
pub const CONFINED: &str = "its seccomp filter may punish the system calls that patching takes";

/// Whether the filter lets through all that patching takes, whatever the arguments.
pub fn is_harmless(filter: &[Instruction], is_probed: bool) -> bool {
    let of_probes = SYSCALLS_OF_PROBES.iter().filter(|_| is_probed);
    let mut ours = SYSCALLS_USED.iter().chain(&SYSCALLS_INJECTED).chain(of_probes);
    ours.all(|&call| always_allows(filter, call as usize))
}

pub fn filter_of(bytes: &[u8]) -> Vec<Instruction> {
    let instruction = |&[a, b, if_true, if_false, c, d, e, f]: &[u8; 8]| Instruction {
        code: u16::from_le_bytes([a, b]),
        if_true,
        if_false,
        constant: u32::from_le_bytes([c, d, e, f]),
    };
    bytes.as_chunks().0.iter().map(instruction).collect()
}
