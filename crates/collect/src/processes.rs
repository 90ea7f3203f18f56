//! The profiled processes as they are at one moment: their threads and what they have mapped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub use arcprof_linux::Task;
use arcprof_profile::{Labels, Module, ModuleAddress, ModuleKind, Thread};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::unwind::{Code, CodeMap, Detour};
use rustc_hash::FxHashMap;

use crate::batch::ImageAddress;
use crate::images::{ImageId, Images};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub end: u64,
    pub image: ImageId,
    /// What was added to the image's own addresses.
    pub bias: u64,
}

/// The executable mappings, by start. The kernel reports no unmapping, but nothing runs in an
/// unmapped range until a new mapping replaces it here.
#[derive(Clone, Default)]
pub struct AddressSpace(BTreeMap<u64, Mapping>);

impl AddressSpace {
    pub fn insert(&mut self, start: u64, new: Mapping) {
        let before_end = self.0.range(..new.end).rev();
        let overlapped: Vec<_> = before_end
            .take_while(|(_, old)| old.end > start)
            .map(|(&at, &old)| (at, old))
            .collect();
        for (old_start, old) in overlapped {
            self.0.remove(&old_start);
            if old_start < start {
                self.0.insert(old_start, Mapping { end: start, ..old });
            }
            if old.end > new.end {
                self.0.insert(new.end, old);
            }
        }
        self.0.insert(start, new);
    }

    /// Removes every mapping that has any of these addresses.
    pub fn remove_overlapping(&mut self, addresses: &Range<u64>) {
        self.0.retain(|&start, old| old.end <= addresses.start || addresses.end <= start);
    }

    pub fn place(&self, RuntimeAddress(address): RuntimeAddress) -> Option<ImageAddress> {
        let mapping = self.mapping_at(address)?;
        Some(ImageAddress {
            image: mapping.image,
            address: ModuleAddress(address.wrapping_sub(mapping.bias)),
        })
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        Some(mapping).filter(|mapping| address < mapping.end)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.0.values().map(|mapping| mapping.image)
    }
}

pub struct ProcessCode<'a> {
    pub space: &'a AddressSpace,
    pub images: &'a Images,
}

impl CodeMap for ProcessCode<'_> {
    fn code_at(&self, address: RuntimeAddress) -> Option<Code<'_>> {
        let place = self.space.place(address)?;
        let entry = self.images.get(place.image);
        Some(match &entry.unwind {
            Some(table) => Code::Module(table, place.address),
            None if entry.image.module.kind == ModuleKind::Generated => {
                let mut copies = entry.straight_code.iter();
                let from_here = copies.find_map(|(start, code)| {
                    code.get(address.0.checked_sub(*start)? as usize..).filter(|it| !it.is_empty())
                });
                from_here.map_or(Code::Generated, Code::Straight)
            }
            None => Code::Opaque,
        })
    }

    fn detour_at(&self, pc: RuntimeAddress) -> Option<Detour> {
        let holds = |original, address, module: &Module| {
            self.space.place(original).is_some_and(|place| {
                let image = &self.images.get(place.image).image.module;
                place.address == address
                    && (&image.text, &image.build_id) == (&module.text, &module.build_id)
            })
        };
        self.images.trampolines.as_ref()?.detour_at(pc, &holds)
    }
}

#[derive(Default)]
pub struct Process {
    /// Shared with its parent until either maps something.
    pub space: Rc<AddressSpace>,
    pub name: String,
    /// Empty until it is known.
    pub command_line: Arc<str>,
    pub command_line_attempts: u8,
    pub threads: FxHashMap<u32, ThreadState>,
    /// The generated code that it has from its parent, until it has an image of its own.
    pub inherited_code: Option<ImageId>,
}

#[derive(Default)]
pub struct ThreadState {
    pub name: Option<String>,
    pub has_exited: bool,
    /// Its index among the threads of the batch being collected.
    pub in_batch: Option<u32>,
    /// For its samples.
    pub labels: Option<Arc<Labels>>,
}

impl Process {
    pub fn describe(&mut self, Task { pid, tid }: Task) -> Thread {
        let name =
            self.threads.entry(tid).or_default().name.clone().unwrap_or_else(|| self.name.clone());
        Thread {
            pid,
            tid,
            name,
            process_name: self.name.clone(),
            command_line: self.command_line.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mapping_replaces_only_what_it_covers() {
        let mut space = AddressSpace::default();
        space.insert(100, Mapping { end: 200, image: 1, bias: 100 });
        space.insert(200, Mapping { end: 300, image: 2, bias: 0 });
        space.insert(120, Mapping { end: 130, image: 3, bias: 0 });
        space.insert(190, Mapping { end: 210, image: 4, bias: 0 });
        let at = |address| {
            space.place(RuntimeAddress(address)).map(|place| (place.image, place.address.0))
        };
        let found = [99, 119, 120, 130, 190, 210, 300].map(at);
        assert_eq!(
            found,
            [
                None,
                Some((1, 19)),
                Some((3, 120)),
                Some((1, 30)),
                Some((4, 190)),
                Some((2, 210)),
                None
            ]
        );
    }
}
