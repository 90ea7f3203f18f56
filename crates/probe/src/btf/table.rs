//! The entries of a BTF file, by id.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use arcprof_profile::text;
use rustc_hash::FxBuildHasher;

/// A distribution's kernel has about 5 MiB.
pub const LARGEST_BTF: usize = 64 << 20;
/// The kernel's own limit. A module's count includes the kernel's.
pub(super) const MOST_TYPES: u32 = 0xf_ffff;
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
    /// A hash of the name, and the id, of each of its own functions, structs and unions, in order.
    definitions: OnceLock<Vec<(u64, u32)>>,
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
    /// Of its members, enumerators or parameters.
    pub count: usize,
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
        Ok(Self { id, name, kind, flag: info >> 31 == 1, size_or_type, count, tail })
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
    pub fn parse(bytes: &[u8], base: Option<Arc<Btf>>) -> Result<Self> {
        ensure!(bytes.len() <= LARGEST_BTF, "it is larger than {} MiB", LARGEST_BTF >> 20);
        ensure!(bytes.starts_with(&MAGIC), "it is not little-endian BTF");
        let [_, header_size, types_at, types_size, names_at, names_size] =
            words(bytes).context("its header is cut short")?.map(|word| word as usize);
        ensure!(bytes[2] == 1, "it has the unknown version {}", bytes[2]);
        let part = |at: usize, size: usize| {
            let range = header_size + at..header_size + at + size;
            (range.end <= bytes.len()).then_some(range).context("it is cut short")
        };
        let (mut types, names) = (part(types_at, types_size)?, part(names_at, names_size)?);
        let (first, mut starts) = (base.as_ref().map_or(1, |base| base.ids().end), Vec::new());
        while !types.is_empty() {
            let id = first + starts.len() as u32;
            ensure!(id <= MOST_TYPES, "it has more than {} types", text::count(MOST_TYPES.into()));
            starts.push(types.start as u32);
            types.start += HEAD_SIZE + Entry::read(id, &bytes[types.clone()])?.tail.len();
        }
        Ok(Self { base, bytes: bytes.into(), starts, names, definitions: OnceLock::new() })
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

    fn own_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.ids().filter_map(|id| self.entry(id))
    }

    /// The only function, struct or union of that name. A module shares the kernel's types, but its
    /// functions are its own.
    pub(super) fn definition(&self, kind: u32, name: &str) -> Option<Entry<'_>> {
        let shared = self.base.as_deref().filter(|_| kind != kind::FUNCTION);
        let all = shared.into_iter().chain([self]).flat_map(|btf| btf.own_definitions(kind, name));
        let mut found = all.filter(|it| it.kind == kind && self.name(it.name) == name);
        found.next().filter(|_| found.next().is_none())
    }

    /// With any others that have the same hash.
    fn own_definitions(&self, kind: u32, name: &str) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        let hash = |kind: u32, name: &str| FxBuildHasher.hash_one((kind, name));
        let all = self.definitions.get_or_init(|| {
            let defined = self
                .own_entries()
                .filter(|it| matches!(it.kind, kind::FUNCTION | kind::STRUCT | kind::UNION))
                .map(|it| (it, self.name(it.name)))
                .filter(|(_, name)| !name.is_empty());
            let mut all = Vec::from_iter(defined.map(|(it, name)| (hash(it.kind, name), it.id)));
            all.sort_unstable();
            all
        });
        let wanted = hash(kind, name);
        let rest = all[all.partition_point(|it| it.0 < wanted)..].iter();
        rest.take_while(move |it| it.0 == wanted).filter_map(|&(_, id)| self.entry(id))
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
    pub fn is_per_cpu(&self, name: &str) -> bool {
        let sections = self
            .own_entries()
            .filter(|it| it.kind == kind::SECTION && self.name(it.name) == ".data..percpu");
        let mut variables = sections.flat_map(Entry::items).filter_map(|[id, _, _]| self.entry(id));
        variables.any(|variable| self.name(variable.name) == name)
    }
}
