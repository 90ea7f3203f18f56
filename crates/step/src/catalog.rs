//! The symbols of each file that the traced processes have mapped, and what is counted in it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use arcprof_collect::ThisMachine;
use arcprof_collect::images::{ImageId, Images};
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::Gap;
use arcprof_symbols::{Binary, DebugSearch};
use arcprof_tracer::{AddressSpace, Change, LoadedModule};
use rustc_hash::FxHashMap;

use crate::scope::{CodeFile, Scope, Selection, Selector};

pub const NEEDS_ROOT: &str = "a program that is unreadable or not dumpable needs root";

pub type FileIndex = usize;

/// The file of the command's own executable.
pub const EXECUTABLE: FileIndex = 0;

/// A link-time address in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress {
    pub file: FileIndex,
    pub address: u64,
}

pub struct Catalog {
    pub files: Vec<CodeFile>,
    pub selector: Selector,
    pub images: Images,
    by_image: FxHashMap<ImageId, FileIndex>,
    unreadable: BTreeSet<PathBuf>,
    partly_mapped: BTreeSet<FileIndex>,
}

impl Catalog {
    pub fn new(scope: Scope) -> Self {
        let selector = Selector::new(scope);
        let images = Images::new(Box::new(ThisMachine), DebugSearch::default());
        let (files, by_image, unreadable, partly_mapped) = Default::default();
        Self { files, selector, images, by_image, unreadable, partly_mapped }
    }

    pub fn binary(&self, file: FileIndex) -> &Binary {
        &self.files[file].binary
    }

    pub fn selection(&self, file: FileIndex) -> Option<Rc<Selection>> {
        self.files[file].selection.clone()
    }

    pub fn file_of(&self, module: &LoadedModule) -> FileIndex {
        self.by_image[&module.image]
    }

    pub fn selection_of(&self, module: &LoadedModule) -> Option<&Rc<Selection>> {
        self.files[self.file_of(module)].selection.as_ref()
    }

    pub fn place(&self, module: &LoadedModule, address: u64) -> FileAddress {
        FileAddress { file: self.file_of(module), address: module.link_address(address) }
    }

    /// The last byte of the instruction that ends at `after`, in a module that may just have gone.
    pub fn site_before(
        &self,
        space: &AddressSpace,
        gone: &[Rc<LoadedModule>],
        after: u64,
    ) -> Option<FileAddress> {
        let inside = after.checked_sub(1)?;
        let gone = gone.iter().find(|module| module.text.contains(&inside)).cloned();
        Some(self.place(&*gone.or_else(|| space.module_at(inside))?, inside))
    }

    /// For an engine that has itself seen a thread come to the loader's hook.
    pub fn at_loader_hook(
        &mut self,
        space: &AddressSpace,
        tracee: Tracee,
        hook: u64,
    ) -> Result<Change> {
        let change = space.at_loader_hook(tracee, hook, &mut self.images);
        self.note(tracee, &change).map(|()| change)
    }

    /// Comes before any other use of a change's modules.
    pub fn note(&mut self, tracee: Tracee, change: &Change) -> Result<()> {
        ensure!(!change.is_hidden, "cannot read the mappings of process {tracee}; {NEEDS_ROOT}");
        self.unreadable.extend(change.unreadable.iter().map(|it| it.plain_path().to_owned()));
        change.new.iter().try_for_each(|module| self.add(module).map(drop))?;
        for module in &change.partial {
            let file = self.add(module)?;
            self.partly_mapped.extend(self.files[file].selection.is_some().then_some(file));
        }
        Ok(())
    }

    /// The first must be the command's executable.
    pub fn add(&mut self, module: &LoadedModule) -> Result<FileIndex> {
        if let Some(&known) = self.by_image.get(&module.image) {
            return Ok(known);
        }
        let (index, mut file) = (self.files.len(), CodeFile::new(module.binary.clone()));
        file.selection = self.selector.select(&mut file, index == EXECUTABLE)?.map(Rc::new);
        if self.selector.is_everything() {
            file.start_indexing();
        }
        self.files.push(file);
        self.by_image.insert(module.image, index);
        Ok(index)
    }

    /// What may have been meant for the scope and was not counted.
    pub fn gaps(&self) -> Vec<Gap> {
        let Self { selector, unreadable, partly_mapped, .. } = self;
        let mut gaps: Vec<_> = selector.missing().cloned().map(Gap::NeverLoaded).collect();
        let ifuncs = selector.ifuncs.iter().cloned();
        gaps.extend(ifuncs.map(|(function, module)| Gap::Ifunc { function, module }));
        let unreadable = unreadable.iter().filter(|path| selector.searches(path, false));
        gaps.extend(unreadable.map(|path| Gap::Unreadable(path.display().to_string())));
        let name = |&file: &FileIndex| self.binary(file).describe().name().into_owned();
        gaps.extend(partly_mapped.iter().map(name).map(Gap::PartlyMapped));
        gaps
    }
}
