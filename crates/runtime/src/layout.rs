//! The live file, as `docs/formats.md` describes it. The profile crate has its reader.

use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::memory::{Link, Zeroed};

pub const MAGIC: [u8; 8] = *b"ARCPLIVE";
pub const VERSION: u32 = 1;
pub const MODULE_ENTRY: u32 = 1;
pub const RECORDS_ENTRY: u32 = 2;
/// In place of a call site, this marks a record of samples.
pub const SAMPLE_SITE: usize = 1;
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
    pub cpu_ns: AtomicU64,
    pub all_samples: AtomicU64,
    pub lost_calls: AtomicU64,
    /// Forked children that could not create a file of their own.
    pub lost_children: AtomicU64,
    /// Those of all the samples that fell in the preloaded runtime.
    pub runtime_samples: AtomicU64,
    pub file_length: AtomicUsize,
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

// SAFETY: these hold only integers and links.
unsafe impl Zeroed for Header {}
// SAFETY: as above.
unsafe impl Zeroed for ModuleEntry {}
// SAFETY: as above.
unsafe impl Zeroed for Block {}

const _: () = assert!(
    size_of::<Header>() == 128 && size_of::<ModuleEntry>() == 112 && size_of::<Block>() == 2048
);
