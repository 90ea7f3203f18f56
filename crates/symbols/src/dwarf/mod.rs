//! A module's DWARF: the lines and inlined functions at an address.

mod declaration;

use std::borrow::Cow;
use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use gimli::{EndianSlice, RunTimeEndian, SectionId};
use object::Object;
use typed_arena::Arena;

pub use declaration::Declaration;

use crate::Binary;

pub type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// Owns the bytes that the parsed DWARF points into.
struct Store {
    binary: Arc<Binary>,
    decompressed: Arena<Vec<u8>>,
}

impl Store {
    fn section<'a>(&'a self, binary: &'a Binary, name: &str) -> Reader<'a> {
        let bytes = match binary.section(name) {
            Some((_, Cow::Borrowed(bytes))) => bytes,
            Some((_, Cow::Owned(bytes))) => self.decompressed.alloc(bytes),
            None => &[][..],
        };
        let little = binary.with_object(|object| object.is_little_endian());
        EndianSlice::new(bytes, if little { RunTimeEndian::Little } else { RunTimeEndian::Big })
    }
}

type Context<'a> = addr2line::Context<Reader<'a>>;

self_cell::self_cell!(
    struct Parsed {
        owner: Store,
        #[not_covariant]
        dependent: Context,
    }
);

pub struct DebugInfo(Parsed);

/// One function at an address, and the line that it has reached.
pub struct SourceFrame<'a> {
    pub file: Option<&'a str>,
    pub line: u32,
    /// The same for all the addresses of one function, or of one inlined copy.
    pub key: Option<(usize, usize)>,
    /// Reads the function's name and declaration, which is worth caching by `key`.
    pub declaration: &'a dyn Fn() -> Declaration,
}

impl DebugInfo {
    /// `None` if the file has no DWARF, or none that can be read.
    pub fn load(binary: Arc<Binary>) -> Option<Self> {
        binary.has_section(".debug_info").then_some(())?;
        let parsed = Parsed::try_new(Store { binary, decompressed: Arena::new() }, |store| {
            // These are large, and tell nothing about lines.
            let unused = [
                SectionId::DebugLoc,
                SectionId::DebugLocLists,
                SectionId::DebugMacro,
                SectionId::DebugMacinfo,
            ];
            let section = |id: SectionId| {
                store.section(&store.binary, if unused.contains(&id) { "-" } else { id.name() })
            };
            Context::from_dwarf(gimli::Dwarf::load(|id| Ok::<_, gimli::Error>(section(id)))?)
        });
        parsed.ok().map(Self)
    }

    /// Visits the frames at `address`, innermost first. Damaged DWARF yields fewer or none.
    pub fn frames(&self, address: ModuleAddress, mut visit: impl FnMut(SourceFrame)) {
        self.0.with_dependent(|_, context| {
            let Some(unit) = context.find_dwarf_and_unit(address.0).skip_all_loads() else {
                return;
            };
            let Ok(mut frames) = context.find_frames(address.0).skip_all_loads() else { return };
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().map(|function| function.name);
                visit(SourceFrame {
                    file: frame.location.as_ref().and_then(|location| location.file),
                    line: frame.location.as_ref().and_then(|location| location.line).unwrap_or(0),
                    key: frame
                        .dw_die_offset
                        .map(|offset| (std::ptr::from_ref(unit.unit).addr(), offset.0)),
                    declaration: &|| Declaration::read(unit, frame.dw_die_offset, name),
                });
            }
        });
    }
}
