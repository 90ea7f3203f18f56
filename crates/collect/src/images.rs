//! The files behind the mappings of the profiled processes.
//!
//! Each is opened as soon as it is mapped, so a later rebuild or deletion changes nothing.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arcprof_linux::procfs::{FileIdentity, MappedFile};
use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use arcprof_symbols::table::{Symbol, kallsyms};
use arcprof_symbols::unwind::{Detour, UnwindTable};
use arcprof_symbols::{Binary, DebugSearch, RuntimeAddress};
use rustc_hash::FxHashMap;

/// The file name by which the shared runtime is known in a process.
pub const RUNTIME_NAME: &str = "libarcprof.so";

pub type ImageId = u32;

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

    /// Reads the kernel's symbols, later and only if there are samples in it.
    fn kernel_symbols(&self) -> Arc<dyn Fn() -> Vec<Symbol> + Send + Sync>;

    /// `None` unless the process still runs, with a main thread of this name.
    fn command_line(&self, _pid: u32, _name: &str) -> Option<String> {
        None
    }

    /// Where a JIT compiler in this process lists its code.
    fn perf_map(&self, pid: u32) -> Option<PathBuf> {
        Some(format!("/tmp/perf-{pid}.map").into())
    }
}

/// Whether a process has that address of that module at this one.
pub type Holds<'a> = &'a dyn Fn(RuntimeAddress, ModuleAddress, &Module) -> bool;

/// The code that arcprof has added to any of the processes.
pub trait Trampolines {
    fn detour_at(&self, pc: RuntimeAddress, holds: Holds) -> Option<Detour>;
}

/// Finds the files of processes that run now.
pub struct ThisMachine;

impl Finder for ThisMachine {
    fn command_line(&self, pid: u32, name: &str) -> Option<String> {
        // In this order, since an exec changes the name before the arguments.
        let arguments = arcprof_linux::procfs::arguments(pid);
        let now = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
        let is_same = String::from_utf8_lossy(&now).strip_suffix('\n') == Some(name);
        (is_same && !arguments.is_empty()).then(|| arcprof_linux::launch::command_line(&arguments))
    }

    fn find(&mut self, mapped: &MappedFile) -> Found {
        if mapped.path == Path::new("[vdso]") {
            // A 32-bit process has another vDSO than ours.
            let vdso = (mapped.addresses.start > u32::MAX.into()).then(Binary::own_vdso).flatten();
            return vdso
                .map_or(Found::Missing("it is not the one that arcprof has".into()), |vdso| {
                    Found::Binary(vdso.into())
                });
        }
        let path = mapped.plain_path();
        let mut opened =
            mapped.sources().into_iter().filter_map(|source| Binary::open_as(&source, path).ok());
        let found = opened.find(|binary| mapped.identity.matches(binary));
        match found.and_then(|it| if may_be_plugin(&it) { it.into_copy().ok() } else { Some(it) }) {
            Some(binary) => Found::Binary(binary.into()),
            None if path.as_os_str().as_bytes().starts_with(b"/memfd:") => Found::Generated,
            None => Found::Missing(
                "it is unreadable, or was replaced or deleted before it could be read".into(),
            ),
        }
    }

    fn kernel_symbols(&self) -> Arc<dyn Fn() -> Vec<Symbol> + Send + Sync> {
        Arc::new(|| kallsyms::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default()))
    }
}

/// Whether a new build may be copied over the file while its process runs. The kernel forbids that
/// for an executable, and package managers replace files whole.
fn may_be_plugin(binary: &Binary) -> bool {
    /// Sampling waits for the copy.
    const LARGEST: usize = 32 << 20;
    !binary.is_packaged()
        && binary.bytes().len() <= LARGEST
        && binary.describe().kind == ModuleKind::Library
}

pub type Excerpts = Arc<dyn Fn(&[ModuleAddress]) -> Vec<Symbol> + Send + Sync>;

/// Where an image's names come from.
#[derive(Clone)]
pub enum Names {
    Binary(Arc<Binary>),
    Missing(String),
    Kernel(Arc<dyn Fn() -> Vec<Symbol> + Send + Sync>),
    /// A list from which only the symbols around the sampled addresses are taken.
    Excerpts(Excerpts),
    /// The map file of the JIT compiler in this process.
    PerfMap(Option<PathBuf>),
}

#[derive(Clone)]
pub struct Image {
    pub module: Module,
    pub names: Names,
}

pub struct Entry {
    pub image: Image,
    pub unwind: Option<UnwindTable>,
    /// It has `-pg` code that relies on the preloaded runtime.
    pub wants_counting: bool,
}

pub struct Images {
    pub finder: Box<dyn Finder>,
    pub trampolines: Option<Arc<dyn Trampolines>>,
    search: DebugSearch,
    pub entries: Vec<Entry>,
    files: FxHashMap<(PathBuf, FileIdentity), ImageId>,
    generated: FxHashMap<u32, ImageId>,
}

impl Images {
    pub const KERNEL: ImageId = 0;

    pub fn new(finder: Box<dyn Finder>, search: DebugSearch) -> Self {
        let names = Names::Kernel(finder.kernel_symbols());
        let mut images = Self {
            finder,
            trampolines: None,
            search,
            entries: Vec::new(),
            files: Default::default(),
            generated: Default::default(),
        };
        images.add(
            Module { path: "[kernel]".into(), kind: ModuleKind::Kernel, ..Module::default() },
            names,
        );
        images
    }

    pub fn get(&self, id: ImageId) -> &Entry {
        &self.entries[id as usize]
    }

    pub fn of_mapping(&mut self, mapped: &MappedFile) -> ImageId {
        if mapped.is_anonymous() {
            return self.generated(mapped.pid);
        }
        // A file that has been deleted since is still the one that we hold.
        let is_exact = mapped.identity != FileIdentity::Unknown;
        let path = if is_exact { mapped.plain_path() } else { mapped.path };
        let key = (path.to_owned(), mapped.identity.clone());
        if let Some(&known) = self.files.get(&key).filter(|&&known| !self.is_stale(known, mapped)) {
            return known;
        }
        let id = match self.finder.find(mapped) {
            Found::Binary(binary) => self.add_binary(binary),
            Found::Generated => return self.generated(mapped.pid),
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

    fn generated(&mut self, pid: u32) -> ImageId {
        if let Some(&known) = self.generated.get(&pid) {
            return known;
        }
        let module =
            Module { path: "[jit]".into(), kind: ModuleKind::Generated, ..Module::default() };
        let id = self.add(module, Names::PerfMap(self.finder.perf_map(pid)));
        self.generated.insert(pid, id);
        id
    }

    /// The image of that very file, which is added if no process is known to have mapped it.
    pub fn of_binary(&mut self, binary: &Arc<Binary>) -> ImageId {
        let module = binary.describe();
        let known = self.entries.iter().rposition(|entry| entry.image.module == module);
        known.map_or_else(|| self.add_binary(binary.clone()), |index| index as ImageId)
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
        self.entries.push(Entry { image: Image { module, names }, unwind, wants_counting });
        (self.entries.len() - 1) as ImageId
    }
}
