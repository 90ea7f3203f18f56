//! What the dynamic loader knows about the loaded modules.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::{ptr, slice};

use crate::layout::LONGEST_BUILD_ID;
use crate::sys;

const LOADED_SEGMENT: u32 = 1;
const NOTE_SEGMENT: u32 = 4;
const EXECUTABLE: u32 = 1;

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

/// The start of `struct dl_phdr_info`. A copy is valid while the module stays loaded.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LoadedObject {
    pub bias: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// Visits the modules until `visit` returns true. Never call it with our lock held: it takes the
/// loader's, under which profiled code may run and ask for ours.
pub fn each<F: FnMut(&LoadedObject) -> bool>(mut visit: F) {
    extern "C" fn forward<F: FnMut(&LoadedObject) -> bool>(
        object: &LoadedObject,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: it is the closure that `each` passed.
        (unsafe { &mut *visit.cast::<F>() })(object).into()
    }
    // SAFETY: the closure outlives the call.
    unsafe { sys::dl_iterate_phdr(forward::<F>, (&raw mut visit).cast()) };
}

/// The module whose text has the most in common with `range`.
pub fn intersecting(range: Range<usize>) -> Option<LoadedObject> {
    let (mut best, mut most) = (None, 0);
    each(|object| {
        let text = object.text();
        let [start, end] = [text.start, text.end].map(|address| address.wrapping_add(object.bias));
        let common = end.min(range.end).saturating_sub(start.max(range.start));
        if common > most {
            (best, most) = (Some(*object), common);
        }
        common == range.len()
    });
    best
}

pub fn containing(address: usize) -> Option<LoadedObject> {
    intersecting(address..address.saturating_add(1))
}

impl LoadedObject {
    /// Empty for the executable, and relative if the library was opened that way.
    pub fn name(&self) -> &[u8] {
        // SAFETY: the loader's names are C strings.
        if self.name.is_null() { b"" } else { unsafe { CStr::from_ptr(self.name) }.to_bytes() }
    }

    pub fn is_executable(&self) -> bool {
        const AT_PHDR: u64 = 3;
        self.name().is_empty() || self.segments.addr() as u64 == sys::getauxval(AT_PHDR)
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        // SAFETY: the loader gives the address and number of the module's program headers.
        let segments = unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) };
        segments.iter().filter(move |segment| segment.kind == kind)
    }

    /// The link-time span of its executable segments.
    pub fn text(&self) -> Range<usize> {
        let code = self.segments(LOADED_SEGMENT).filter(|segment| segment.flags & EXECUTABLE != 0);
        let ranges = code.map(|segment| segment.address..segment.address + segment.size);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// The link-time address of its first byte.
    pub fn start(&self) -> usize {
        self.segments(LOADED_SEGMENT).next().map_or(0, |segment| segment.address)
    }

    pub fn build_id(&self) -> &[u8] {
        const BUILD_ID: u32 = 3;
        self.note(b"GNU\0", BUILD_ID).filter(|id| id.len() <= LONGEST_BUILD_ID).unwrap_or_default()
    }

    pub fn note(&self, owner: &[u8], kind: u32) -> Option<&[u8]> {
        let is_mapped = |notes: &&Segment| {
            let holds = |loaded: &Segment| {
                loaded.address <= notes.address
                    && notes.address + notes.size <= loaded.address + loaded.size
            };
            self.segments(LOADED_SEGMENT).any(holds)
        };
        self.segments(NOTE_SEGMENT).filter(is_mapped).find_map(|segment| {
            let start = ptr::with_exposed_provenance(self.bias.wrapping_add(segment.address));
            // SAFETY: the segment lies inside a loaded one.
            find_note(
                unsafe { slice::from_raw_parts(start, segment.size) },
                segment.alignment,
                owner,
                kind,
            )
        })
    }
}

fn find_note<'a>(
    mut notes: &'a [u8],
    alignment: usize,
    owner: &[u8],
    kind: u32,
) -> Option<&'a [u8]> {
    let aligned = |offset: usize| offset.next_multiple_of(if alignment == 8 { 8 } else { 4 });
    loop {
        let word = |index: usize| {
            Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?) as usize)
        };
        let name_end = 12 + word(0)?;
        let content = aligned(name_end)..aligned(name_end) + word(1)?;
        if word(2)? == kind as usize && notes.get(12..name_end)? == owner {
            return notes.get(content);
        }
        notes = notes.get(aligned(content.end)..)?;
    }
}
