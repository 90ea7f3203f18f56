//! The modules that have counts, or calls into those that do.

use core::cell::Cell;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use arcprof_abi::link::Link;
use arcprof_abi::live::Header;
use arcprof_abi::text::{self, file_name};

use crate::instance::Instance;
use crate::loader::LoadedObject;
use crate::memory::Arena;
use crate::sys::{File, Result};
use crate::text::Text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// Known only as a caller, or not loaded.
    Idle,
    Watched,
    /// Its profile is finished, and further calls are not wanted.
    Stopped,
}

/// One build at one address. Loading it elsewhere makes another, with the same gmon file.
pub struct Module {
    next: Link<Module>,
    /// From 1.
    pub number: u32,
    pub bias: usize,
    /// Link-time addresses, as in `range`.
    pub text: Range<usize>,
    pub build_id: &'static [u8],
    pub path: &'static [u8],
    pub is_executable: bool,
    /// Tells apart the different modules that have one file name.
    pub ordinal: u32,
    name_hash: u64,
    is_loaded: AtomicBool,
    status: AtomicU8,
    /// What `monstartup` was given, or zeros.
    range: [AtomicUsize; 2],
    /// Who pauses and finishes it.
    pub served_by: Link<Instance>,
    /// The instance that is linked into it.
    pub instance: Link<Instance>,
    /// The live file that describes it. This and the rest are only used under the lock.
    pub described_in: Link<Header>,
    pub was_written: Cell<bool>,
    /// The last search for unloaded modules that found it.
    pub last_seen: Cell<u64>,
}

impl Module {
    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Acquire)
    }

    pub fn set_loaded(&self, is_loaded: bool) {
        self.is_loaded.store(is_loaded, Release);
    }

    pub fn status(&self) -> Status {
        match self.status.load(Acquire) {
            0 => Status::Idle,
            1 => Status::Watched,
            _ => Status::Stopped,
        }
    }

    pub fn set_status(&self, status: Status) {
        self.status.store(status as u8, Release);
    }

    pub fn range(&self) -> Option<Range<usize>> {
        Some(self.range[0].load(Relaxed)..self.range[1].load(Relaxed)).filter(|it| it.end != 0)
    }

    pub fn set_range(&self, range: Range<usize>) {
        self.range[0].store(range.start, Relaxed);
        self.range[1].store(range.end, Relaxed);
    }

    pub fn holds(&self, address: usize) -> bool {
        self.text.contains(&address.wrapping_sub(self.bias))
    }

    pub fn file_name(&self) -> &'static [u8] {
        file_name(self.path)
    }

    /// The link-time addresses that its histogram covers.
    pub fn sampled_range(&self) -> Range<usize> {
        self.range().unwrap_or(self.text.clone())
    }

    pub fn is(&self, object: &LoadedObject) -> bool {
        self.bias == object.bias
            && self.name_hash == text::hash(object.name())
            && self.is_build(object.build_id(), &object.text())
    }

    fn is_build(&self, build_id: &[u8], text: &Range<usize>) -> bool {
        self.build_id == build_id && self.text == *text
    }

    pub fn shares_file_with(&self, other: &Self) -> bool {
        self.path == other.path && self.is_build(other.build_id, &other.text)
    }

    pub fn is_served_by(&self, instance: &Instance) -> bool {
        self.served_by.get().is_some_and(|server| ptr::eq(server, instance))
    }
}

/// Newest first. Reading takes no lock.
pub struct Modules {
    first: Link<Module>,
}

impl Modules {
    pub fn all(&self) -> impl Iterator<Item = &'static Module> + use<> {
        self.first.chain(|module| &module.next)
    }

    pub fn loaded(&self) -> impl Iterator<Item = &'static Module> + use<> {
        self.all().filter(|module| module.is_loaded())
    }

    pub fn watched(&self) -> impl Iterator<Item = &'static Module> + use<> {
        self.all().filter(|module| module.status() == Status::Watched)
    }

    #[inline(never)]
    pub fn at(&self, address: usize) -> Option<&'static Module> {
        self.loaded().find(|module| module.holds(address))
    }

    pub fn last_number(&self) -> u32 {
        self.first.get().map_or(0, |newest| newest.number)
    }

    /// The entry for `object`, which is made unless it was loaded at this address before.
    pub fn entry(
        &self,
        object: &LoadedObject,
        header: Option<&Header>,
        arena: &Arena,
        scratch: &mut Text,
    ) -> Result<&'static Module> {
        if let Some(known) = self.all().find(|module| module.is(object)) {
            return Ok(known);
        }
        let (text, path) = (object.text(), arena.copy(absolute_path(object, scratch))?);
        let namesakes = || self.all().filter(|other| other.file_name() == file_name(path));
        let twin = namesakes()
            .find(|other| other.path == path && other.is_build(object.build_id(), &text));
        let next_ordinal = namesakes().map(|other| other.ordinal).max().unwrap_or(0) + 1;
        let module = Module {
            next: Link::empty(),
            number: 1 + header
                .map_or(self.last_number(), |it| it.last_module.fetch_add(1, Relaxed)),
            bias: object.bias,
            text,
            build_id: arena.copy(object.build_id())?,
            path,
            is_executable: object.is_executable(),
            ordinal: twin.map_or(next_ordinal, |twin| twin.ordinal),
            name_hash: text::hash(object.name()),
            is_loaded: false.into(),
            status: (Status::Idle as u8).into(),
            range: Default::default(),
            served_by: Link::empty(),
            instance: Link::empty(),
            described_in: Link::empty(),
            was_written: false.into(),
            last_seen: 0.into(),
        };
        let module = arena.keep(module)?;
        self.first.push(module, &module.next);
        Ok(module)
    }
}

/// The loader's name may be relative to a folder that the host has left; the kernel's is not.
fn absolute_path<'a>(object: &'a LoadedObject, line: &'a mut Text) -> &'a [u8] {
    let address = object.text().start.wrapping_add(object.bias);
    let mut covers = |line: &[u8]| {
        let mut bounds = line.splitn(2, |&byte| byte == b'-').map(|bound| text::number(bound, 16));
        (bounds.next().unwrap_or(0)..bounds.next().unwrap_or(0)).contains(&address)
    };
    let name = object.name();
    if name.starts_with(b"/")
        || name == b"linux-vdso.so.1"
        || !File::for_reading(c"/proc/self/maps")
            .is_ok_and(|maps| line.set_to_line(&maps, &mut covers))
    {
        return name;
    }
    let line = line.bytes();
    let path = line
        .iter()
        .position(|&byte| byte == b'/')
        .and_then(|start| line.get(start..))
        .unwrap_or(name);
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}
