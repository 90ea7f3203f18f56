//! The entries of a BTF file, by id.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

/// A distribution's kernel has about 5 MiB.
pub const LARGEST_BTF: usize = 64 << 20;
/// The kernel's own limit is half of this.
const LONGEST_NAME: usize = 1024;
const MAGIC: [u8; 2] = 0xeb9f_u16.to_le_bytes();
const HEAD_SIZE: usize = 12;

pub mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FORWARD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

pub struct Btf {
    /// A module's ids and names go on from where the kernel's end.
    base: Option<Arc<Btf>>,
    bytes: Vec<u8>,
    /// Where each of its own entries starts.
    starts: Vec<u32>,
    names: Range<usize>,
    /// The name and the id of each of its own functions, structs and unions.
    definitions: Vec<(u32, u32)>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub id: u32,
    pub name: u32,
    pub kind: u32,
    /// Its meaning depends on the kind.
    pub flag: bool,
    /// A size in bytes, or the id of another entry.
    pub size_or_type: u32,
    /// What follows the head: members, parameters and the like.
    tail: &'a [u8],
}

impl<'a> Entry<'a> {
    fn read(id: u32, bytes: &'a [u8]) -> Result<Self> {
        let [name, info, size_or_type] = words(bytes).context("its types are cut short")?;
        let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
        let length = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
            kind::ARRAY => 12,
            kind::ENUM | kind::PROTOTYPE => 8 * count,
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 12 * count,
            kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
            _ => bail!("type {id} is of the unknown kind {kind}"),
        };
        let tail = bytes[HEAD_SIZE..].get(..length).context("its types are cut short")?;
        Ok(Self { id, name, kind, flag: info >> 31 == 1, size_or_type, tail })
    }

    /// Its tail, as items of `N` words.
    pub fn items<const N: usize>(self) -> impl Iterator<Item = [u32; N]> + use<'a, N> {
        self.tail.chunks_exact(4 * N).filter_map(words)
    }
}

fn words<const N: usize>(bytes: &[u8]) -> Option<[u32; N]> {
    Some(bytes.as_chunks().0.first_chunk::<N>()?.map(u32::from_le_bytes))
}

impl Btf {
    /// `base` is the kernel's, for that of a module.
    pub fn parse(bytes: Vec<u8>, base: Option<Arc<Btf>>) -> Result<Self> {
        ensure!(bytes.len() <= LARGEST_BTF, "it is larger than {} MiB", LARGEST_BTF >> 20);
        ensure!(bytes.starts_with(&MAGIC), "it is not little-endian BTF");
        let [_, header_size, types_at, types_size, names_at, names_size] =
            words(&bytes).context("its header is cut short")?.map(|word| word as usize);
        ensure!(bytes[2] == 1, "it has the unknown version {}", bytes[2]);
        let part = |at: usize, size: usize| {
            let range = header_size + at..header_size + at + size;
            (range.end <= bytes.len()).then_some(range).context("it is cut short")
        };
        let (mut types, names) = (part(types_at, types_size)?, part(names_at, names_size)?);
        let mut btf = Self { base, bytes, starts: Vec::new(), names, definitions: Vec::new() };
        while !types.is_empty() {
            let entry = Entry::read(btf.ids().end, &btf.bytes[types.clone()])?;
            let size = HEAD_SIZE + entry.tail.len();
            if matches!(entry.kind, kind::FUNCTION | kind::STRUCT | kind::UNION) {
                btf.definitions.push((entry.name, entry.id));
            }
            btf.starts.push(types.start as u32);
            types.start += size;
        }
        Ok(btf)
    }

    /// Of its own entries. 0 is `void`.
    fn ids(&self) -> Range<u32> {
        let first = self.base.as_ref().map_or(1, |base| base.ids().end);
        first..first + self.starts.len() as u32
    }

    pub(super) fn entry(&self, id: u32) -> Option<Entry<'_>> {
        match id.checked_sub(self.ids().start) {
            Some(index) => {
                Entry::read(id, &self.bytes[*self.starts.get(index as usize)? as usize..]).ok()
            }
            None => self.base.as_ref()?.entry(id),
        }
    }

    pub(super) fn own_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.ids().filter_map(|id| self.entry(id))
    }

    /// The only function, struct or union of that name. A module shares the kernel's types, but its
    /// functions are its own.
    pub(super) fn definition(&self, kind: u32, name: &str) -> Option<Entry<'_>> {
        let offsets = self.offsets_of(format!("{name}\0").as_bytes());
        let shared = self.base.iter().filter(|_| kind != kind::FUNCTION);
        let all = shared.flat_map(|base| &base.definitions).chain(&self.definitions);
        let named = all.filter(|(name, _)| offsets.binary_search(name).is_ok());
        let mut found = named.filter_map(|&(_, id)| self.entry(id)).filter(|it| it.kind == kind);
        found.next().filter(|_| found.next().is_none())
    }

    /// In order.
    fn offsets_of(&self, text: &[u8]) -> Vec<u32> {
        let base = self.base.as_ref().map(|base| (base.offsets_of(text), base.names.len()));
        let (mut offsets, first) = base.unwrap_or_default();
        let own = memchr::memmem::find_iter(&self.bytes[self.names.clone()], text);
        offsets.extend(own.map(|offset| (first + offset) as u32));
        offsets
    }

    /// Empty if there is none, or if it is damaged.
    pub(super) fn name(&self, offset: u32) -> &str {
        let offset = match &self.base {
            Some(base) if (offset as usize) < base.names.len() => return base.name(offset),
            base => offset as usize - base.as_ref().map_or(0, |base| base.names.len()),
        };
        let rest = self.bytes[self.names.clone()].get(offset..).unwrap_or_default();
        let length = memchr::memchr(0, &rest[..rest.len().min(LONGEST_NAME + 1)]).unwrap_or(0);
        str::from_utf8(&rest[..length]).unwrap_or_default()
    }

    /// Whether each CPU has its own copy of a variable of this name.
    pub(crate) fn is_per_cpu(&self, name: &str) -> bool {
        let sections = self
            .own_entries()
            .filter(|it| it.kind == kind::SECTION && self.name(it.name) == ".data..percpu");
        let mut variables = sections.flat_map(Entry::items).filter_map(|[id, _, _]| self.entry(id));
        variables.any(|variable| self.name(variable.name) == name)
    }
}
