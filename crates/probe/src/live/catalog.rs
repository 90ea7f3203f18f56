//! The files that the target has mapped, and the sites in them.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use arcprof_collect::downloads;
use arcprof_profile::names::Pattern;
use arcprof_symbols::{Binary, debuginfod, demangle, is_in_system_folder};
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::sites::{Action, LiveSite, ProbeNames, notes};
use crate::kernel::running::is_kernel_function;
use crate::live::options::{Options, Target, Warn};
use crate::module::Module;
use crate::resolve::not_found;
use crate::spec::Spec;

/// A program that calls one of these may run code that it has not mapped yet.
const LOADERS: [&str; 7] =
    ["dlopen", "dlmopen", "exec", "fexecve", "posix_spawn", "system", "popen"];

pub struct Image {
    pub module: Module,
    /// In order of address. At one address, notes come first.
    pub actions: Range<usize>,
    is_system: bool,
}

#[derive(Default)]
struct Progress {
    is_found: bool,
    is_in_own_code: bool,
    error: Option<String>,
}

pub struct Catalog {
    options: Options,
    warn: Warn,
    pub images: Vec<Image>,
    by_identity: FxHashMap<Identity, Option<usize>>,
    pub sites: Vec<Arc<LiveSite>>,
    pub actions: Vec<Action>,
    names: ProbeNames,
    progress: Vec<Progress>,
    /// Whether it has met the command's program.
    has_program: bool,
}

impl Catalog {
    pub fn new(options: &Options, warn: Warn) -> Result<Self> {
        let (images, by_identity, sites, actions, names) = Default::default();
        let progress = options.specs.iter().map(|_| Progress::default()).collect();
        let has_program = matches!(options.target, Target::Processes(_));
        let mut options = options.clone();
        let times_calls = options.times_calls();
        options.specs.iter_mut().for_each(|spec| spec.times_calls = times_calls);
        let mut catalog = Self {
            options,
            warn,
            images,
            by_identity,
            sites,
            actions,
            names,
            progress,
            has_program: true,
        };
        for path in catalog.options.binaries.clone() {
            let module = Module::new(Binary::open(&path)?, &catalog.options.search)?;
            if catalog.known(&module.binary).is_none() {
                catalog.add(module, false, true);
            }
        }
        catalog.has_program = has_program;
        let failure =
            (!catalog.options.binaries.is_empty()).then(|| catalog.failure(true)).flatten();
        failure.map_or(Ok(catalog), Err)
    }

    pub fn is_system_library(binary: &Binary) -> bool {
        is_in_system_folder(binary.path()) && !binary.is_program()
    }

    /// Uprobes belong to a file, by whichever path it is reached.
    fn known(&self, binary: &Binary) -> Option<Option<usize>> {
        self.by_identity.get(&identity(binary.metadata()?)).copied()
    }

    /// Finds the sites of a file that is new.
    pub fn open(&mut self, binary: &Arc<Binary>) -> Option<usize> {
        self.known(binary).unwrap_or_else(|| {
            match Module::new(binary.clone(), &self.options.search) {
                Ok(module) => Some(self.add(
                    module,
                    Self::is_system_library(binary),
                    self.options.binaries.is_empty(),
                )),
                Err(error) => {
                    (self.warn)(&format!("{error:#}; it is not probed"));
                    self.by_identity.extend(binary.metadata().map(|file| (identity(file), None)));
                    None
                }
            }
        })
    }

    fn add(&mut self, module: Module, is_system: bool, is_probed: bool) -> usize {
        let (image, first_site) = (self.images.len(), self.sites.len());
        let mut found = Vec::new();
        for (number, (spec, progress)) in
            self.options.specs.iter().zip(&mut self.progress).enumerate()
        {
            if !is_probed || (is_system && (progress.is_in_own_code || !exports(&module, spec))) {
                continue;
            }
            match module.resolve(spec) {
                Ok(resolution) => {
                    resolution.warnings.iter().for_each(|warning| (self.warn)(warning));
                    progress.is_found |= !resolution.sites.is_empty();
                    progress.is_in_own_code |= !resolution.sites.is_empty() && !is_system;
                    found.extend(resolution.sites.into_iter().map(|site| (number, site)));
                }
                Err(error) if progress.is_found => {
                    (self.warn)(&format!("{}: {error:#}", module.name()))
                }
                Err(error) => progress.error = Some(format!("{}: {error:#}", module.name())),
            }
        }
        for (spec, site) in found {
            let (index, probe) = (self.sites.len(), self.names.of(spec, &site));
            self.sites.push(Arc::new(LiveSite::new(index, site, probe, (image, &module))));
        }
        let is_first_program = !self.has_program && module.binary.is_program();
        self.has_program |= is_first_program;
        // What is still missing is sought again when the libraries are loaded.
        let start = Action::Start { entry: module.binary.entry().0 };
        let mut actions =
            Vec::from_iter((is_first_program && !self.is_complete()).then_some(start));
        actions.extend(notes(&self.sites[first_site..], image));
        actions.extend(self.sites[first_site..].iter().cloned().map(Action::Site));
        actions.sort_by_key(Action::address);
        let first_action = self.actions.len();
        self.actions.extend(actions);
        self.by_identity.extend(module.binary.metadata().map(|file| (identity(file), Some(image))));
        self.images.push(Image { module, actions: first_action..self.actions.len(), is_system });
        image
    }

    fn own_modules(&self) -> impl Iterator<Item = &Module> {
        self.images.iter().filter(|image| !image.is_system).map(|image| &image.module)
    }

    /// Of the modules in which debug information might have given other sites or values.
    pub fn warn_of_late_debug_files(&self, arrivals: usize) {
        let searched =
            self.images.iter().filter(|image| !image.is_system || !image.actions.is_empty());
        for Image { module, .. } in searched.filter(|image| image.module.symbols.debug.is_none()) {
            if debuginfod::has_arrived(module.binary.build_id(), arrivals) {
                (self.warn)(&format!(
                    "the debug file of {} came from the server too late to be used; run this again",
                    module.name()
                ));
            }
        }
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
                let missing = not_found(spec, &self.own_modules().collect::<Vec<_>>());
                Some(match spec.function.as_deref().is_some_and(is_kernel_function) {
                    true => anyhow!(
                        "{missing}\nThe kernel has such a function; add --kernel to probe that."
                    ),
                    false => missing,
                })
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

    /// The numbers of the actions at a link-time address.
    pub fn actions_at(&self, image: usize, address: u64) -> Range<usize> {
        let own = self.images[image].actions.clone();
        let before = |address| {
            own.start + self.actions[own.clone()].partition_point(|it| it.address() < address)
        };
        before(address)..before(address.saturating_add(1))
    }
}

/// A file that is overwritten in place keeps its inode, but its sites move.
type Identity = (u64, u64, u64, Option<SystemTime>);

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino(), file.len(), file.modified().ok())
}

/// The system's libraries have many private functions with common names, which nobody means.
fn exports(module: &Module, spec: &Spec) -> bool {
    let Some(name) = spec.function.as_ref().filter(|name| !name.starts_with(['*', '?'])) else {
        return spec.marker.is_some();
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

/// Nothing may wait for a server once the target is held, so this is the time to get what the
/// specifications need. Returns how many files have come.
pub fn await_debug_files(options: &Options, warn: &dyn Fn(&str)) -> usize {
    downloads::begin();
    let mut missing: Vec<&Spec> = options.specs.iter().collect();
    let suffices = |binary| {
        let Ok(module) = Module::new(binary, &options.search) else { return false };
        missing.retain(|spec| {
            let is_found = module.resolve(spec).is_ok_and(|it| !it.sites.is_empty());
            !(is_found && (module.symbols.debug.is_some() || spec.arguments.is_empty()))
        });
        missing.is_empty()
    };
    let files: Box<dyn Iterator<Item = Binary>> = match &options.target {
        _ if !options.binaries.is_empty() => {
            Box::new(options.binaries.iter().filter_map(|path| Binary::open(path).ok()))
        }
        Target::Command(command) | Target::Machine(command) => {
            Box::new(downloads::files_of_command(command))
        }
        Target::Processes(pids) => {
            Box::new(pids.iter().copied().flat_map(downloads::files_of_process))
        }
    };
    downloads::wait_unless(files, suffices, warn);
    debuginfod::arrivals()
}
