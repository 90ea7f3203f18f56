//! The file in which the runtime keeps its counts while a process runs.
//!
//! `docs/formats.md` has the layout, and `arcprof_abi::live` defines it. The process may
//! be running or may have died at any instruction, so an entry without its kind is not yet there.

use std::ffi::OsStr;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use arcprof_abi::live::*;
use rustc_hash::FxHashMap;

use super::Coverage;
use crate::{Amount, Caveat, Metric, ModuleAddress, Run, Unit};

const HEADER_SIZE: usize = size_of::<Header>();

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it has live format version {0}, and this arcprof reads up to {VERSION}; upgrade arcprof"
    )]
    Newer(u32),
    #[error("it is cut short or damaged at byte {0}; copy it again")]
    Damaged(usize),
}

#[derive(Debug, Default)]
pub struct LiveFile {
    pub pid: u32,
    /// Samples a second; 0 when the runtime only counted calls.
    frequency: u32,
    /// 0 if it is not known.
    cpu_ns: u64,
    /// In any module or none.
    all_samples: u64,
    runtime_samples: u64,
    pub lost_calls: u64,
    lost_children: u64,
    has_spilled: bool,
    pub modules: Vec<LiveModule>,
    pub arcs: Vec<LiveArc>,
    pub samples: Vec<(LivePlace, u64)>,
    pub pauses: Vec<LivePause>,
    pub namespaces: Namespaces,
}

#[derive(Debug)]
pub struct LiveModule {
    pub number: u32,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub text: Range<ModuleAddress>,
    /// Whether it has samples or counted functions, rather than only callers.
    pub is_profiled: bool,
    /// Whether any record names it.
    pub is_used: bool,
    bias: u64,
}

#[derive(Debug)]
pub struct LivePause {
    pub pid: u32,
    /// An index into the file's modules, unless the whole process is paused.
    pub module: Option<usize>,
    pub start_ns: u64,
    pub end_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct LivePlace {
    /// An index into the file's modules.
    pub module: usize,
    pub address: ModuleAddress,
}

/// Both ends are return addresses.
#[derive(Debug)]
pub struct LiveArc {
    pub site: Option<LivePlace>,
    pub callee: LivePlace,
    pub calls: u64,
}

pub fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC)
}

/// What the gmon files of the same process image carry too.
pub fn process_token(header: &[u8]) -> Option<u64> {
    u64_at(header, offset_of!(Header, process_token))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn read(bytes: &[u8]) -> Result<LiveFile, Error> {
    match u32_at(bytes, offset_of!(Header, version)) {
        Some(VERSION) if recognises(bytes) => {}
        Some(newer @ 2..) if recognises(bytes) => return Err(Error::Newer(newer)),
        _ => return Err(Error::Damaged(0)),
    }
    let mut file = header(bytes).ok_or(Error::Damaged(bytes.len()))?;
    let (mut numbers, mut blocks) = (FxHashMap::default(), Vec::new());
    let mut offset = HEADER_SIZE;
    while let (Some(kind), Some(size)) = (u32_at(bytes, offset), u32_at(bytes, offset + 4)) {
        if kind == 0 {
            offset += (size as usize).max(1).next_multiple_of(ALIGNMENT);
            continue;
        }
        let entry = bytes[offset..].get(..size as usize).filter(|entry| entry.len() >= ALIGNMENT);
        match (kind, entry.ok_or(Error::Damaged(offset))?) {
            (MODULE_ENTRY, entry) => {
                let module = module(entry).ok_or(Error::Damaged(offset))?;
                numbers.insert(module.number, file.modules.len());
                file.modules.push(module);
            }
            (RECORDS_ENTRY, entry) => blocks.push(&entry[offset_of!(Block, records)..]),
            _ => return Err(Error::Damaged(offset)),
        }
        offset += size as usize;
    }
    for record in blocks.into_iter().flat_map(|block| block.chunks_exact(size_of::<Record>())) {
        file.add_record(record, &numbers);
    }
    Ok(file)
}

/// Reads a field of one of the layout's structures.
macro_rules! field {
    ($read:ident, $bytes:expr, $type:ty, $($name:ident).+) => {
        $read($bytes, offset_of!($type, $($name).+))?
    };
}

/// `None` if the file is shorter than its header says.
fn header(bytes: &[u8]) -> Option<LiveFile> {
    let length = field!(u64_at, bytes, Header, file_length);
    (length.max(HEADER_SIZE as u64) <= bytes.len() as u64).then_some(())?;
    Some(LiveFile {
        has_spilled: field!(u32_at, bytes, Header, has_spilled) != 0,
        pid: field!(u32_at, bytes, Header, pid),
        frequency: field!(u32_at, bytes, Header, frequency),
        cpu_ns: field!(u64_at, bytes, Header, cpu_ns),
        all_samples: field!(u64_at, bytes, Header, all_samples),
        lost_calls: field!(u64_at, bytes, Header, lost_calls),
        lost_children: field!(u64_at, bytes, Header, lost_children),
        runtime_samples: field!(u64_at, bytes, Header, runtime_samples),
        namespaces: Namespaces {
            pid_inode: field!(u64_at, bytes, Header, namespaces.pid_inode),
            clock_offset_ns: field!(u64_at, bytes, Header, namespaces.clock_offset_ns) as i64,
        },
        ..LiveFile::default()
    })
}

fn module(entry: &[u8]) -> Option<LiveModule> {
    let part = |offset: usize, length: u32| entry.get(offset..)?.get(..length as usize);
    let build_id_length = field!(u32_at, entry, ModuleEntry, build_id_length);
    let path = part(size_of::<ModuleEntry>(), field!(u32_at, entry, ModuleEntry, path_length))?;
    Some(LiveModule {
        number: field!(u32_at, entry, ModuleEntry, number),
        bias: field!(u64_at, entry, ModuleEntry, bias),
        text: ModuleAddress(field!(u64_at, entry, ModuleEntry, text_start))
            ..ModuleAddress(field!(u64_at, entry, ModuleEntry, text_end)),
        build_id: part(offset_of!(ModuleEntry, build_id), build_id_length)?.to_vec(),
        path: OsStr::from_bytes(path).into(),
        is_profiled: false,
        is_used: false,
    })
}

impl LiveFile {
    /// Passes over a record that is unused, that counts calls which nobody asked for, or whose
    /// modules are not described yet.
    fn add_record(&mut self, record: &[u8], numbers: &FxHashMap<u32, usize>) -> Option<()> {
        let site = field!(u64_at, record, Record, site);
        if site == PAUSE_SITE as u64 && field!(u32_at, record, Pause, zero) == 0 {
            return self.add_pause(record, numbers);
        }
        let count = Some(field!(u64_at, record, Record, count)).filter(|&count| count > 0)?;
        let place = |address: u64, number| {
            let module = *numbers.get(&number)?;
            let address = (address & !(RETIRED as u64)).wrapping_sub(self.modules[module].bias);
            Some(LivePlace { module, address: ModuleAddress(address) })
        };
        let target = field!(u64_at, record, Record, target);
        let target = place(target, field!(u32_at, record, Record, target_module))?;
        let caller = match field!(u32_at, record, Record, site_module) {
            0 => None,
            // The record was filled in after its site was read.
            _ if site == 0 => return None,
            number => Some(place(site, number)?),
        };
        if site == SAMPLE_SITE as u64 {
            self.samples.push((target, count));
        } else {
            self.arcs.push(LiveArc { site: caller, callee: target, calls: count });
        }
        self.modules[target.module].is_profiled = true;
        caller.into_iter().chain([target]).for_each(|it| self.modules[it.module].is_used = true);
        Some(())
    }

    fn add_pause(&mut self, pause: &[u8], numbers: &FxHashMap<u32, usize>) -> Option<()> {
        let module = match field!(u32_at, pause, Pause, module) {
            0 => None,
            number => Some(*numbers.get(&number)?),
        };
        self.pauses.push(LivePause {
            pid: field!(u64_at, pause, Pause, pid) as u32,
            module,
            start_ns: Some(field!(u64_at, pause, Pause, start_ns)).filter(|&time| time != 0)?,
            end_ns: Some(field!(u64_at, pause, Pause, end_ns)).filter(|&time| time != 0),
        });
        module.inspect(|&module| self.modules[module].is_used = true);
        Some(())
    }

    pub fn metric(&self) -> Metric {
        Metric {
            frequency: self.frequency,
            has_stacks: false,
            ..Metric::new("cpu-clock", Unit::CpuNanoseconds)
        }
    }

    pub fn amount(&self, samples: u64) -> Amount {
        Amount::new(
            samples,
            samples.saturating_mul(1_000_000_000 / u64::from(self.frequency.max(1))),
        )
    }

    pub fn describe_run(&self, run: &mut Run) {
        (run.cpu_ns, run.lost_calls) =
            (Some(self.cpu_ns).filter(|&time| time > 0), self.lost_calls);
        if run.cpu_ns.is_none() {
            run.warn(Caveat::CpuTimeUnknown);
        }
        let here =
            self.samples.iter().fold(0, |sum: u64, (_, samples)| sum.saturating_add(*samples));
        let time = |samples| self.amount(samples).weight;
        let coverage = Coverage {
            cpu_ns: self.cpu_ns,
            sampled_ns: time(self.all_samples),
            runtime_ns: time(self.runtime_samples),
            shown_ns: time(here),
        };
        coverage.explain(run);
        self.warn_of_gaps(run);
    }

    pub fn warn_of_gaps(&self, run: &mut Run) {
        if self.has_spilled {
            run.warn(Caveat::LiveFileFull);
        }
        if self.lost_children > 0 {
            run.warn(Caveat::ChildWithoutLiveFile);
        }
    }
}
