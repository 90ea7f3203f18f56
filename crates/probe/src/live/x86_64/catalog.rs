//! The files that the target has mapped, and the sites in them.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use arcprof_collect::ThisMachine;
use arcprof_collect::images::{ImageId, Images};
use arcprof_linux::procfs::Region;
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::names::Pattern;
use arcprof_symbols::{Binary, demangle};
use arcprof_tracer::LoadedModule;
use object::{Object, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::live::{Backend, Options};
use crate::module::Module;
use crate::resolve::{Site, not_found};
use crate::spec::Spec;
use crate::value::expr::Expr;

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// A program that calls one of these may run code that it has not mapped yet.
const LOADERS: [&str; 7] =
    ["dlopen", "dlmopen", "exec", "fexecve", "posix_spawn", "system", "popen"];

pub struct Image {
    pub module: Module,
    /// Kept only for uprobes.
    pub file: Option<File>,
    pub traps: Range<usize>,
    /// Settled when it is first mapped.
    pub backend: Option<Backend>,
    is_system: bool,
}

pub struct LiveSite {
    pub site: Site,
    pub image: usize,
}

/// An address at which a thread is stopped, for all that must be done there.
#[derive(Default)]
pub struct Trap {
    pub image: usize,
    pub address: u64,
    pub sites: Vec<usize>,
    /// At a function's entry: what sites further on need to know of it.
    pub notes: Vec<Expr>,
}

#[derive(Default)]
struct Progress {
    is_found: bool,
    is_in_own_code: bool,
    error: Option<String>,
}

pub struct Catalog<'a> {
    options: &'a Options,
    warn: &'a dyn Fn(&str),
    /// Every file that has been mapped, and which of `images` it is.
    pub files: Images,
    by_id: FxHashMap<ImageId, Option<usize>>,
    pub images: Vec<Image>,
    by_identity: FxHashMap<Identity, usize>,
    pub sites: Vec<LiveSite>,
    pub traps: Vec<Trap>,
    /// By path and inode, the unreadable files of which the user has been told.
    refused: FxHashSet<(PathBuf, u64)>,
    progress: Vec<Progress>,
}

impl<'a> Catalog<'a> {
    pub fn new(options: &'a Options, warn: &'a dyn Fn(&str)) -> Result<Self> {
        let files = Images::new(Box::new(ThisMachine), options.search.clone());
        let (by_id, images, by_identity, sites, traps, refused) = Default::default();
        let progress = options.specs.iter().map(|_| Progress::default()).collect();
        let mut catalog = Self {
            options,
            warn,
            files,
            by_id,
            images,
            by_identity,
            sites,
            traps,
            refused,
            progress,
        };
        for path in &options.binaries {
            let module = Module::new(Binary::open(path)?, &options.search)?;
            if catalog.known(&module.binary).is_none() {
                catalog.add(module, File::open(path).ok(), false, true);
            }
        }
        let failure = (!options.binaries.is_empty()).then(|| catalog.failure(true)).flatten();
        failure.map_or(Ok(catalog), Err)
    }

    pub fn is_system_library(path: &Path) -> bool {
        let is_library =
            path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
        is_library && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
    }

    /// Uprobes belong to a file, by whichever path it is reached.
    fn known(&self, binary: &Binary) -> Option<usize> {
        self.by_identity.get(&identity(binary.metadata()?)).copied()
    }

    pub fn image_of(&self, loaded: &LoadedModule) -> Option<usize> {
        *self.by_id.get(&loaded.image)?
    }

    /// As `image_of`, but it finds the sites of a file that is new.
    pub fn open(&mut self, thread: Tracee, loaded: &LoadedModule) -> Option<usize> {
        if let Some(&known) = self.by_id.get(&loaded.image) {
            return known;
        }
        let image = self.known(&loaded.binary).or_else(|| {
            let module = Module::new(loaded.binary.clone(), &self.options.search)
                .inspect_err(|error| (self.warn)(&format!("{error:#}; it is not probed")));
            let file = loaded.region.open(thread.0).map(|(_, file)| file);
            let is_system = Self::is_system_library(loaded.binary.path());
            Some(self.add(module.ok()?, file, is_system, self.options.binaries.is_empty()))
        });
        self.by_id.insert(loaded.image, image);
        image
    }

    pub fn warn_of_unreadable(&mut self, thread: Tracee, region: &Region) {
        let path = region.plain_path();
        let is_generated = ["/memfd:", "/dev/", "/SYSV", "/anon_"]
            .iter()
            .any(|it| path.to_string_lossy().starts_with(it));
        let is_new = self.refused.insert((path.to_owned(), region.inode));
        if is_new && !is_generated && region.open(thread.0).is_none() {
            (self.warn)(&format!(
                "{} is unreadable, or was replaced; it is not probed",
                path.display()
            ));
        }
    }

    fn add(
        &mut self,
        module: Module,
        file: Option<File>,
        is_system: bool,
        is_probed: bool,
    ) -> usize {
        let (image, first_site, first_trap) =
            (self.images.len(), self.sites.len(), self.traps.len());
        for (spec, progress) in self.options.specs.iter().zip(&mut self.progress) {
            if !is_probed || (is_system && (progress.is_in_own_code || !exports(&module, spec))) {
                continue;
            }
            match module.resolve(spec) {
                Ok(resolution) => {
                    resolution.warnings.iter().for_each(|warning| (self.warn)(warning));
                    progress.is_found |= !resolution.sites.is_empty();
                    progress.is_in_own_code |= !resolution.sites.is_empty() && !is_system;
                    self.sites
                        .extend(resolution.sites.into_iter().map(|site| LiveSite { site, image }));
                }
                Err(error) if progress.is_found => {
                    (self.warn)(&format!("{}: {error:#}", module.name()))
                }
                Err(error) => progress.error = Some(format!("{}: {error:#}", module.name())),
            }
        }
        self.traps.extend(traps(&self.sites, first_site, image));
        self.by_identity.extend(module.binary.metadata().map(|file| (identity(file), image)));
        self.images.push(Image {
            module,
            file: file.filter(|_| first_trap < self.traps.len()),
            traps: first_trap..self.traps.len(),
            backend: None,
            is_system,
        });
        image
    }

    fn own_modules(&self) -> impl Iterator<Item = &Module> {
        self.images.iter().filter(|image| !image.is_system).map(|image| &image.module)
    }

    /// The modules in which debug information might have given other sites or values.
    pub fn searched_without_debug_information(&self) -> impl Iterator<Item = &Module> {
        let has_sites = |index| self.sites.iter().any(|site| site.image == index);
        let images = self.images.iter().enumerate();
        let searched = images.filter(move |(index, image)| !image.is_system || has_sites(*index));
        searched.map(|(_, image)| &image.module).filter(|module| module.symbols.debug.is_none())
    }

    pub fn is_complete(&self) -> bool {
        self.progress.iter().all(|progress| progress.is_found)
    }

    /// Why a specification has no site. Unless this `is_final`, one that may yet get some is excused.
    pub fn failure(&self, is_final: bool) -> Option<anyhow::Error> {
        let may_come = || !is_final && self.own_modules().any(|module| uses(module, &LOADERS));
        let mut missing =
            self.options.specs.iter().zip(&self.progress).filter(|(_, it)| !it.is_found);
        missing.find_map(|(spec, progress)| match &progress.error {
            Some(error) => Some(anyhow!("{error}")),
            None if may_come() => None,
            None if self.options.binaries.is_empty() => {
                Some(not_found(spec, &self.own_modules().collect::<Vec<_>>()))
            }
            None => {
                let named: Vec<_> = self.own_modules().take(self.options.binaries.len()).collect();
                let paths = self.options.binaries.iter().map(|path| path.to_string_lossy());
                Some(anyhow!(
                    "{}: {}",
                    paths.collect::<Vec<_>>().join(", "),
                    not_found(spec, &named)
                ))
            }
        })
    }

    /// What was noted at the entry of `function`, in the order of the values that a thread holds.
    pub fn notes(&self, image: usize, function: u64) -> &[Expr] {
        self.trap_at(image, function).map_or(&[], |trap| &self.traps[trap].notes)
    }

    pub fn trap_at(&self, image: usize, address: u64) -> Option<usize> {
        let range = self.images[image].traps.clone();
        let index = self.traps[range.clone()].binary_search_by_key(&address, |trap| trap.address);
        Some(range.start + index.ok()?)
    }
}

/// A file that is overwritten in place keeps its inode, but its sites move.
type Identity = (u64, u64, u64, Option<SystemTime>);

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino(), file.len(), file.modified().ok())
}

/// The traps of the sites from `first` on, in order of address.
fn traps(sites: &[LiveSite], first: usize, image: usize) -> impl Iterator<Item = Trap> {
    let mut traps: BTreeMap<u64, Trap> = BTreeMap::new();
    for (index, LiveSite { site, .. }) in sites.iter().enumerate().skip(first) {
        traps.entry(site.address).or_default().sites.push(index);
        let mut note = |word: &Expr| {
            if let Expr::AtEntry { function, value, .. } = word {
                let notes = &mut traps.entry(*function).or_default().notes;
                if !notes.contains(value) {
                    notes.push((**value).clone());
                }
            }
        };
        site.arguments.iter().for_each(|argument| argument.shape.visit_words(&mut note));
    }
    traps.into_iter().map(move |(address, trap)| Trap { image, address, ..trap })
}

/// The system's libraries have many private functions with common names, which nobody means.
fn exports(module: &Module, spec: &Spec) -> bool {
    let Some(name) = spec.function.as_ref().filter(|name| !name.starts_with(['*', '?'])) else {
        return false;
    };
    let pattern = Pattern::new(name);
    module.binary.with_object(|object| {
        let defined = object.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        defined
            .filter_map(|symbol| symbol.name().ok())
            .any(|it| pattern.fit(&demangle(it), it).is_some())
    })
}

/// Whether it imports a function that starts with one of `names`, or has one linked in.
fn uses(module: &Module, names: &[&str]) -> bool {
    module.binary.with_object(|object| {
        let is_static = object.dynamic_symbols().nth(1).is_none();
        let symbols = object
            .dynamic_symbols()
            .filter(|it| it.is_undefined())
            .chain(object.symbols().take_while(|_| is_static));
        symbols
            .filter_map(|symbol| symbol.name().ok())
            .any(|used| names.iter().any(|name| used.starts_with(name)))
    })
}
