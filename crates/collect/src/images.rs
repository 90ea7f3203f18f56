//! The files behind the mappings of the profiled processes.
//!
//! Each is opened as soon as it is mapped, so a later rebuild or deletion changes nothing.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use arcprof_linux::procfs::{FileIdentity, MappedFile, Memory};
use arcprof_profile::{Module, ModuleAddress, ModuleKind, SymbolQuality};
use arcprof_symbols::generated::Format;
use arcprof_symbols::table::Symbol;
use arcprof_symbols::unwind::{Detour, Exit, UnwindTable};
use arcprof_symbols::{Binary, DebugSearch, RuntimeAddress, kernel};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code_lists::{CodeLists, ListPath};
pub use crate::image_id::ImageId;

/// The file name by which the shared runtime is known in a process.
pub const RUNTIME_NAME: &str = "libarcprof.so";

/// What a [`Finder`] makes of a mapping.
pub enum Found {
    Binary(Arc<Binary>),
    /// The file that was mapped cannot be had, for this reason.
    Missing(String),
    /// No ELF file is behind it.
    Generated,
}

/// Where the files of a recording are.
pub trait Finder {
    fn find(&mut self, mapped: &MappedFile) -> Found;

    /// Whether the samples are of the kernel that runs now. Otherwise the source lists its parts.
    fn has_running_kernel(&self) -> bool {
        false
    }

    /// `None` unless the process still runs, with a main thread of this name.
    fn command_line(&self, _pid: u32, _name: &str) -> Option<String> {
        None
    }

    /// Where a JIT compiler in this process lists its code.
    fn perf_map(&self, pid: u32) -> Option<ListPath>;

    /// The same for the dump that one has mapped.
    fn jitdump(&self, mapped: &MappedFile) -> Option<ListPath>;

    /// `None` unless the process still runs.
    fn memory(&self, _pid: u32) -> Option<Memory> {
        None
    }
}

/// Whether a process has that address of that module at this one.
pub type Holds<'a> = &'a dyn Fn(RuntimeAddress, ModuleAddress, &Module) -> bool;

/// The code that arcprof has added to any of the processes.
pub trait Trampolines {
    fn detour_at(&self, pc: RuntimeAddress, holds: Holds) -> Option<Detour>;
}

pub type Excerpts = Arc<dyn Fn(&[ModuleAddress]) -> Vec<Symbol> + Send + Sync>;

/// Where an image's names come from.
#[derive(Clone)]
pub enum Names {
    Binary(Arc<Binary>),
    Missing(String),
    /// A list from which only the symbols around the sampled addresses are taken.
    Excerpts(Excerpts),
    /// One process's JIT compiler lists them.
    Generated,
}

/// The module of all generated code.
pub fn generated_module(symbols: SymbolQuality) -> Module {
    Module { path: "[jit]".into(), kind: ModuleKind::Generated, symbols, ..Module::default() }
}

#[derive(Clone)]
pub struct Image {
    pub module: Module,
    pub names: Names,
}

impl Image {
    /// Gives a part of the kernel the names and lines of its file, if one is found that fits.
    pub(crate) fn seek_kernel_file(&mut self, search: &DebugSearch) {
        let Self { module, names } = self;
        if module.kind != ModuleKind::Kernel
            || module.text.is_empty()
            || matches!(names, Names::Binary(_))
        {
            return;
        }
        let name = module.kernel_module_name();
        let Some(file) = search.kernel_file(name.as_deref(), &module.build_id) else { return };
        let fits = match names {
            Names::Excerpts(list) if name.is_some() => {
                kernel::agrees_with_listing(&file, &list(&[]))
            }
            _ => kernel::text_of(&file).is_some_and(|text| text.start == module.text.start),
        };
        match fits {
            true => *names = Names::Binary(file.into()),
            false => log::debug!("{} is not laid out as the code that ran", file.path().display()),
        }
    }

    pub(crate) fn forgotten() -> Self {
        let module = Module { path: "[unloaded]".into(), ..Module::default() };
        Self { module, names: Names::Missing("it had been unloaded long before".into()) }
    }
}

pub struct Entry {
    pub image: Image,
    pub unwind: Option<UnwindTable>,
    /// It has `-pg` code that relies on the preloaded runtime.
    pub wants_counting: bool,
    /// Copies of the generated code that can be unwound by reading it, each with its address.
    pub straight_code: Vec<(u64, Vec<u8>)>,
    lifetime: Lifetime,
}

/// What `forget_unused` does with an image that no process has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime {
    /// It stays, since others keep its id.
    Pinned,
    /// It stays this time, since a short program is likely to be run again.
    Used,
    Unused,
}

pub struct Images {
    pub finder: Box<dyn Finder>,
    pub trampolines: Option<Arc<dyn Trampolines>>,
    pub(crate) search: DebugSearch,
    entries: FxHashMap<ImageId, Entry>,
    /// What an id stands for once its image is forgotten.
    forgotten: Entry,
    next_id: ImageId,
    /// Those that `take_new` has not seen.
    new: Vec<ImageId>,
    files: FxHashMap<(PathBuf, FileIdentity), ImageId>,
    /// The files that hold generated code.
    code_heaps: FxHashSet<(PathBuf, FileIdentity)>,
    generated: FxHashMap<u32, ImageId>,
    pub code_lists: CodeLists,
}

impl Images {
    /// A kernel of which nothing is known.
    pub const KERNEL: ImageId = 0;

    pub fn new(finder: Box<dyn Finder>, search: DebugSearch) -> Self {
        let names = Names::Excerpts(Arc::new(|_| Vec::new()));
        let mut images = Self {
            finder,
            trampolines: None,
            search,
            entries: Default::default(),
            forgotten: Entry {
                image: Image::forgotten(),
                unwind: None,
                wants_counting: false,
                straight_code: Vec::new(),
                lifetime: Lifetime::Pinned,
            },
            next_id: Self::KERNEL,
            new: Vec::new(),
            files: Default::default(),
            code_heaps: Default::default(),
            generated: Default::default(),
            code_lists: Default::default(),
        };
        images.add(
            Module { path: Module::KERNEL.into(), kind: ModuleKind::Kernel, ..Module::default() },
            names,
        );
        images
    }

    pub fn get(&self, id: ImageId) -> &Entry {
        self.entries.get(&id).unwrap_or(&self.forgotten)
    }

    /// In no order.
    pub fn modules(&self) -> impl Iterator<Item = (&Module, ImageId)> {
        self.entries.iter().map(|(&id, entry)| (&entry.image.module, id))
    }

    /// Whether a file has been opened, or generated code listed, since the last batch.
    pub fn has_news(&self) -> bool {
        !self.new.is_empty() || !self.code_lists.news.is_empty()
    }

    /// The images that were added since the last time.
    pub(crate) fn take_new(&mut self) -> Vec<(ImageId, Image)> {
        let new = std::mem::take(&mut self.new).into_iter();
        new.map(|id| (id, self.get(id).image.clone())).collect()
    }

    /// The image outlasts the next `forget_unused`.
    pub fn note_use(&mut self, id: ImageId) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|it| it.lifetime == Lifetime::Unused)
        {
            entry.lifetime = Lifetime::Used;
        }
    }

    /// Forgets those that are not `in_use`, and have not been since the last time. Returns the others.
    pub(crate) fn forget_unused(&mut self, in_use: impl Iterator<Item = ImageId>) -> Vec<ImageId> {
        let generated = Vec::from_iter(self.generated.values().copied());
        in_use.chain(generated).for_each(|id| self.note_use(id));
        self.entries.retain(|_, entry| entry.lifetime != Lifetime::Unused);
        let used = self.entries.values_mut().filter(|entry| entry.lifetime == Lifetime::Used);
        used.for_each(|entry| entry.lifetime = Lifetime::Unused);
        self.files.retain(|_, id| self.entries.contains_key(id));
        self.code_heaps.clear();
        self.entries.keys().copied().collect()
    }

    pub fn of_mapping(&mut self, mapped: &MappedFile) -> ImageId {
        if mapped.is_jitdump() {
            let image = self.generated(mapped.pid);
            if let Some(place) = self.finder.jitdump(mapped) {
                self.code_lists.watch(image, Format::Jitdump, place);
            }
            return image;
        }
        if mapped.is_anonymous() {
            let image = self.generated(mapped.pid);
            self.copy_straight_code(image, mapped);
            return image;
        }
        // A file that has been deleted since is still the one that we hold.
        let is_exact = mapped.identity != FileIdentity::Unknown;
        let path = if is_exact { mapped.plain_path() } else { mapped.path };
        let key = (path.to_owned(), mapped.identity.clone());
        if let Some(&known) = self.files.get(&key).filter(|&&known| !self.is_stale(known, mapped)) {
            self.note_use(known);
            return known;
        }
        let found = (!self.code_heaps.contains(&key)).then(|| self.finder.find(mapped));
        let id = match found.unwrap_or(Found::Generated) {
            Found::Binary(binary) => self.add_binary(binary),
            Found::Generated => {
                self.code_heaps.insert(key);
                return self.generated(mapped.pid);
            }
            Found::Missing(reason) => {
                let build_id = mapped.identity.build_id().unwrap_or_default().to_vec();
                self.add(
                    Module { path: mapped.plain_path().into(), build_id, ..Module::default() },
                    Names::Missing(reason),
                )
            }
        };
        self.files.insert(key, id);
        id
    }

    /// Whether the file has been written over since it was read, which leaves its inode the same.
    pub fn is_stale(&self, known: ImageId, mapped: &MappedFile) -> bool {
        let (FileIdentity::Inode { number, .. }, Names::Binary(binary)) =
            (&mapped.identity, &self.get(known).image.names)
        else {
            return false;
        };
        // A copy may be given the old time of modification, but not of change.
        let version = |file: &Metadata| (file.len(), file.ctime(), file.ctime_nsec());
        let is_it = |file: &Metadata| file.ino() == *number;
        let in_place = mapped.path.metadata().ok().filter(is_it);
        let now =
            in_place.or_else(|| mapped.sources().iter().flat_map(|it| it.metadata()).find(is_it));
        binary.metadata().zip(now).is_some_and(|(opened, now)| version(opened) != version(&now))
    }

    /// CPython fills pieces of this size with trampolines, and never changes them.
    fn copy_straight_code(&mut self, image: ImageId, mapped: &MappedFile) {
        const PIECE: u64 = 1 << 16;
        const LARGEST: u64 = 256 * PIECE;
        let Range { start, end } = mapped.addresses;
        let copy = || {
            ((end - start).is_multiple_of(PIECE) && end - start <= LARGEST).then_some(())?;
            let memory = self.finder.memory(mapped.pid)?;
            Exit::of(&memory.array::<32>(start).ok()?)?;
            Some((start, memory.read(start, &mut vec![0; (end - start) as usize]).to_vec()))
        };
        let (copy, Some(entry)) = (copy(), self.entries.get_mut(&image)) else { return };
        let copies = &mut entry.straight_code;
        copies.retain(|(at, code)| end <= *at || at + code.len() as u64 <= start);
        copies.extend(copy);
    }

    /// The process's image of generated code, if it has one.
    pub fn generated_by(&self, pid: u32) -> Option<ImageId> {
        self.generated.get(&pid).copied()
    }

    /// The process has ended, or has replaced its program.
    pub fn forget_process(&mut self, pid: u32) {
        if let Some(image) = self.generated.remove(&pid) {
            self.code_lists.close(|other| other == image);
        }
    }

    pub fn generated(&mut self, pid: u32) -> ImageId {
        if let Some(&known) = self.generated.get(&pid) {
            return known;
        }
        let id = self.add(generated_module(SymbolQuality::Missing), Names::Generated);
        if let Some(place) = self.finder.perf_map(pid) {
            self.code_lists.watch(id, Format::PerfMap, place);
        }
        self.generated.insert(pid, id);
        id
    }

    /// The image of that very file, which is added if no process is known to have mapped it. It
    /// is never forgotten.
    pub fn of_binary(&mut self, binary: &Arc<Binary>) -> ImageId {
        let module = binary.describe();
        let known = self.modules().filter(|(known, _)| **known == module).map(|(_, id)| id).max();
        let id = known.unwrap_or_else(|| self.add_binary(binary.clone()));
        self.entries.entry(id).and_modify(|entry| entry.lifetime = Lifetime::Pinned);
        id
    }

    pub fn add_binary(&mut self, binary: Arc<Binary>) -> ImageId {
        let mut module = binary.describe();
        if module.name() == RUNTIME_NAME {
            module.kind = ModuleKind::Runtime;
        }
        self.add(module, Names::Binary(binary))
    }

    pub fn add(&mut self, module: Module, names: Names) -> ImageId {
        let binary = if let Names::Binary(binary) = &names { Some(binary) } else { None };
        let unwind = binary.map(|binary| UnwindTable::new(binary.clone(), self.search.clone()));
        let wants_counting = binary.is_some_and(|binary| binary.imports_counting_hook());
        let lifetime =
            if module.kind == ModuleKind::Kernel { Lifetime::Pinned } else { Lifetime::Used };
        let (image, straight_code) = (Image { module, names }, Vec::new());
        // A recording of years may use every id.
        while self.entries.contains_key(&self.next_id) {
            self.next_id = self.next_id.wrapping_add(1);
        }
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        self.entries.insert(id, Entry { image, unwind, wants_counting, straight_code, lifetime });
        self.new.push(id);
        id
    }
}
