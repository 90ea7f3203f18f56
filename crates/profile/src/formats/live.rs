//! The file in which the runtime keeps its counts while a process runs.
//!
//! `docs/formats.md` has the layout, and `crates/runtime/src/layout.rs` writes it. The process may
//! be running or may have died at any instruction, so an entry without its kind is not yet there.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::Coverage;
use crate::{Amount, Metric, ModuleAddress, Run, Unit};

const MAGIC: &[u8; 8] = b"ARCPLIVE";
const VERSION: u32 = 1;
const HEADER_SIZE: usize = 128;
const ALIGNMENT: usize = 64;
const MODULE_ENTRY: u32 = 1;
const RECORDS_ENTRY: u32 = 2;
const RECORD_SIZE: usize = 40;
/// In place of a call site, this marks a record of samples.
const SAMPLE_SITE: u64 = 1;
/// Set in a record's address while its module is unloaded.
const RETIRED: u64 = 1 << 63;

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
}

#[derive(Debug)]
pub struct LiveModule {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub text: Range<ModuleAddress>,
    /// Whether it has samples or counted functions, rather than only callers.
    pub is_profiled: bool,
    bias: u64,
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
    bytes.starts_with(MAGIC)
}

/// What the gmon files of the same process image carry too.
pub fn process_token(header: &[u8]) -> Option<u64> {
    u64_at(header, 24)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn read(bytes: &[u8]) -> Result<LiveFile, Error> {
    match u32_at(bytes, 8) {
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
                let (number, module) = module(entry).ok_or(Error::Damaged(offset))?;
                numbers.insert(number, file.modules.len());
                file.modules.push(module);
            }
            (RECORDS_ENTRY, entry) => blocks.push(&entry[8..]),
            _ => return Err(Error::Damaged(offset)),
        }
        offset += size as usize;
    }
    for record in blocks.into_iter().flat_map(|block| block.chunks_exact(RECORD_SIZE)) {
        file.add_record(record, &numbers);
    }
    Ok(file)
}

/// `None` if the file is shorter than its header says.
fn header(bytes: &[u8]) -> Option<LiveFile> {
    (u64_at(bytes, 72)?.max(HEADER_SIZE as u64) <= bytes.len() as u64).then_some(())?;
    Some(LiveFile {
        has_spilled: u32_at(bytes, 12)? != 0,
        pid: u32_at(bytes, 16)?,
        frequency: u32_at(bytes, 20)?,
        cpu_ns: u64_at(bytes, 32)?,
        all_samples: u64_at(bytes, 40)?,
        lost_calls: u64_at(bytes, 48)?,
        lost_children: u64_at(bytes, 56)?,
        runtime_samples: u64_at(bytes, 64)?,
        ..LiveFile::default()
    })
}

fn module(entry: &[u8]) -> Option<(u32, LiveModule)> {
    let part =
        |offset: usize, length_at| entry.get(offset..)?.get(..u32_at(entry, length_at)? as usize);
    let module = LiveModule {
        bias: u64_at(entry, 16)?,
        text: ModuleAddress(u64_at(entry, 24)?)..ModuleAddress(u64_at(entry, 32)?),
        build_id: part(48, 40)?.to_vec(),
        path: OsStr::from_bytes(part(112, 44)?).into(),
        is_profiled: false,
    };
    Some((u32_at(entry, 8)?, module))
}

impl LiveFile {
    /// Passes over a record that is unused, or that counts calls which nobody asked for.
    fn add_record(&mut self, record: &[u8], numbers: &FxHashMap<u32, usize>) -> Option<()> {
        let place = |address: u64, number| {
            let module = *numbers.get(&number)?;
            Some(LivePlace {
                module,
                address: ModuleAddress(
                    (address & !RETIRED).wrapping_sub(self.modules[module].bias),
                ),
            })
        };
        let (site, count) = (u64_at(record, 0)?, u64_at(record, 16).filter(|&count| count > 0)?);
        let target = place(u64_at(record, 8)?, u32_at(record, 36)?)?;
        match site {
            SAMPLE_SITE => self.samples.push((target, count)),
            _ => self.arcs.push(LiveArc {
                site: place(site, u32_at(record, 32)?),
                callee: target,
                calls: count,
            }),
        }
        self.modules[target.module].is_profiled = true;
        Some(())
    }

    pub fn metric(&self) -> Metric {
        Metric {
            name: "cpu-clock".into(),
            unit: Unit::CpuNanoseconds,
            frequency: self.frequency,
            has_stacks: false,
        }
    }

    pub fn amount(&self, samples: u64) -> Amount {
        Amount {
            samples,
            weight: samples.saturating_mul(1_000_000_000 / u64::from(self.frequency.max(1))),
        }
    }

    pub fn describe_run(&self, run: &mut Run) {
        (run.cpu_ns, run.lost_calls) = (Some(self.cpu_ns), self.lost_calls);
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
            run.warn("Calls are missing: the runtime's file could not grow. Check the disk and `ulimit -f`.");
        }
        if self.lost_children > 0 {
            run.warn("Calls are missing: a forked child could not create the runtime's file.");
        }
    }
}
