//! The files that the target has mapped, and the sites in them.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use arcprof_linux::procfs::Region;
use arcprof_linux::ptrace::Tracee;
use arcprof_symbols::{Binary, demangle};
use object::{Object, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::live::{Backend, Options};
use crate::module::Module;
use crate::resolve::{Site, not_found};
use crate::spec::Spec;
use crate::value::expr::Expr;
use arcprof_profile::names::Pattern;

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// A program that calls one of these may run code that it has not mapped yet.
const LOADERS: [&str; 7] =
    ["dlopen", "dlmopen", "exec", "fexecve", "posix_spawn", "system", "popen"];

pub struct Image {
    pub module: Module,
    pub file: File,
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
    pub images: Vec<Image>,
    by_identity: FxHashMap<Identity, usize>,
    pub sites: Vec<LiveSite>,
    pub traps: Vec<Trap>,
    /// By path and inode, the mappings that are no modules, of which the user has been told.
    refused: FxHashSet<(PathBuf, u64)>,
    progress: Vec<Progress>,
}

impl<'a> Catalog<'a> {
    pub fn new(options: &'a Options, warn: &'a dyn Fn(&str)) -> Result<Self> {
        let (images, by_identity, sites, traps, refused) = Default::default();
        let progress = options.specs.iter().map(|_| Progress::default()).collect();
        let mut catalog =
            Self { options, warn, images, by_identity, sites, traps, refused, progress };
        for path in &options.binaries {
            let module = Module::new(Binary::open(path)?, &options.search)?;
            let file =
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            if catalog.known(&file).is_none() {
                catalog.add(module, file, false, true);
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

    fn known(&self, file: &File) -> Option<usize> {
        self.by_identity.get(&identity(&file.metadata().ok()?)).copied()
    }

    /// The image behind a mapping of the thread's process.
    pub fn image_of(&mut self, tid: Tracee, region: &Region) -> Option<usize> {
        let key = (region.plain_path().to_owned(), region.inode);
        if self.refused.contains(&key) {
            return None;
        }
        let image = self.open(tid, region).unwrap_or_else(|error| {
            (self.warn)(&format!("{error:#}; it is not probed"));
            None
        });
        self.refused.extend(image.is_none().then_some(key));
        image
    }

    fn open(&mut self, tid: Tracee, region: &Region) -> Result<Option<usize>> {
        let path = region.plain_path();
        let Some((source, file)) = region.open(tid.0) else {
            // A file that we hold keeps its inode to itself, even after it was deleted.
            let is_it =
                |image: &Image| image.file.metadata().is_ok_and(|it| it.ino() == region.inode);
            let held = self.images.iter().rposition(|image| {
                is_it(image) && image.module.binary.path().file_name() == path.file_name()
            });
            let is_generated = ["/memfd:", "/dev/", "/SYSV", "/anon_"]
                .iter()
                .any(|it| path.to_string_lossy().starts_with(it));
            ensure!(
                held.is_some() || is_generated,
                "{} is unreadable, or was replaced",
                path.display()
            );
            return Ok(held);
        };
        if let Some(known) = self.known(&file) {
            return Ok(Some(known));
        }
        let Ok(binary) = Binary::open_as(&source, path) else { return Ok(None) };
        let module = Module::new(binary, &self.options.search)?;
        Ok(Some(self.add(
            module,
            file,
            Self::is_system_library(path),
            self.options.binaries.is_empty(),
        )))
    }

    fn add(&mut self, module: Module, file: File, is_system: bool, is_probed: bool) -> usize {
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
            file,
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
        let traps = &self.traps[self.images[image].traps.clone()];
        traps
            .binary_search_by_key(&function, |trap| trap.address)
            .map_or(&[], |index| &traps[index].notes)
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
