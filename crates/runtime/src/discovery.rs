//! How an instance finds the shared state, although all its symbols are hidden.
//!
//! Each instance has an ELF note that points to it. When the last one is unloaded it leaves a
//! marker, an empty mapping whose name holds the address, so that a reloaded library adds to its counts.

use core::ptr;

use arcprof_abi::elf::{LINKED_NOTE, SHARED_NOTE};
use arcprof_abi::text;

use crate::instance::{Instance, THIS};
use crate::memory::{self, Zeroed};
use crate::process::{Process, State};
use crate::sys::{self, File};
use crate::text::Text;
use crate::{IS_SHARED, environment, loader};

/// Instances share state only if they lay it out alike, so build.rs derives this from the source
/// and the compiler.
const LAYOUT: &[u8] = match option_env!("ARCPROF_RUNTIME_LAYOUT") {
    Some(digits) => digits.as_bytes(),
    None => b"0",
};
const NOTE_KIND: u32 = text::hash(LAYOUT) as u32 | 1 << 31;

core::arch::global_asm!(
    ".pushsection .note.arcprof, \"a\", %note",
    ".balign 4",
    ".long 8, 4, {kind}",
    ".asciz \"arcprof\"",
    ".hidden {this}",
    ".long {this} - .",
    ".long 8, 4, {lasting_kind}",
    ".asciz \"arcprof\"",
    ".hidden {folder}",
    ".long {folder} - .",
    ".popsection",
    lasting_kind = const if IS_SHARED { SHARED_NOTE } else { LINKED_NOTE },
    folder = sym environment::folder_for_other_instances,
    kind = const NOTE_KIND,
    this = sym THIS,
);

// SAFETY: it holds an integer and bytes.
unsafe impl Zeroed for Text {}

pub fn find_process() -> Option<&'static Process> {
    let mut found = None;
    loader::each(|object| {
        found = object.own_note(NOTE_KIND).and_then(|address| {
            // SAFETY: the note points to an instance of this layout, which the loader keeps mapped meanwhile.
            unsafe { &*ptr::with_exposed_provenance::<Instance>(address) }.process.get()
        });
        found.is_some()
    });
    // Nothing was unloaded before a preloaded instance starts.
    if IS_SHARED { found } else { found.or_else(follow_marker) }
}

fn marker_name(name: &mut Text) -> &mut Text {
    name.push(b"arcprof-").push(LAYOUT).push(b"@")
}

fn follow_marker() -> Option<&'static Process> {
    let address = memory::with_scratch(2, |texts: &mut [Text]| {
        let [name, line] = texts else { return Ok(None) };
        let name = marker_name(name.set(b"/memfd:")).bytes();
        let address = |line: &[u8]| {
            Some(text::number(
                line.get(line.iter().position(|&byte| byte == b'/')?..)?.strip_prefix(name)?,
                10,
            ))
        };
        let maps = File::for_reading(c"/proc/self/maps")?;
        let is_found = line.set_to_line(&maps, &mut |line| address(line).is_some());
        Ok(address(line.bytes()).filter(|_| is_found))
    });
    // SAFETY: only `leave_marker` makes such a name, and the state is never unmapped.
    address.ok()?.map(|address| unsafe { &*ptr::with_exposed_provenance(address) })
}

pub fn leave_marker(process: &Process, state: &mut State) {
    const CLOSE_ON_EXEC: usize = 1;
    const PRIVATE: usize = 2;
    if core::mem::replace(&mut state.has_marker, true) {
        return;
    }
    let name = marker_name(state.scratch[0].set(b"")).push_number(sys::at(process) as u64);
    // SAFETY: the name ends in a NUL, and the mapping is new and cannot be accessed.
    _ = name.as_path().and_then(|name| unsafe {
        let file = File(sys::call(sys::MEMFD_CREATE, [sys::at(name), CLOSE_ON_EXEC])?);
        sys::call(sys::MMAP, [0, 1, 0, PRIVATE, file.0])
    });
}
