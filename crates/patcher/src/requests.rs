//! Answers the threads of a family, which tell us before they start a program or confine
//! themselves, and after they have mapped a library.

use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use arcprof_abi::seccomp::{Instruction, always_allows};
use arcprof_instrument::arena::{Private, Request, state};
use arcprof_linux::procfs::{self, Memory, Region, Status};
use nix::sys::resource::Resource;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::arena::set_and_wake;
use crate::family::{CONFINED, Family, filter_of, is_harmless, limit_of};
use crate::regions::Syscalls;

/// How often a quiet family is checked for its end.
const PATIENCE: Duration = Duration::from_millis(100);

/// A thread that waits to have the patches taken out of its process.
#[derive(Clone, Copy)]
pub struct Withdrawal {
    pub tid: u32,
    /// That of its request, if it has yet to make its system call.
    pub frame: Option<u64>,
}

/// What is done about each request. The thread waits meanwhile.
pub trait Recorder: Sync {
    fn is_over(&self) -> bool;
    fn is_probing(&self) -> bool;
    /// The doorbell also tells of hits.
    fn has_rung(&self);
    fn has_mapped(
        &self,
        family: &Family,
        process: (&mut dyn Syscalls, &Memory),
        tid: u32,
        address: u64,
    );
    fn will_execute(&self, tid: u32, program: &Path, harmless_filters: u64);
    /// The process cannot go on with its patches.
    fn withdraw(&self, withdrawal: Withdrawal, cause: &str);
    /// A request came from a process that we cannot look into.
    fn is_closed(&self);
}

/// A thread that waits for its answer.
struct Asker<'a> {
    recorder: &'a dyn Recorder,
    family: &'a Family,
    request: &'a Request,
    tid: u32,
    memory: Memory,
    number: libc::c_long,
    arguments: [u64; 6],
}

/// Until the family is gone or the recording is over. Each request gets a thread, since its own may
/// be stopped before it is through.
pub fn serve(recorder: &dyn Recorder, family: &Family) {
    let (arena, taken) = (&family.arena, Mutex::new(FxHashSet::default()));
    let answer = |request: &Request| {
        match Asker::find(recorder, family, request) {
            Some(asker) => asker.answer(),
            None if procfs::is_dead(request.tid.load(Relaxed)) => {}
            None => recorder.is_closed(),
        }
        let mut taken = taken.lock();
        set_and_wake(&request.state, state::DONE);
        taken.remove(&arena.offset_of(request));
    };
    std::thread::scope(|scope| {
        let mut last_seen = 0;
        while !recorder.is_over() {
            let (seen, mut taken) = (arena.header().doorbell.load(Acquire), taken.lock());
            if seen != std::mem::replace(&mut last_seen, seen) {
                recorder.has_rung();
            }
            for request in arena.waiting_requests().filter(|it| taken.insert(arena.offset_of(*it)))
            {
                scope.spawn(|| answer(request));
            }
            drop(taken);
            if !arena.wait_for_ring(seen, PATIENCE) && arena.is_abandoned() {
                return;
            }
        }
    });
}

impl<'a> Asker<'a> {
    fn find(recorder: &'a dyn Recorder, family: &'a Family, request: &'a Request) -> Option<Self> {
        let inner = request.tid.load(Relaxed);
        let has_inner_id = |&tid: &u32| {
            Status::of(tid)
                .is_some_and(|it| it.field("NSpid").rsplit('\t').next() == Some(&inner.to_string()))
        };
        let in_namespaces = std::iter::once_with(|| procfs::processes().flat_map(procfs::threads));
        let candidates = [inner].into_iter().chain(in_namespaces.flatten().filter(has_inner_id));
        candidates.into_iter().find_map(|tid| Self::confirm(recorder, family, request, tid))
    }

    /// A process could name any thread, so that must show the request on its stack.
    fn confirm(
        recorder: &'a dyn Recorder,
        family: &'a Family,
        request: &'a Request,
        tid: u32,
    ) -> Option<Self> {
        let inode = family.arena.file().metadata().ok()?.ino();
        (Region::at(tid, family.setting.arena)?.inode == inode).then_some(())?;
        let memory = Memory::for_writing(tid).ok()?;
        let frame = memory.array::<64>(request.frame.load(Relaxed)).ok()?;
        let [address, number, arguments @ ..] =
            std::array::from_fn::<_, 8, _>(|index| u64::from_le_bytes(frame.as_chunks().0[index]));
        let number = libc::c_long::from(number as u32);
        (address == family.setting.arena + family.arena.offset_of(request)).then_some(Self {
            recorder,
            family,
            request,
            tid,
            memory,
            number,
            arguments,
        })
    }

    fn answer(&self) {
        const SET_MODE_STRICT: u32 = 0;
        const SET_MODE_FILTER: u32 = 1;
        const SET_SECCOMP: u32 = libc::PR_SET_SECCOMP as u32;
        const SET_TSC: u32 = libc::PR_SET_TSC as u32;
        const TSC_FAULTS: u32 = libc::PR_TSC_SIGSEGV as u32;
        let [first, second, third, ..] = self.arguments;
        match (self.number, first as u32, second as u32) {
            (libc::SYS_mmap, ..) => {
                self.recorder.has_mapped(self.family, (&mut &*self, &self.memory), self.tid, first)
            }
            (libc::SYS_execve, ..) => self.will_execute(libc::AT_FDCWD, first),
            (libc::SYS_execveat, folder, _) => self.will_execute(folder as i32, second),
            (libc::SYS_gettid, ..) => self.tell_ids(first),
            (libc::SYS_prctl, SET_TSC, TSC_FAULTS) if self.recorder.is_probing() => {
                self.withdraw("it has turned off the clock that the patches read")
            }
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_arch_prctl, ..) => self.withdraw(crate::family::USES_GS),
            (libc::SYS_mlockall, flags, _) if flags & libc::MCL_CURRENT as u32 != 0 => {
                self.will_lock_memory()
            }
            (libc::SYS_setrlimit | libc::SYS_prlimit64, ..) => self.shrink_arena(),
            (libc::SYS_prctl, SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => self.will_confine(None),
            (libc::SYS_seccomp, SET_MODE_STRICT, 0) if third == 0 => self.will_confine(None),
            (libc::SYS_prctl, SET_SECCOMP, libc::SECCOMP_MODE_FILTER)
            | (libc::SYS_seccomp, SET_MODE_FILTER, _) => {
                // Libraries probe for seccomp with a filter that cannot be read.
                self.filter_at(third).inspect(|filter| self.will_confine(Some(filter)));
            }
            _ => {}
        }
    }

    /// In another pid namespace, a thread does not know the ids by which we know it.
    fn tell_ids(&self, address: u64) {
        let pid = Status::of(self.tid).and_then(|status| status.pid()).unwrap_or(self.tid);
        _ = self.memory.write(address, &(u64::from(self.tid) << 32 | u64::from(pid)).to_le_bytes());
    }

    fn will_execute(&self, folder: i32, path: u64) {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let name = self.memory.read(path, &mut buffer).split(|&byte| byte == 0).next();
        let name = PathBuf::from(std::ffi::OsStr::from_bytes(name.unwrap_or_default()));
        let process = PathBuf::from(format!("/proc/{}", self.tid));
        let path = match (name.strip_prefix("/"), folder) {
            (Ok(relative), _) => process.join("root").join(relative),
            (_, libc::AT_FDCWD) => process.join("cwd").join(&name),
            _ => {
                process.join(format!("fd/{folder}")).components().chain(name.components()).collect()
            }
        };
        let harmless =
            self.memory.word(self.family.private_field(offset_of!(Private, harmless_filters)));
        self.recorder.will_execute(self.tid, &path, harmless.unwrap_or(0));
    }

    fn withdraw(&self, cause: &str) {
        let frame = Some(self.request.frame.load(Relaxed));
        self.recorder.withdraw(Withdrawal { tid: self.tid, frame }, cause);
    }

    /// The kernel refuses if all that the process has mapped exceeds its limit.
    fn will_lock_memory(&self) {
        const CAP_IPC_LOCK: u64 = 1 << 14;
        self.shrink_arena();
        let Some(status) = Status::of(self.tid) else { return };
        let kilobytes = status.field("VmSize").split(' ').find_map(|word| word.parse::<u64>().ok());
        let fits =
            kilobytes.is_some_and(|it| it << 10 <= limit_of(self.tid, Resource::RLIMIT_MEMLOCK));
        if !fits && status.signals("CapEff") & CAP_IPC_LOCK == 0 {
            self.withdraw(
                "it locks all its memory, which would fail with ours; raise `ulimit -l` by 50 MB",
            );
        }
    }

    fn shrink_arena(mut self: &Self) {
        let start = self.family.setting.arena;
        for unused in self.family.arena.shrink().into_iter().filter(|it| !it.is_empty()) {
            _ = self.unmap(&(start + unused.start..start + unused.end));
        }
    }

    fn filter_at(&self, address: u64) -> Option<Vec<Instruction>> {
        let length = u16::from_le_bytes(self.memory.array(address).ok()?);
        let mut bytes = vec![0; usize::from(length) * size_of::<Instruction>()];
        let bytes = self.memory.read(self.memory.word(address.wrapping_add(8)).ok()?, &mut bytes);
        (!bytes.is_empty()).then(|| filter_of(bytes))
    }

    /// `None` stands for strict mode.
    fn will_confine(&self, filter: Option<&[Instruction]>) {
        if let Some(filter) = filter.filter(|it| is_harmless(it, self.recorder.is_probing())) {
            if !always_allows(filter, libc::SYS_process_vm_readv as usize) {
                _ = self
                    .memory
                    .write(self.family.private_field(offset_of!(Private, may_not_read)), &[1]);
            }
            let field = self.family.private_field(offset_of!(Private, harmless_filters));
            let more = self.memory.word(field).map(|known| known.saturating_add(1));
            _ = more.and_then(|more| self.memory.write(field, &more.to_le_bytes()));
        } else if self.recorder.is_probing() {
            self.withdraw(CONFINED);
        } else {
            _ = self
                .memory
                .write(self.family.private_field(offset_of!(Private, is_confined)), &[1]);
        }
    }
}

impl Syscalls for &Asker<'_> {
    fn tid(&self) -> u32 {
        self.tid
    }

    fn call(&mut self, number: libc::c_long, arguments: &[u64]) -> Result<io::Result<u64>> {
        let (arena, request) = (&self.family.arena, self.request);
        let words = [number as u64].into_iter().chain(arguments.iter().copied());
        request.call.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
        set_and_wake(&request.state, state::CALL);
        loop {
            let seen = arena.header().doorbell.load(Acquire);
            if request.state.load(Acquire) == state::WAITING {
                return Ok(arcprof_linux::syscall_result(request.call[0].load(Relaxed)));
            }
            let is_gone = || procfs::is_dead(self.tid) || self.recorder.is_over();
            ensure!(
                arena.wait_for_ring(seen, PATIENCE) || !is_gone(),
                "it was stopped while it loaded that"
            );
        }
    }
}
