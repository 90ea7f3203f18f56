//! Every file of code that the traced processes have mapped.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use anyhow::{Context, Result};
use arcprof_linux::procfs::Region;
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::Gap;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use rustc_hash::FxHashMap;

use crate::scope::{Scope, Selection, Selector};

pub type FileIndex = usize;

/// The file of the command's own executable.
pub const EXECUTABLE: FileIndex = 0;

/// A link-time address in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: FileIndex,
    pub address: u64,
}

pub struct CodeFile {
    pub binary: Arc<Binary>,
    symbols: Option<ModuleSymbols>,
    /// The thread that has the symbols meanwhile.
    indexing: Option<JoinHandle<ModuleSymbols>>,
    pub selection: Option<Rc<Selection>>,
}

impl CodeFile {
    pub fn symbols(&mut self) -> &ModuleSymbols {
        let symbols = self.take_symbols();
        self.symbols.insert(symbols)
    }

    pub fn take_symbols(&mut self) -> ModuleSymbols {
        let load = || ModuleSymbols::load(self.binary.clone(), &DebugSearch::default());
        let indexed = || self.indexing.take()?.join().ok();
        self.symbols.take().or_else(indexed).unwrap_or_else(load)
    }

    /// Decompresses and indexes the debug information while the program runs.
    fn start_indexing(&mut self) {
        let Some(symbols) = self.symbols.take_if(|symbols| symbols.debug.is_some()) else { return };
        let start = self.binary.text().start;
        let index = move || {
            symbols.prepare([start]);
            symbols
        };
        self.indexing = std::thread::Builder::new().spawn(index).ok();
    }
}

pub struct Catalog {
    pub files: Vec<CodeFile>,
    pub selector: Selector,
    /// By path, inode and time of change; `None` for what is not a module.
    known: FxHashMap<(PathBuf, u64), (Option<SystemTime>, Option<FileIndex>)>,
    unreadable: Vec<PathBuf>,
    partly_mapped: BTreeSet<FileIndex>,
}

impl Catalog {
    pub fn new(scope: Scope) -> Self {
        let selector = Selector::new(scope);
        let (files, known, unreadable, partly_mapped) = Default::default();
        Self { files, selector, known, unreadable, partly_mapped }
    }

    pub fn binary(&self, file: FileIndex) -> &Binary {
        &self.files[file].binary
    }

    pub fn selection(&self, file: FileIndex) -> Option<Rc<Selection>> {
        self.files[file].selection.clone()
    }

    /// The program that a process runs. The first call must come before any to `open`.
    pub fn open_program(&mut self, tracee: Tracee) -> Result<FileIndex> {
        let link = PathBuf::from(format!("/proc/{}/exe", tracee.0));
        let context = || format!("cannot read {}; the program must be readable", link.display());
        let path = link.read_link().with_context(context)?;
        let regions = Region::all_of(tracee.0);
        let region = regions.iter().find(|region| region.path == path).with_context(context)?;
        self.open_from(Some(&link), region)?.with_context(context)
    }

    pub fn open(&mut self, tracee: Tracee, region: &Region) -> Result<Option<FileIndex>> {
        self.open_from(region.open(tracee.0).as_ref().map(|(source, _)| &**source), region)
    }

    fn open_from(&mut self, source: Option<&Path>, region: &Region) -> Result<Option<FileIndex>> {
        let path = region.plain_path();
        let key = (path.to_owned(), region.inode);
        let changed = source.and_then(|source| source.metadata().ok()?.modified().ok());
        if let Some(&(then, file)) = self.known.get(&key)
            && (changed == then || changed.is_none())
        {
            return Ok(file);
        }
        let binary = source.and_then(|source| Binary::open_as(source, path).ok());
        let file = binary.map(|binary| self.add(binary)).transpose()?;
        self.unreadable.extend(file.is_none().then(|| path.to_owned()));
        self.known.insert(key, (changed, file));
        Ok(file)
    }

    fn add(&mut self, binary: Binary) -> Result<FileIndex> {
        let index = self.files.len();
        let mut file =
            CodeFile { binary: Arc::new(binary), symbols: None, indexing: None, selection: None };
        file.selection = self.selector.select(&mut file, index == EXECUTABLE)?.map(Rc::new);
        if self.selector.is_everything() {
            file.start_indexing();
        }
        self.files.push(file);
        Ok(index)
    }

    pub fn note_partial_mapping(&mut self, file: FileIndex) {
        self.partly_mapped.extend(self.files[file].selection.is_some().then_some(file));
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
