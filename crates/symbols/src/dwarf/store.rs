//! The files that hold a module's DWARF, and the bytes of their sections.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use arcprof_profile::Caveat;
use gimli::{Dwarf, DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use object::Object;
use typed_arena::Arena;

use super::sections::{self, Contents};
use crate::cache::Bytes;
use crate::{Binary, DebugSearch};

pub type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// How much of the DWARF is wanted. Each section that is left out need not be decompressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Lines,
    Variables,
}

impl Detail {
    fn needs(self, section: SectionId) -> bool {
        use SectionId::*;
        match section {
            DebugMacro | DebugMacinfo | DebugNames => false,
            DebugLoc | DebugLocLists | DebugTypes => self == Self::Variables,
            _ => true,
        }
    }
}

/// Owns the bytes that the parsed DWARF points into.
pub struct Store {
    /// The module itself, beside which its other files may lie.
    pub module: Arc<Binary>,
    /// The file with `.debug_info`: the module, or its debug file.
    pub main: Arc<Binary>,
    pub search: DebugSearch,
    pub warnings: RefCell<Vec<Caveat>>,
    others: Arena<Binary>,
    decompressed: Arena<Bytes>,
}

impl Store {
    pub fn new(module: Arc<Binary>, main: Arc<Binary>, search: DebugSearch) -> Self {
        let (warnings, others, decompressed) = Default::default();
        Self { module, main, search, warnings, others, decompressed }
    }

    /// Notes why some lines or inlined functions cannot be named.
    pub fn warn(&self, problem: &str) {
        let path = self.module.path().display().to_string();
        let warning = Caveat::IncompleteLines { path, reason: problem.into() };
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            log::debug!("{warning}");
            warnings.push(warning);
        }
    }

    /// A missing file or section makes the rest look damaged, and is the better explanation.
    pub fn warn_of_damage(&self) {
        if self.warnings.borrow().is_empty() {
            let path = self.main.path().display();
            self.warn(&format!("the debug information in {path} is damaged"));
        }
    }

    /// The main file's DWARF, with the file that `dwz` made it share.
    pub fn dwarf(&self, detail: Detail) -> Dwarf<Reader<'_>> {
        let load = |file| self.load(file, detail, |section| Some(section.name()));
        let mut dwarf = load(&self.main);
        match self.search.shared_file(&self.main) {
            Ok(Some(shared)) => dwarf.set_sup(load(self.others.alloc(shared))),
            Ok(None) => {}
            Err(name) => self.warn(&format!(
                "its shared debug file {} was not found; name its folder with --debug-dir",
                name.display()
            )),
        }
        dwarf
    }

    /// The DWARF in each `.dwo` file that may be the one that a skeleton unit names.
    pub fn split_files<'a>(
        &'a self,
        folder: &[u8],
        name: &[u8],
        detail: Detail,
    ) -> impl Iterator<Item = Dwarf<Reader<'a>>> {
        let [folder, name] = [folder, name].map(|bytes| Path::new(OsStr::from_bytes(bytes)));
        let files = self.search.split_files(&self.module, folder, name);
        files.map(move |file| self.load(self.others.alloc(file), detail, SectionId::dwo_name))
    }

    /// Each `.dwp` file that may belong to the module.
    pub fn packages(&self) -> Vec<DwarfPackage<Reader<'_>>> {
        let packages = self.search.packages(&self.module, &self.main).filter_map(|file| {
            let file = &*self.others.alloc(file);
            let section = |id: SectionId| Ok::<_, gimli::Error>(self.section(file, id.dwo_name()));
            DwarfPackage::load(section, self.section(file, None)).ok()
        });
        packages.collect()
    }

    fn load<'a>(
        &'a self,
        file: &'a Binary,
        detail: Detail,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> Dwarf<Reader<'a>> {
        let section = |id| self.section(file, name(id).filter(|_| detail.needs(id)));
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(section(id)));
        dwarf
    }

    fn section<'a>(&'a self, file: &'a Binary, name: Option<&str>) -> Reader<'a> {
        let bytes = match name.map(|name| (name, sections::read(file, name))) {
            Some((_, Some(Contents::InFile(bytes)))) => bytes,
            Some((_, Some(Contents::Owned(bytes)))) => (**self.decompressed.alloc(bytes)).as_ref(),
            Some((name, None)) => {
                let path = file.path().display();
                self.warn(&format!("{name} in {path} is damaged, or too large to expand"));
                &[]
            }
            None => &[],
        };
        let little = file.with_object(|object| object.is_little_endian());
        EndianSlice::new(bytes, if little { RunTimeEndian::Little } else { RunTimeEndian::Big })
    }
}
