//! The code that all trampolines call. A copy of it starts each module's region.
//!
//! It may run before libc is ready, without a thread pointer, in a signal handler or on Go's small
//! stacks, so it is written in assembly, takes no lock and keeps every register. On x86-64 a thread
//! finds its table through the GS base, which nothing else on Linux uses. aarch64 has no such
//! register, so there it looks up its thread pointer in a directory.

use std::mem::offset_of;

#[cfg(target_arch = "x86_64")]
use arcprof_agent::memory::Fast;

use crate::arena::*;
use crate::ring::{self, Record, ThreadState};

/// Spread counters, jump targets and layouts over the keys. Two arcs share a key with a chance of
/// one in 2^64.
pub const COUNTER_SALT: u64 = 0x9e37_79b9_7f4a_7c15;
pub const TARGET_SALT: u64 = 0xbf58_476d_1ce4_e5b9;
const LAYOUT_SALT: u64 = 0x94d0_49bb_1331_11eb;

/// Their offset in a region.
pub const START: u32 = size_of::<RegionHeader>() as u32;

/// What a trampoline takes of the stack. It starts with x16 and x30, and the routines that count use
/// the next six words. The rest stays untouched, since Go keeps data just below its stack pointer.
#[cfg(target_arch = "aarch64")]
pub const HOOK_FRAME: u32 = 128;

/// The system calls that `before_syscall` acts on.
pub const WATCHED_SYSCALLS: &[libc::c_long] = &[
    libc::SYS_mmap,
    libc::SYS_clone,
    libc::SYS_clone3,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_execve,
    libc::SYS_execveat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_arch_prctl,
    libc::SYS_prctl,
    libc::SYS_seccomp,
    libc::SYS_mlockall,
    libc::SYS_setrlimit,
    libc::SYS_prlimit64,
];

/// Those that it also acts on in a probed process, since they may take pages away.
pub const UNMAPPING_SYSCALLS: [libc::c_long; 7] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_pkey_mprotect,
    libc::SYS_madvise,
    libc::SYS_brk,
];

/// The system calls that the routines make by themselves.
pub const SYSCALLS_USED: &[libc::c_long] = &[
    libc::SYS_gettid,
    libc::SYS_futex,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_arch_prctl,
];

pub const SYSCALLS_OF_PROBES: [libc::c_long; 2] = [libc::SYS_getpid, libc::SYS_getppid];

#[cfg(target_arch = "x86_64")]
const ARCH_SET_GS: u32 = 0x1001;

/// What the routines must know of their process.
#[derive(Clone, Copy)]
pub struct Setting {
    pub arena: u64,
    pub private: u64,
    /// The address of the agent's memory, or 0.
    pub agent: u64,
}

impl Setting {
    /// The words with which the routines begin.
    pub(crate) fn words(self, uses_extension: bool, is_loader: bool) -> [u64; 4] {
        [self.arena, self.private, uses_extension.into(), is_loader.into()]
    }
}

/// What `hit` is told of a hook. Its [`Step`]s follow.
#[repr(C, align(8))]
pub struct Program {
    pub hook: u32,
    /// Of its record.
    pub most_words: u16,
    pub steps: u16,
    pub words: u8,
    pub flags: u8,
}

impl Program {
    pub const WAITS: u8 = 1;
    pub const WAITS_IF_SLOW: u8 = 2;
    pub const NOTES_START: u8 = 4;
    /// A thread records it only for a return address that is new to it.
    pub const ONCE: u8 = 8;
}

/// The reading of a block. Its base, and its length if that is given, are words of the record.
#[repr(C)]
pub struct Step {
    pub offset: i64,
    pub base_at: u16,
    pub most_bytes: u16,
    pub length_at: u16,
    pub is_fixed: u8,
    pub is_terminated: u8,
}

/// From a thread's table.
macro_rules! state_offset {
    ($field:ident) => {
        offset_of!(ThreadState, $field) as isize - size_of::<ThreadState>() as isize
    };
}
const _: () = assert!(state_offset!(offset) == -8);
#[cfg(target_arch = "x86_64")]
const _: () = assert!(state_offset!(agent) == -(Fast::DISTANCE as isize));

std::arch::global_asm!(
    ".pushsection .rodata.arcprof_routines, \"a\"",
    ".balign 16",
    ".globl arcprof_routines_index",
    ".hidden arcprof_routines_index",
    "arcprof_routines_index:",
    ".long .Lend - .Lstart, .Lcount - .Lstart, .Lbefore_syscall - .Lstart, .Lafter_clone - .Lstart",
    ".long .Lend_change - .Lstart, .Lhit - .Lstart",
#[cfg(target_arch = "x86_64")]
    ".long .Ltake_table - .Lstart, .Lask - .Lstart",
    #[cfg(target_arch = "aarch64")]
    ".long .Lcount_entry - .Lstart, .Lcount_jump - .Lstart, .Lafter_vfork - .Lstart",
    ".Lstart:",
    ".Larena: .quad 0",
    ".Lprivate: .quad 0",
    ".Luses_extension: .quad 0",
    ".Lis_loader: .quad 0",
    ".Lcounter_salt: .quad {counter_salt}",
    ".Ltarget_salt: .quad {target_salt}",
    ".Llayout_salt: .quad {layout_salt}",
    // How often a waiting thread looks whether the recorder is still there.
    ".Lpatience: .quad 0, 50000000",
    // The same for one that waits for room in its ring.
    ".Lmoment: .quad 0, 1000000",
    #[cfg(target_arch = "x86_64")]
    concat!(
        include_str!("x86_64/routines/counting.s"),
        include_str!("x86_64/routines/syscalls.s"),
        include_str!("x86_64/routines/hits.s"),
        include_str!("x86_64/routines/memory.s"),
    ),
    #[cfg(target_arch = "aarch64")]
    concat!(
        include_str!("aarch64/routines/macros.s"),
        include_str!("aarch64/routines/counting.s"),
        include_str!("aarch64/routines/tables.s"),
        include_str!("aarch64/routines/syscalls.s"),
        include_str!("aarch64/routines/hits.s"),
        include_str!("aarch64/routines/memory.s"),
        include_str!("aarch64/routines/vectors.s"),
    ),
    ".Lend:",
    ".popsection",
    counter_salt = const COUNTER_SALT,
    target_salt = const TARGET_SALT,
    layout_salt = const LAYOUT_SALT,
    no_table_left = const NO_TABLE_LEFT,
    table_in_use = const TABLE_IN_USE,
    table_blank = const TABLE_BLANK,
    table_stride = const offset_of!(Header, table_stride),
    exhausted_table = const EXHAUSTED_TABLE,
    shared_bits = const SHARED_ENTRY_BITS,
    shared_table = const SHARED_TABLE,
    log = const LOG,
    owner = const offset_of!(Header, owner),
    doorbell = const offset_of!(Header, doorbell),
    log_capacity = const offset_of!(Header, log_capacity),
    first_table = const offset_of!(Header, first_table),
    table_count = const offset_of!(Header, table_count),
    log_length = const offset_of!(Header, log_length),
    lost_calls = const offset_of!(Header, lost_calls),
    missed_requests = const offset_of!(Header, missed_requests),
    table_layouts = const offset_of!(Header, table_layouts),
    requests = const offset_of!(Header, requests),
    layout = const offset_of!(Private, layout),
    is_confined = const offset_of!(Private, is_confined),
    record_size = const size_of::<LogRecord>(),
    record_entry = const offset_of!(LogRecord, entry),
    record_counter = const offset_of!(LogRecord, counter),
    record_layout = const offset_of!(LogRecord, layout),
    record_return = const offset_of!(LogRecord, return_address),
    record_target = const offset_of!(LogRecord, target),
    record_key = const offset_of!(LogRecord, key),
    request_slots = const REQUEST_SLOTS,
    request_size = const size_of::<Request>(),
    state = const offset_of!(Request, state),
    tid = const offset_of!(Request, tid),
    frame = const offset_of!(Request, frame),
    call = const offset_of!(Request, call),
    taken = const state::TAKEN,
    waiting = const state::WAITING,
    call_state = const state::CALL,
    done = const state::DONE,
    tid_mask = const libc::FUTEX_TID_MASK,
    wait = const libc::FUTEX_WAIT,
    wake = const libc::FUTEX_WAKE,
    executable = const libc::PROT_EXEC,
    anonymous = const libc::MAP_ANONYMOUS,
    set_seccomp = const libc::PR_SET_SECCOMP,
    clone = const libc::SYS_clone,
    clone3 = const libc::SYS_clone3,
    execve = const libc::SYS_execve,
    execveat = const libc::SYS_execveat,
    exit = const libc::SYS_exit,
    exit_group = const libc::SYS_exit_group,
    futex = const libc::SYS_futex,
    gettid = const libc::SYS_gettid,
    address_space = const libc::RLIMIT_AS,
    mlockall = const libc::SYS_mlockall,
    prlimit = const libc::SYS_prlimit64,
    setrlimit = const libc::SYS_setrlimit,
    mmap = const libc::SYS_mmap,
    prctl = const libc::SYS_prctl,
    seccomp = const libc::SYS_seccomp,
    brk = const libc::SYS_brk,
    getpid = const libc::SYS_getpid,
    getppid = const libc::SYS_getppid,
    madvise = const libc::SYS_madvise,
    mprotect = const libc::SYS_mprotect,
    mremap = const libc::SYS_mremap,
    munmap = const libc::SYS_munmap,
    pkey_mprotect = const libc::SYS_pkey_mprotect,
    process_vm_readv = const libc::SYS_process_vm_readv,
    set_tsc = const libc::PR_SET_TSC,
    fixed = const libc::MAP_FIXED,
    first_harmful_advice = const libc::MADV_HWPOISON,
    bad_address = const libc::EFAULT,
    start = const START,
    dropped = const DROPPED,
    counts_calls = const offset_of!(Header, counts_calls),
    is_probed = const offset_of!(Header, is_probed),
    has_dropped = const offset_of!(Header, has_dropped),
    versions = const offset_of!(Header, versions),
    patience_ticks = const offset_of!(Header, patience_ticks),
    slow_ticks = const offset_of!(Header, slow_ticks),
    version = const offset_of!(Private, version),
    changing = const offset_of!(Private, changing),
    inner_pid = const offset_of!(Private, inner_pid),
    has_own_pids = const offset_of!(Private, has_own_pids),
    may_not_read = const offset_of!(Private, may_not_read),
    ring_size = const ring::RING_SIZE,
    ring_distance = const ring::RING_DISTANCE,
    readable_pages = const ring::READABLE_PAGES,
    candidate_count = const ring::CANDIDATES,
    start_count = const ring::STARTS,
    readable = const state_offset!(readable),
    candidates = const state_offset!(candidates),
    told_returns = const state_offset!(told_returns),
    starts = const state_offset!(starts),
    progress = const state_offset!(progress),
    tail = const state_offset!(tail),
    head = const state_offset!(head),
    limit = const state_offset!(limit),
    stalled = const state_offset!(stalled),
    stuck_at = const state_offset!(stuck_at),
    hazard = const state_offset!(hazard),
    task = const state_offset!(task),
    #[cfg(target_arch = "x86_64")]
    agent_task = const state_offset!(agent) + offset_of!(Fast, task) as isize,
    inner_tid = const state_offset!(inner_tid),
    gaps = const state_offset!(gaps),
    is_dropping = const state_offset!(is_dropping),
    hit_header = const size_of::<Record>(),
    hit_hook = const offset_of!(Record, hook),
    hit_size = const offset_of!(Record, size),
    hit_is_waiting = const offset_of!(Record, is_waiting),
    hit_gaps = const offset_of!(Record, gaps),
    hit_layout = const offset_of!(Record, layout),
    hit_task = const offset_of!(Record, task),
    hit_ticks = const offset_of!(Record, ticks),
    hit_stalled = const offset_of!(Record, stalled),
    hit_frame = const offset_of!(Record, frame),
    hit_return_address = const offset_of!(Record, return_address),
    hit_caller_registers = const offset_of!(Record, caller_registers),
    hit_caller_words = const offset_of!(Record, caller_words),
    program_size = const size_of::<Program>(),
    program_hook = const offset_of!(Program, hook),
    program_most_words = const offset_of!(Program, most_words),
    program_steps = const offset_of!(Program, steps),
    program_words = const offset_of!(Program, words),
    program_flags = const offset_of!(Program, flags),
    waits = const Program::WAITS,
    waits_if_slow = const Program::WAITS_IF_SLOW,
    notes_start = const Program::NOTES_START,
    once = const Program::ONCE,
    step_size = const size_of::<Step>(),
    step_offset = const offset_of!(Step, offset),
    step_base_at = const offset_of!(Step, base_at),
    step_most_bytes = const offset_of!(Step, most_bytes),
    step_length_at = const offset_of!(Step, length_at),
    step_is_fixed = const offset_of!(Step, is_fixed),
    step_is_terminated = const offset_of!(Step, is_terminated),
    #[cfg(target_arch = "x86_64")]
    initial_table = const INITIAL_TABLE,
    #[cfg(target_arch = "x86_64")]
    set_gs = const ARCH_SET_GS,
    #[cfg(target_arch = "x86_64")]
    arch_prctl = const libc::SYS_arch_prctl,
    #[cfg(target_arch = "x86_64")]
    fork = const libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    vfork = const libc::SYS_vfork,
    #[cfg(target_arch = "aarch64")]
    directory = const DIRECTORY,
    #[cfg(target_arch = "aarch64")]
    directory_bits = const DIRECTORY_BITS,
    #[cfg(target_arch = "aarch64")]
    directory_window = const DIRECTORY_WINDOW,
    #[cfg(target_arch = "aarch64")]
    sharers = const SHARERS,
    #[cfg(target_arch = "aarch64")]
    address_bits = const ring::ADDRESS_BITS,
    #[cfg(target_arch = "aarch64")]
    largest_page = const crate::placement::LARGEST_PAGE,
    #[cfg(target_arch = "aarch64")]
    identity = const state_offset!(identity),
    #[cfg(target_arch = "aarch64")]
    clone_vm = const libc::CLONE_VM,
    #[cfg(target_arch = "aarch64")]
    clone_vfork = const libc::CLONE_VFORK,
    #[cfg(target_arch = "aarch64")]
    clone_settls = const libc::CLONE_SETTLS,
);

/// The size of the code, which follows, and the offsets of its routines.
#[repr(C)]
pub struct Index {
    size: u32,
    pub count: u32,
    pub before_syscall: u32,
    pub after_clone: u32,
    pub end_change: u32,
    pub hit: u32,
    #[cfg(target_arch = "x86_64")]
    pub take_table: u32,
    #[cfg(target_arch = "x86_64")]
    pub ask: u32,
    #[cfg(target_arch = "aarch64")]
    pub count_entry: u32,
    #[cfg(target_arch = "aarch64")]
    pub count_jump: u32,
    #[cfg(target_arch = "aarch64")]
    pub after_vfork: u32,
}

unsafe extern "C" {
    #[link_name = "arcprof_routines_index"]
    pub safe static INDEX: Index;
}

pub fn code() -> &'static [u8] {
    // SAFETY: the assembly above puts that many constant bytes after the index.
    unsafe { std::slice::from_raw_parts((&raw const INDEX).add(1).cast(), INDEX.size as usize) }
}
