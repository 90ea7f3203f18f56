//! The words of a Go program as its runtime sees them, were it loaded where it was linked.

use arcprof_profile::ModuleAddress;
use object::{Object, ObjectSegment};

use crate::{Binary, dynamic};

pub(super) struct Image {
    pub word: u64,
    /// The pointers of a PIE, in order of address. Some linkers leave only zeros in their places.
    relocated: Vec<(u64, u64)>,
}

impl Image {
    pub fn new(binary: &Binary) -> Self {
        let mut relocated = Vec::new();
        dynamic::relocations(
            binary,
            |_| true,
            |relocation| {
                if let (None, Some(addend)) = (relocation.symbol, relocation.addend) {
                    relocated.push((relocation.slot, addend as u64));
                }
            },
        );
        relocated.sort_unstable();
        Self { word: if binary.with_object(|object| object.is_64()) { 8 } else { 4 }, relocated }
    }

    /// The word that is `index` words after `base`.
    pub fn word_at(&self, binary: &Binary, base: u64, index: u64) -> Option<u64> {
        let address = base.checked_add(index.checked_mul(self.word)?)?;
        match self.relocated.binary_search_by_key(&address, |(slot, _)| *slot) {
            Ok(found) => Some(self.relocated[found].1),
            Err(_) => binary.bytes_at(ModuleAddress(address), self.word).map(number),
        }
    }

    /// The addresses of the variables that hold `value`.
    pub fn holders<'a>(&'a self, binary: &'a Binary, value: u64) -> impl Iterator<Item = u64> {
        let relocated = self.relocated.iter().filter(move |(_, held)| *held == value);
        let variables = segments(binary).into_iter().filter(|segment| segment.is_writable);
        let stored = variables.flat_map(move |segment| {
            segment.positions(self.word, move |bytes| number(bytes) == value)
        });
        relocated.map(|(slot, _)| *slot).chain(stored)
    }
}

pub(super) struct Segment<'a> {
    address: u64,
    bytes: &'a [u8],
    is_writable: bool,
}

impl<'a> Segment<'a> {
    /// The addresses of the aligned groups of `size` bytes that pass `test`.
    pub fn positions(self, size: u64, test: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = u64> {
        let skipped = self.address.wrapping_neg() % size;
        let groups = self.bytes.get(skipped as usize..).unwrap_or_default();
        let found = groups.chunks_exact(size as usize).enumerate().filter(move |(_, it)| test(it));
        found.map(move |(index, _)| self.address.wrapping_add(skipped + index as u64 * size))
    }
}

pub(super) fn segments(binary: &Binary) -> Vec<Segment<'_>> {
    binary.with_object(|object| {
        let segments = object.segments().take(dynamic::MOST_SEGMENTS).filter_map(|segment| {
            let (address, is_writable) = (segment.address(), segment.permissions().writable());
            let bytes = binary.bytes_at(ModuleAddress(address), segment.file_range().1)?;
            Some(Segment { address, bytes, is_writable })
        });
        segments.collect()
    })
}

pub(super) fn u32_at(binary: &Binary, base: u64, offset: u64) -> Option<u32> {
    Some(number(binary.bytes_at(ModuleAddress(base.checked_add(offset)?), 4)?) as u32)
}

/// At most `longest` bytes from `address` on.
pub(super) fn bytes_from(binary: &Binary, address: u64, longest: usize) -> Option<&[u8]> {
    let offset = binary.offset_of(ModuleAddress(address))?;
    let rest = binary.bytes().get(usize::try_from(offset.0).ok()?..)?;
    Some(&rest[..rest.len().min(longest)])
}

fn number(little_endian: &[u8]) -> u64 {
    match (little_endian.first_chunk(), little_endian.first_chunk()) {
        (Some(long), _) => u64::from_le_bytes(*long),
        (_, short) => short.map_or(0, |short| u32::from_le_bytes(*short).into()),
    }
}
