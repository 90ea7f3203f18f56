//! The live file, as `docs/formats.md` describes it.

use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::link::Link;

pub const MAGIC: [u8; 8] = *b"ARCPLIVE";
pub const VERSION: u32 = 1;
/// Every entry starts at a multiple of this.
pub const ALIGNMENT: usize = 64;
pub const MODULE_ENTRY: u32 = 1;
pub const RECORDS_ENTRY: u32 = 2;
/// In place of a call site, this marks a record of samples.
pub const SAMPLE_SITE: usize = 1;
/// In place of a call site, this marks a [`Pause`].
pub const PAUSE_SITE: usize = 2;
/// Set in a record's target so that the fast path passes it over.
pub const RETIRED: usize = 1 << 63;
pub const LONGEST_BUILD_ID: usize = 64;

#[repr(C, align(64))]
pub struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    /// Whether some counts are only in memory, because the file could not grow.
    pub has_spilled: AtomicU32,
    pub pid: u32,
    pub frequency: u32,
    pub process_token: u64,
    /// 0 if it is not known.
    pub cpu_ns: AtomicU64,
    pub all_samples: AtomicU64,
    pub lost_calls: AtomicU64,
    /// Forked children that could not create a file of their own.
    pub lost_children: AtomicU64,
    /// Those of all the samples that fell in the preloaded runtime.
    pub runtime_samples: AtomicU64,
    pub file_length: AtomicUsize,
    /// Of the pids and times in its pauses.
    pub namespaces: Namespaces,
    /// The highest module number. Forked children that share the file draw theirs from it too.
    pub last_module: AtomicU32,
}

/// How a process sees pids and the monotonic clock. Zeros where `/proc` does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Namespaces {
    pub pid_inode: u64,
    pub clock_offset_ns: i64,
}

impl Namespaces {
    #[inline(never)]
    pub fn of_this_process() -> Self {
        use crate::{sys, text};
        let status = sys::status(sys::AT_FDCWD, c"/proc/self/ns/pid");
        let mut line = [0; 64];
        let offsets = sys::File::for_reading(c"/proc/self/timens_offsets").ok();
        let offset = offsets.and_then(|file| file.line_after(b"monotonic", &mut line));
        let mut fields = text::words(offset.unwrap_or_default()).map(|word| match word {
            [b'-', digits @ ..] => (text::number(digits, 10) as i64).wrapping_neg(),
            digits => text::number(digits, 10) as i64,
        });
        let mut next = || fields.next().unwrap_or(0);
        Self {
            pid_inode: status.map_or(0, |status| status.inode()),
            clock_offset_ns: next().wrapping_mul(1_000_000_000).wrapping_add(next()),
        }
    }
}

/// The kind is written last, so a reader never sees half an entry.
#[repr(C)]
pub struct Entry {
    pub kind: AtomicU32,
    pub size: u32,
}

/// The module's path follows.
#[repr(C)]
pub struct ModuleEntry {
    pub entry: Entry,
    pub number: u32,
    pub is_executable: u32,
    pub bias: usize,
    pub text_start: usize,
    pub text_end: usize,
    pub build_id_length: u32,
    pub path_length: u32,
    pub build_id: [u8; LONGEST_BUILD_ID],
}

/// Belongs to one thread at a time, so that no two threads write to one cache line.
#[repr(C)]
pub struct Block {
    pub entry: Entry,
    pub records: [Record; 51],
}

/// The calls from one site to one function, or the samples at one instruction.
#[repr(C)]
pub struct Record {
    pub site: AtomicUsize,
    /// Where `mcount` returns to, or the sampled address.
    pub target: AtomicUsize,
    pub count: AtomicU64,
    /// In its thread's hash table; it means nothing to a reader.
    pub next: Link<Record>,
    /// Module numbers. A site in module 0 is outside; a target in it is not profiled.
    pub site_module: AtomicU32,
    pub target_module: AtomicU32,
}

/// Takes a record's place, to tell the recorder of a time whose samples are not wanted.
#[repr(C)]
pub struct Pause {
    /// [`PAUSE_SITE`].
    pub site: AtomicUsize,
    /// On the process's monotonic clock. It is written last.
    pub start_ns: AtomicU64,
    /// 0 while it lasts.
    pub end_ns: AtomicU64,
    /// 0 if the process could not learn it, or is in other namespaces than the header's.
    pub pid: AtomicU64,
    /// The module that is paused, or 0 for the whole process.
    pub module: AtomicU32,
    /// Where a record has its target's module, so that this counts for nothing.
    pub zero: AtomicU32,
}

const _: () = assert!(
    size_of::<Header>() == 128
        && size_of::<ModuleEntry>() == 112
        && size_of::<Block>() == 2048
        && size_of::<Pause>() == size_of::<Record>()
);
