//! The bytes of a file's debug sections, expanded or taken from the cache.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use memmap2::{Advice, MmapMut};
use object::{CompressedData, CompressedFileRange, CompressionFormat, Object, ObjectSection};

use crate::Binary;
use crate::binary::hexadecimal;
use crate::cache::{Bytes, Cache, LARGEST_ENTRY};
use crate::expansion::largest_expansion;

/// A smaller section is expanded as quickly as an entry is checked.
const SMALLEST_CACHED: u64 = 128 << 10;
const HUGE_PAGE: usize = 2 << 20;

pub enum Contents<'a> {
    InFile(&'a [u8]),
    Owned(Bytes),
}

impl Contents<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::InFile(bytes) => bytes,
            Self::Owned(bytes) => (**bytes).as_ref(),
        }
    }
}

/// Empty if the file has no such section, and `None` if it is damaged or too large to expand.
pub fn read<'a>(file: &'a Binary, name: &str) -> Option<Contents<'a>> {
    let parts = ranges(file, name)?.into_iter().map(|range| range.data(file.bytes()).ok());
    let mut parts: Vec<_> = parts.collect::<Option<_>>()?;
    parts.retain(|part| !part.data.is_empty());
    if let [only] = parts[..] {
        return expand(file, name, only);
    }
    let size = parts.iter().map(|part| part.uncompressed_size).fold(0, u64::saturating_add);
    (size <= largest_expansion(file.bytes())).then_some(())?;
    let mut joined = Vec::new();
    for part in parts {
        joined.extend_from_slice(expand(file, name, part)?.bytes());
    }
    Some(Contents::Owned(Box::new(joined)))
}

/// Whether the section is compressed, and too large for the cache to save the work of expanding it.
pub fn is_costly(file: &Binary, name: &str) -> bool {
    let is_large = |range: &CompressedFileRange| {
        range.format != CompressionFormat::None && range.uncompressed_size > LARGEST_ENTRY
    };
    ranges(file, name).is_some_and(|ranges| ranges.iter().any(is_large))
}

fn ranges(file: &Binary, name: &str) -> Option<Vec<CompressedFileRange>> {
    file.with_object(|object| {
        let Some(first) = object.section_by_name(name) else { return Some(Vec::new()) };
        // No linker joins a .dwo file's sections, of which each type unit has its own. Nothing
        // refers to a unit there by its offset, so they can be put end to end.
        let sections = match name {
            ".debug_info.dwo" | ".debug_types.dwo" => {
                object.sections().filter(|it| it.name_bytes() == first.name_bytes()).collect()
            }
            _ => vec![first],
        };
        sections.iter().map(|section| section.compressed_file_range().ok()).collect()
    })
}

fn expand<'a>(file: &Binary, name: &str, stored: CompressedData<'a>) -> Option<Contents<'a>> {
    if stored.format == CompressionFormat::None {
        return Some(Contents::InFile(stored.data));
    }
    let size = stored.uncompressed_size;
    (1..=largest_expansion(stored.data)).contains(&size).then_some(())?;
    if !(SMALLEST_CACHED..=LARGEST_ENTRY).contains(&size) {
        return decompress(stored).map(Contents::Owned);
    }
    // A build id alone would not do: `dwz`, `objcopy` and damage change a file and leave its id.
    let checksum = crc32fast::hash(stored.data);
    let build_id = &file.build_id()[..file.build_id().len().min(20)];
    let name = format!("{}-{checksum:08x}{name}", hexadecimal(build_id));
    // zlib ends with a checksum of what it expands to.
    let end = &stored.data[stored.data.len().saturating_sub(16)..];
    let key = format!("{name} {:?} {} {size} {end:?}", stored.format, stored.data.len());
    let cache = Cache::of_user();
    let bytes = cache.get(&name, key.as_bytes()).or_else(|| {
        decompress(stored).inspect(|bytes| cache.put(&name, key.as_bytes(), (**bytes).as_ref()))
    });
    bytes.map(Contents::Owned)
}

/// Memory of which the first `length` bytes are used.
struct Pages {
    memory: MmapMut,
    length: usize,
}

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        &self.memory[..self.length]
    }
}

fn decompress(stored: CompressedData) -> Option<Bytes> {
    let length = usize::try_from(stored.uncompressed_size).ok()?;
    if stored.format != CompressionFormat::Zlib || length < HUGE_PAGE / 4 {
        return Some(Box::new(stored.decompress().ok()?.into_owned()));
    }
    // Faulting small pages in would take half as long as filling them.
    let mut memory = MmapMut::map_anon(length.checked_next_multiple_of(HUGE_PAGE)?).ok()?;
    _ = memory.advise(Advice::HugePage);
    let mut decoder = ZlibDecoder::new(stored.data);
    decoder.read_exact(&mut memory[..length]).ok()?;
    // Only reading on to the end checks the checksum.
    (decoder.read(&mut [0]).ok()? == 0).then(|| Box::new(Pages { memory, length }) as Bytes)
}
