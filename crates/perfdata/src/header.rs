//! What a file says about its events, its machine and the builds that ran.
//!
//! A file keeps this in sections around the records. A pipe has it in records of its own.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use arcprof_linux::perf::{Fields, Mode, Record};
use arcprof_linux::tracepoint::EventFormat;
use arcprof_profile::Module;
use arcprof_symbols::Binary;
use rustc_hash::FxHashMap;

use crate::event::{Event, Events};
use crate::records::{self, Data, damaged, kind};
use crate::tracing_data;

const LITTLE_ENDIAN: &[u8] = b"PERFILE2";
const BIG_ENDIAN: &[u8] = b"2ELIFREP";
const FIRST_VERSION: &[u8] = b"PERFFILE";
const CLOCK_MONOTONIC: u32 = 1;
const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;
/// For the sections that are read whole, together.
const SECTION_BUDGET: u64 = 1 << 28;

mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_IDS: u64 = 2;
    pub const HOST_NAME: u64 = 3;
    pub const RELEASE: u64 = 4;
    pub const ARCHITECTURE: u64 = 6;
    pub const COMMAND: u64 = 11;
    pub const EVENT_NAMES: u64 = 12;
    pub const FOLDER: u64 = 24;
    pub const CLOCK: u64 = 29;
    pub const USED: [u64; 8] =
        [TRACING_DATA, CLOCK, BUILD_IDS, HOST_NAME, RELEASE, ARCHITECTURE, COMMAND, EVENT_NAMES];
}

/// perf's name for the kernel. In a mapping, the name of a symbol follows it.
pub const KERNEL_NAME: &str = Module::KERNEL_OF_PERF;

pub fn is_vmlinux(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"vmlinux"))
}

pub fn recognises(head: &[u8]) -> bool {
    [LITTLE_ENDIAN, BIG_ENDIAN, FIRST_VERSION].iter().any(|magic| head.starts_with(magic))
}

/// Strings are empty where the file does not say.
#[derive(Default)]
pub struct Header {
    pub data: Data,
    /// perf was killed, or is still writing.
    pub is_unfinished: bool,
    pub events: Events,
    pub host_name: String,
    pub release: String,
    pub architecture: String,
    pub command: Vec<String>,
    /// What turns a record's time into Unix time. Only `perf record -k` stores it.
    pub clock_offset_ns: Option<u64>,
    /// As with `perf record -k mono`, so that its times are those of a jitdump.
    pub has_monotonic_clock: bool,
    /// `None` where several builds ran under one path.
    build_ids: FxHashMap<PathBuf, Option<Vec<u8>>>,
    pub kernel_build_id: Vec<u8>,
    /// Each with the name of its group, until the events take them.
    tracepoints: Vec<(String, EventFormat)>,
}

struct Sections<'a> {
    file: &'a File,
    length: u64,
    is_big_endian: bool,
    budget: u64,
}

impl Sections<'_> {
    fn check(&self, offset: u64, size: u64) -> Result<()> {
        let (length, end) = (self.length, offset.saturating_add(size));
        ensure!(
            end <= length,
            "it is cut short, at {length} of {end} bytes; copy or record it again"
        );
        Ok(())
    }

    fn bytes(&mut self, offset: u64, size: u64) -> Result<Vec<u8>> {
        self.check(offset, size)?;
        let left = self.budget.checked_sub(size);
        self.budget = left.ok_or_else(|| damaged(offset, "headers above the limit of 256 MiB"))?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn words<const N: usize>(&mut self, offset: u64) -> Result<[u64; N]> {
        let bytes = self.bytes(offset, N as u64 * 8)?;
        let mut fields = self.fields(&bytes);
        Ok(std::array::from_fn(|_| fields.u64().unwrap_or(0)))
    }

    fn fields<'b>(&self, rest: &'b [u8]) -> Fields<'b> {
        Fields { rest, is_big_endian: self.is_big_endian }
    }
}

impl Header {
    pub fn read(file: &File) -> Result<Self> {
        let length = file.metadata()?.len();
        let mut sections = Sections { file, length, is_big_endian: false, budget: SECTION_BUDGET };
        let magic = sections.bytes(0, 8)?;
        ensure!(
            magic != FIRST_VERSION,
            "it is from a perf older than 3.4; record it with a newer one"
        );
        let is_big_endian = magic == BIG_ENDIAN;
        sections.is_big_endian = is_big_endian;
        let data = Data { bytes: PIPE_HEADER_SIZE..length, is_big_endian, is_open_ended: true };
        let mut header = Self { data, ..Self::default() };
        match sections.words(8)? {
            [PIPE_HEADER_SIZE] => header.read_pipe(&mut sections)?,
            [FILE_HEADER_SIZE] => header.read_sections(&mut sections)?,
            [size] => return Err(damaged(8, &format!("a header of {size} bytes"))),
        }
        ensure!(
            !header.events.list.is_empty(),
            "it is cut short before its events; copy or record it again"
        );
        for (group, format) in std::mem::take(&mut header.tracepoints) {
            header.events.describe_tracepoint(&group, &format);
        }
        Ok(header)
    }

    pub fn build_id(&self, path: &Path) -> Option<&[u8]> {
        self.build_ids.get(path)?.as_deref()
    }

    pub fn has_build(&self, binary: &Binary) -> bool {
        self.build_ids.values().flatten().any(|known| binary.has_build_id(known))
    }

    /// A pass of its own, since a build id may follow the mapping that needs it.
    fn read_pipe(&mut self, sections: &mut Sections) -> Result<()> {
        let data = Data { bytes: self.data.bytes.clone(), ..self.data };
        records::read(sections.file, &data, |record| {
            if let (kind::TRACING_DATA, Some(size)) = (record.kind, { record.body }.u32()) {
                let bytes = sections.bytes(record.offset + 8 + record.size(), size.into())?;
                let added = self.add_feature(feature::TRACING_DATA, sections.fields(&bytes));
                return added.ok_or_else(|| records::too_short(record));
            }
            self.add_record(record).ok_or_else(|| records::too_short(record))
        })?;
        Ok(())
    }

    fn add_record(&mut self, record: Record) -> Option<()> {
        const NAME_UPDATE: u64 = 2;
        let mut body = record.body;
        match record.kind {
            kind::ATTRIBUTES => self.events.add(Event::read(&mut body)?, body),
            kind::FEATURE => self.add_feature(body.u64()?, body)?,
            kind::BUILD_ID => self.add_build_id(record)?,
            kind::EVENT_UPDATE if body.u64()? == NAME_UPDATE => {
                let index = self.events.with_id(body.u64()?);
                if let Some(event) = index.and_then(|index| self.events.list.get_mut(index)) {
                    event.name = Some(body.text().into());
                }
            }
            _ => {}
        }
        Some(())
    }

    fn read_sections(&mut self, sections: &mut Sections) -> Result<()> {
        let [entry_size, table, table_size, start, size, _, _, features] = sections.words(16)?;
        let count = table_size.checked_div(entry_size).filter(|_| entry_size >= 80);
        sections.check(table, table_size)?;
        for index in 0..count.ok_or_else(|| damaged(16, "too small a size for an event"))? {
            let offset = table + index * entry_size;
            let attributes = sections.bytes(offset, entry_size - 16)?;
            let event = Event::read(&mut sections.fields(&attributes));
            let [ids, ids_size] = sections.words(offset + entry_size - 16)?;
            let ids = sections.bytes(ids, ids_size)?;
            let event = event.ok_or_else(|| damaged(offset, "an event of the wrong size"))?;
            self.events.add(event, sections.fields(&ids));
        }
        sections.check(start, size)?;
        // A 32-bit big-endian machine has the halves the other way round. Every file names its host.
        let is_swapped = sections.is_big_endian && features >> feature::HOST_NAME & 1 == 0;
        let features = if is_swapped { features.rotate_left(32) } else { features };
        if features >> feature::FOLDER & 1 == 1 {
            bail!("it is one part of a `perf record --threads` folder; record without --threads");
        }
        // perf fills in the size, and appends the features, as it ends.
        self.is_unfinished = size == 0;
        self.data.is_open_ended = self.is_unfinished;
        if self.is_unfinished {
            self.data.bytes.start = start;
            return Ok(());
        }
        self.data.bytes = start..start + size;
        let present = (0..64).filter(|number| features >> number & 1 == 1);
        for (number, entry) in present.zip((start + size..).step_by(16)) {
            let [offset, size] = sections.words(entry)?;
            sections.check(offset, size)?;
            if feature::USED.contains(&number) {
                let bytes = sections.bytes(offset, size)?;
                let added = self.add_feature(number, sections.fields(&bytes));
                added.ok_or_else(|| damaged(offset, "a header section that lacks fields"))?;
            }
        }
        Ok(())
    }

    fn add_feature(&mut self, number: u64, mut fields: Fields) -> Option<()> {
        match number {
            feature::TRACING_DATA => self.tracepoints.extend(tracing_data::formats(fields.rest)?),
            feature::HOST_NAME => self.host_name = fields.counted_text()?,
            feature::RELEASE => self.release = fields.counted_text()?,
            feature::ARCHITECTURE => self.architecture = fields.counted_text()?,
            feature::CLOCK => {
                let (_version, clock, unix_ns) = (fields.u32()?, fields.u32()?, fields.u64()?);
                self.has_monotonic_clock = clock == CLOCK_MONOTONIC;
                self.clock_offset_ns = Some(unix_ns.wrapping_sub(fields.u64()?));
            }
            feature::COMMAND => {
                self.command =
                    (0..fields.u32()?).map(|_| fields.counted_text()).collect::<Option<_>>()?;
            }
            feature::BUILD_IDS => {
                while !fields.rest.is_empty() {
                    self.add_build_id(Record::take(&mut fields)?)?;
                }
            }
            feature::EVENT_NAMES => {
                let (count, attributes_size) = (fields.u32()?, fields.u32()?);
                for position in 0..count as usize {
                    fields.take(attributes_size.into())?;
                    let (id_count, name) = (fields.u32()?, fields.counted_text()?);
                    let id = fields.take_words(id_count.into())?.u64();
                    let index = id.and_then(|id| self.events.with_id(id)).unwrap_or(position);
                    if let Some(event) = self.events.list.get_mut(index) {
                        event.name = Some(name);
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    fn add_build_id(&mut self, record: Record) -> Option<()> {
        const STATES_SIZE: u16 = 1 << 15;
        let mut body = record.body.after(4)?;
        let (padded, path) = (body.take(24)?.rest, body.path());
        let size = match record.misc & STATES_SIZE {
            // Older files pad the shorter kinds of id with zeros.
            0 => [8, 16].into_iter().find(|&size| padded[size..20].iter().all(|&byte| byte == 0)),
            _ => Some(usize::from(padded[20]).min(20)),
        };
        let id = padded[..size.unwrap_or(20)].to_vec();
        if record.mode() == Mode::Other || id.iter().all(|&byte| byte == 0) {
            return Some(());
        }
        // Where perf found a vmlinux, it lists the kernel under that path.
        if record.mode() == Mode::Kernel && (path == Path::new(KERNEL_NAME) || is_vmlinux(path)) {
            self.kernel_build_id = id.clone();
        }
        let known = self.build_ids.entry(path.into()).or_insert_with(|| Some(id.clone()));
        known.take_if(|known| *known != id);
        Some(())
    }
}
