//! Code that is no longer where its file is: moved to anonymous memory, or with its file deleted.

use std::ops::Range;

use arcprof_symbols::{Binary, FileOffset};
use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use super::{MappedFile, Memory, Region};

const LARGEST_IMAGE: u64 = 1 << 30;

/// Whether the process has the binary's code at these addresses, to which `bias` was added.
pub fn holds_code_of(memory: &Memory, addresses: &Range<u64>, binary: &Binary, bias: u64) -> bool {
    const COMPARED: u64 = 4096;
    let text = binary.text();
    let start = addresses.start.max(text.start.0.wrapping_add(bias));
    let end = addresses.end.min(text.end.0.wrapping_add(bias)).min(start.saturating_add(COMPARED));
    let address = arcprof_profile::ModuleAddress(start.wrapping_sub(bias));
    let code = binary.bytes_at(address, end.saturating_sub(start)).unwrap_or_default();
    let mut buffer = vec![0; code.len()];
    let found = memory.read(start, &mut buffer);
    // Patches may have changed a little of it.
    found.iter().zip(code).filter(|(found, code)| found == code).count() > code.len() * 7 / 8
}

impl Region {
    /// As `all_of`, but an anonymous copy that has taken the place of a file's code is that file's.
    pub fn code_of(tid: u32) -> Vec<Self> {
        let mut regions = Self::all_of(tid);
        let is_anonymous = |region: &Self| region.in_process(tid).is_anonymous();
        if regions.iter().any(is_anonymous) {
            let files =
                Vec::from_iter(Self::with_permission(tid, "").filter(|it| !is_anonymous(it)));
            for region in regions.iter_mut().filter(|region| is_anonymous(region)) {
                if let Some(copy) = region.as_copy(tid, &files) {
                    *region = copy;
                }
            }
        }
        regions
    }

    /// The file's data is still mapped above it, with no part of another file between.
    fn as_copy(&self, tid: u32, files: &[Self]) -> Option<Self> {
        let index = files.partition_point(|file| file.addresses.start < self.addresses.start);
        let above = files.get(index).filter(|above| above.inode != 0 && above.offset.0 > 0)?;
        let binary = Binary::open_as(&above.open(tid)?.0, above.plain_path()).ok()?;
        let parts =
            files.iter().filter(|file| (file.inode, &file.path) == (above.inode, &above.path));
        // A page at the edge of two segments has two addresses.
        let biases = parts.flat_map(|part| {
            let first = binary.address_of_mapping(part.offset, 1);
            first
                .map(|it| part.addresses.start.wrapping_sub(it.0))
                .into_iter()
                .chain(part.bias(&binary))
        });
        let memory = Memory::for_reading(tid).ok()?;
        let bias =
            { biases }.find(|&bias| holds_code_of(&memory, &self.addresses, &binary, bias))?;
        let text = binary.text().start;
        let to_start = self.addresses.start.wrapping_sub(bias).wrapping_sub(text.0);
        let offset = FileOffset(binary.offset_of(text)?.0.wrapping_add(to_start));
        Some(Self { addresses: self.addresses.clone(), offset, is_copy: true, ..above.clone() })
    }
}

impl MappedFile<'_> {
    /// What the process's memory holds of the file: its segments, without sections or static symbols.
    pub fn read_from_memory(&self) -> Option<Binary> {
        let all = Vec::from_iter(Region::with_permission(self.pid, ""));
        let index = all.iter().position(|it| it.addresses.contains(&self.addresses.start))?;
        let is_part = |it: &Region| it.inode != 0 && it.plain_path() == self.plain_path();
        is_part(&all[index]).then_some(())?;
        let first = all[..=index].iter().rfind(|it| is_part(it) && it.offset.0 == 0)?;
        let image = read_image(&Memory::for_reading(self.pid).ok()?, first.addresses.start)?;
        Binary::from_bytes(self.plain_path(), image).ok()
    }
}

/// `base` is where the ELF header is.
fn read_image(memory: &Memory, base: u64) -> Option<Vec<u8>> {
    let head = memory.array::<4096>(base).ok()?;
    let header = FileHeader64::<Endianness>::parse(&head[..]).ok()?;
    let order = header.endian().ok()?;
    let segments = header.program_headers(order, &head[..]).ok()?;
    let of_kind = |kind| segments.iter().filter(move |it| it.p_type(order) == kind);
    let first = of_kind(elf::PT_LOAD).next()?;
    let bias = base.wrapping_sub(first.p_vaddr(order).wrapping_sub(first.p_offset(order)));
    let in_file = |segment: &elf::ProgramHeader64<Endianness>| {
        let (offset, size) = segment.file_range(order);
        let end = offset.checked_add(size).filter(|&end| end <= LARGEST_IMAGE)?;
        Some(offset as usize..end as usize)
    };

    let mut image = Vec::new();
    for segment in of_kind(elf::PT_LOAD) {
        let part = in_file(segment)?;
        image.resize(image.len().max(part.end), 0);
        let length = part.len();
        let read = memory.read(segment.p_vaddr(order).wrapping_add(bias), &mut image[part]);
        (read.len() == length).then_some(())?;
    }
    // The section headers are not loaded.
    image.get_mut(0x28..0x30)?.fill(0);
    image.get_mut(0x3c..0x40)?.fill(0);
    // glibc has added the bias to the addresses among these entries. No size or flag is as large.
    for part in of_kind(elf::PT_DYNAMIC).filter_map(in_file) {
        for [_tag, value] in image.get_mut(part)?.as_chunks_mut::<8>().0.as_chunks_mut().0 {
            let linked = u64::from_ne_bytes(*value).checked_sub(bias);
            *value = linked.map_or(*value, u64::to_ne_bytes);
        }
    }
    Some(image)
}
