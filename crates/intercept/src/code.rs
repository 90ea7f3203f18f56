//! A process's code, as the patcher has seen it being mapped.

use std::cell::RefCell;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use arcprof_linux::procfs::Region;
use arcprof_patcher::{File, Loaded};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::DataNames;
use arcprof_symbols::unwind::{Code, CodeMap, UnwindTable};
use arcprof_symbols::{DebugSearch, RuntimeAddress, demangle};
use rustc_hash::FxHashMap;

/// By the patcher's numbers, which all processes share.
pub struct Files {
    search: DebugSearch,
    known: FxHashMap<usize, Known>,
}

struct Known {
    file: Arc<File>,
    unwind: UnwindTable,
    variables: Option<DataNames>,
}

/// The modules of a process at one time.
#[derive(Default)]
pub struct Layout {
    pub number: u32,
    /// The latest first.
    modules: Vec<Arc<Loaded>>,
    /// Parts of them that are mapped a second time, as V8's builtins are: the file and the bias.
    copies: RefCell<Vec<(Range<u64>, usize, u64)>>,
}

impl Layout {
    pub fn new(number: u32, modules: Vec<Arc<Loaded>>, files: &mut Files) -> Self {
        for Loaded { file, .. } in modules.iter().map(Arc::as_ref) {
            files.known.entry(file.index).or_insert_with(|| Known {
                file: file.clone(),
                unwind: UnwindTable::new(file.binary.clone(), files.search.clone()),
                variables: None,
            });
        }
        Self { number, modules, copies: RefCell::default() }
    }

    /// The file's number, and the link-time address.
    pub fn place(&self, address: u64) -> Option<(usize, ModuleAddress)> {
        let module = self.modules.iter().find(|module| module.span().contains(&address));
        let (file, bias) = module.map(|it| (it.file.index, it.bias)).or_else(|| {
            let copies = self.copies.borrow();
            copies.iter().find(|it| it.0.contains(&address)).map(|&(_, file, bias)| (file, bias))
        })?;
        Some((file, ModuleAddress(address.wrapping_sub(bias))))
    }

    fn add_copy(&self, region: &Region) -> Option<()> {
        let mut files = self.modules.iter().map(|module| &module.file);
        let file =
            files.find(|it| it.binary.metadata().is_some_and(|it| it.ino() == region.inode))?;
        self.copies.borrow_mut().push((
            region.addresses.clone(),
            file.index,
            region.bias(&file.binary)?,
        ));
        Some(())
    }
}

impl Files {
    pub fn new(search: DebugSearch) -> Self {
        Self { search, known: FxHashMap::default() }
    }

    /// The number must come from a layout.
    pub fn get(&self, number: usize) -> &File {
        &self.known[&number].file
    }

    /// Such as `table` or `table+0x28`.
    pub fn variable_at(&mut self, (file, address): (usize, ModuleAddress)) -> Option<String> {
        let Known { file, variables, .. } = self.known.get_mut(&file)?;
        let variable =
            variables.get_or_insert_with(|| DataNames::read(&file.binary)).variable(address)?;
        Some(match (demangle(&variable.name), address.0 - variable.start.0) {
            (name, 0) => name.into(),
            (name, offset) => format!("{name}+{offset:#x}"),
        })
    }
}

/// Of a thread that stands still.
pub struct ThreadCode<'a> {
    pub files: &'a Files,
    pub layout: &'a Layout,
    pub tid: u32,
}

impl CodeMap for ThreadCode<'_> {
    fn code_at(&self, RuntimeAddress(address): RuntimeAddress) -> Option<Code<'_>> {
        if self.layout.place(address).is_none() {
            let region = Region::at(self.tid, address)?;
            if region.in_process(self.tid).is_anonymous() {
                return Some(Code::Generated);
            }
            if self.layout.add_copy(&region).is_none() {
                return Some(Code::Opaque);
            }
        }
        let (file, address) = self.layout.place(address)?;
        let Known { file, unwind, .. } = &self.files.known[&file];
        file.module.text.contains(&address).then_some(Code::Module(unwind, address))
    }
}
