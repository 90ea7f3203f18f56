//! What the processes have mapped.

use std::rc::Rc;

use arcprof_linux::procfs::{MappedFile, holds_code_of};
use arcprof_profile::ModuleKind;
use arcprof_symbols::{Binary, RuntimeAddress};

use super::Collector;
use crate::images::{ImageId, Names};
use crate::processes::Mapping;

impl Collector {
    pub fn mapped(&mut self, mapped: &MappedFile) {
        self.add_mapping(mapped);
    }

    pub fn add_mapping(&mut self, mapped: &MappedFile) -> Option<Mapping> {
        let (start, end) = (mapped.addresses.start, mapped.addresses.end);
        (start < end).then_some(())?;
        if let Some(mapping) = self.moved_code(mapped) {
            return Some(mapping);
        }
        let image = self.images.of_mapping(mapped);
        let first = match &self.images.get(image).image.names {
            Names::Binary(binary) if !binary.has_code() => whole_code_segment(binary, end - start)?,
            Names::Binary(binary) => binary
                .address_of_mapping(mapped.offset, end - start)
                .map_or(mapped.offset.0, |at| at.0),
            Names::Missing(_) => mapped.offset.0,
            Names::Excerpts(_) | Names::Generated => start,
        };
        let space = &mut self.processes.entry(mapped.pid).or_default().space;
        let mapping = Mapping { end, image, bias: start.wrapping_sub(first) };
        Rc::make_mut(space).insert(start, mapping);
        Some(mapping)
    }

    /// Servers move their code to anonymous memory at its own address, to get huge pages for it.
    fn moved_code(&self, mapped: &MappedFile) -> Option<Mapping> {
        const HUGE_PAGE: u64 = 2 << 20;
        mapped.is_anonymous().then_some(())?;
        let &old = self.processes.get(&mapped.pid)?.space.mapping_at(mapped.addresses.start)?;
        let image = &self.images.get(old.image).image;
        let Names::Binary(binary) = &image.names else { return None };
        let text_end = image.module.text.end.0.wrapping_add(old.bias);
        (mapped.addresses.end <= text_end.checked_next_multiple_of(HUGE_PAGE)?).then_some(())?;
        // A library may have been unloaded, of which the kernel does not tell.
        let is_copy = |memory| holds_code_of(&memory, &mapped.addresses, binary, old.bias);
        let is_same = image.module.kind == ModuleKind::Executable
            || self.images.finder.memory(mapped.pid).is_some_and(is_copy);
        is_same.then_some(Mapping { end: mapped.addresses.end, ..old })
    }

    /// The image of the process's executable.
    pub fn program_of(&self, pid: u32) -> Option<ImageId> {
        let mut images = self.processes.get(&pid)?.space.images();
        images.find(|&id| self.images.get(id).image.module.kind == ModuleKind::Executable)
    }

    pub fn is_mapped(&self, pid: u32, address: RuntimeAddress) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.space.place(address).is_some())
    }
}

/// A debug file has lost its file offsets, so a mapping is placed by its length: the result is the
/// first address of the pages of the one code segment that fills it.
fn whole_code_segment(binary: &Binary, length: u64) -> Option<u64> {
    use object::{Object, ObjectSegment};
    binary.with_object(|object| {
        let code = object.segments().filter(|segment| segment.permissions().executable());
        let mut fitting = code.filter_map(|segment| {
            [1 << 12, 1 << 14, 1 << 16].into_iter().find_map(|page: u64| {
                let first = segment.address() / page * page;
                let end = segment.address().checked_add(segment.size())?;
                (end.checked_next_multiple_of(page)? - first == length).then_some(first)
            })
        });
        fitting.next().filter(|_| fitting.next().is_none())
    })
}
