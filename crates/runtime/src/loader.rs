//! What the dynamic loader knows about the loaded modules.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::{ptr, slice};

use arcprof_abi::elf::{NOTE_OWNER, PT_LOAD, PT_NOTE, Segment, find_note};
use arcprof_abi::live::LONGEST_BUILD_ID;

use crate::libc;

const EXECUTABLE: u32 = 1;

/// The start of `struct dl_phdr_info`. A copy is valid while the module stays loaded.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LoadedObject {
    pub bias: usize,
    pub name: *const c_char,
    pub segments: *const Segment,
    pub segment_count: u16,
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
    unsafe { libc::dl_iterate_phdr(forward::<F>, (&raw mut visit).cast()) };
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
        const AT_PHDR: usize = 3;
        self.name().is_empty() || self.segments.addr() == libc::auxiliary(AT_PHDR)
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        // SAFETY: the loader gives the address and number of the module's program headers.
        let segments = unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) };
        segments.iter().filter(move |segment| segment.kind == kind)
    }

    /// The link-time span of its executable segments.
    pub fn text(&self) -> Range<usize> {
        let code = self.segments(PT_LOAD).filter(|segment| segment.flags & EXECUTABLE != 0);
        let ranges = code.map(|segment| segment.address..segment.address + segment.size);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// The link-time address of its first byte.
    pub fn start(&self) -> usize {
        self.segments(PT_LOAD).next().map_or(0, |segment| segment.address)
    }

    pub fn build_id(&self) -> &[u8] {
        const BUILD_ID: u32 = 3;
        self.note(b"GNU\0", BUILD_ID).filter(|id| id.len() <= LONGEST_BUILD_ID).unwrap_or_default()
    }

    /// The address that one of the runtime's own notes leads to.
    pub fn own_note(&self, kind: u32) -> Option<usize> {
        let note = self.note(NOTE_OWNER, kind)?;
        let distance = i32::from_ne_bytes(*note.first_chunk()?);
        Some(note.as_ptr().addr().wrapping_add_signed(distance as isize))
    }

    fn note(&self, owner: &[u8], kind: u32) -> Option<&[u8]> {
        let is_mapped = |notes: &&Segment| {
            let holds = |loaded: &Segment| {
                loaded.address <= notes.address
                    && notes.address + notes.size <= loaded.address + loaded.size
            };
            self.segments(PT_LOAD).any(holds)
        };
        self.segments(PT_NOTE).filter(is_mapped).find_map(|segment| {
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
