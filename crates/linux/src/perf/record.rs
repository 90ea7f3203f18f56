//! One record, from a ring or from a file.

use std::borrow::Cow;
use std::ops::Range;

use arcprof_symbols::FileOffset;
use perf_event_open_sys::bindings::*;

use super::fields::Fields;
use crate::Task;
use crate::procfs::{FileIdentity, MappedFile};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Fields<'a>,
    /// In a file, of the record or of the compressed one that held it.
    pub offset: u64,
}

/// Whose code a record is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Kernel,
    User,
    /// A guest's or a hypervisor's.
    Other,
}

/// What the records between the samples say.
pub enum SideBand<'a> {
    Mapped(MappedFile<'a>),
    Named(Task, Cow<'a, str>),
    Started {
        parent: Task,
        child: Task,
    },
    Exited(Task),
    /// So many records did not fit in a buffer.
    Lost(u64),
    LostSamples(u64),
    Throttled {
        event_id: u64,
    },
    /// The kernel has made a function, or has freed one.
    KernelCode {
        name: Cow<'a, str>,
        addresses: Range<u64>,
        is_bpf: bool,
        is_freed: bool,
    },
    Other,
}

impl<'a> Record<'a> {
    /// Splits a record off the front, if it is all there.
    pub fn take(fields: &mut Fields<'a>) -> Option<Self> {
        let mut rest = *fields;
        let (kind, misc, size) = (rest.u32()?, rest.u16()?, rest.u16()?);
        let body = rest.take(size.checked_sub(8)?.into())?;
        *fields = rest;
        Some(Self { kind, misc, body, offset: 0 })
    }

    /// Without its header.
    pub fn size(&self) -> u64 {
        self.body.rest.len() as u64
    }

    /// Whether `misc` has this bit, whose meaning depends on the kind.
    pub fn is(&self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }

    pub fn mode(&self) -> Mode {
        match u32::from(self.misc) & PERF_RECORD_MISC_CPUMODE_MASK {
            PERF_RECORD_MISC_KERNEL => Mode::Kernel,
            PERF_RECORD_MISC_CPUMODE_UNKNOWN | PERF_RECORD_MISC_USER => Mode::User,
            _ => Mode::Other,
        }
    }

    /// `None` if it lacks fields.
    pub fn side_band(&self) -> Option<SideBand<'a>> {
        let mut body = self.body;
        Some(match self.kind {
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 => SideBand::Mapped(self.mapping()?),
            PERF_RECORD_COMM => SideBand::Named(body.task()?, body.text()),
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                let (pid, parent_pid) = (body.u32()?, body.u32()?);
                let child = Task { pid, tid: body.u32()? };
                let parent = Task { pid: parent_pid, tid: body.u32()? };
                match self.kind {
                    PERF_RECORD_FORK => SideBand::Started { parent, child },
                    _ => SideBand::Exited(child),
                }
            }
            PERF_RECORD_LOST => SideBand::Lost(body.after(8)?.u64()?),
            PERF_RECORD_LOST_SAMPLES => SideBand::LostSamples(body.u64()?),
            PERF_RECORD_THROTTLE => SideBand::Throttled { event_id: body.after(8)?.u64()? },
            PERF_RECORD_KSYMBOL => {
                let (start, size) = (body.u64()?, body.u32()?);
                let (kind, flags) = (u32::from(body.u16()?), u32::from(body.u16()?));
                SideBand::KernelCode {
                    name: body.text(),
                    addresses: start..start.saturating_add(size.into()),
                    is_bpf: kind == PERF_RECORD_KSYMBOL_TYPE_BPF,
                    is_freed: flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0,
                }
            }
            _ => SideBand::Other,
        })
    }

    fn mapping(&self) -> Option<MappedFile<'a>> {
        let mut body = self.body;
        let (task, start, length, offset) = (body.task()?, body.u64()?, body.u64()?, body.u64()?);
        let mut identity = FileIdentity::Unknown;
        if self.kind == PERF_RECORD_MMAP2 {
            let mut file = body.take(32)?;
            identity = if self.is(PERF_RECORD_MISC_MMAP_BUILD_ID) {
                FileIdentity::BuildId(file.rest[4..24].get(..file.rest[0].into())?.to_vec())
            } else {
                let (_device, number, generation) = (file.u64()?, file.u64()?, file.u64()?);
                FileIdentity::Inode { number, generation }
            };
        }
        let (addresses, offset) = (start..start.saturating_add(length), FileOffset(offset));
        Some(MappedFile { pid: task.pid, addresses, offset, path: body.path(), identity })
    }
}
