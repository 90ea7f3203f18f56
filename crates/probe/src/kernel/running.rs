//! The kernel that is running, and the files that describe it and its modules.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arcprof_collect::downloads;
use arcprof_profile::names::Pattern;
use arcprof_symbols::table::Symbol;
use arcprof_symbols::table::kallsyms::{Kallsyms, RunningKernel};
use arcprof_symbols::{Binary, DebugSearch, hexadecimal, kernel};
use object::{Object, ObjectSection};

use super::listed::listed_module;
use super::part::{Placement, module_name};
use crate::btf::{Btf, LARGEST_BTF};
use crate::module::Module;
use crate::resolve::{Resolution, not_found};
use crate::spec::{Position, Spec};

/// What the user has named.
#[derive(Clone, Default)]
pub struct KernelFiles {
    pub vmlinux: Option<PathBuf>,
    /// Names or files. If there are any, only these are probed.
    pub modules: Vec<PathBuf>,
}

struct Part {
    /// `None` for the kernel itself.
    name: Option<String>,
    opened: OnceCell<Module>,
}

pub struct Kernel<'a> {
    listing: Kallsyms,
    search: &'a DebugSearch,
    warn: &'a dyn Fn(&str),
    btf: Option<Arc<Btf>>,
    parts: Vec<Part>,
    /// Whether the user has chosen the parts.
    is_chosen: bool,
    is_live: bool,
}

impl KernelFiles {
    /// Whether `-m` has named a file, and not a loaded module.
    pub fn is_file(module: &Path) -> bool {
        module.components().count() > 1 || module.to_string_lossy().contains(".ko")
    }
}

/// Whether the running kernel has a function of this very name.
pub fn is_kernel_function(name: &str) -> bool {
    let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    [" T ", " t "].iter().any(|letter| text.contains(&format!("{letter}{name}\n")))
}

impl<'a> Kernel<'a> {
    /// If it `is_live`, the computations of its sites hold run-time addresses.
    pub fn open(
        files: &KernelFiles,
        search: &'a DebugSearch,
        is_live: bool,
        warn: &'a dyn Fn(&str),
    ) -> Result<Self> {
        downloads::begin();
        let (listing, btf) = (RunningKernel::default().listing(), read_btf("vmlinux", None, warn));
        let mut kernel =
            Self { listing, search, warn, btf, parts: Vec::new(), is_chosen: true, is_live };
        let loaded = Vec::from_iter(kernel::loaded_modules().into_iter().map(|it| it.name));
        let mut core = Part { name: None, opened: OnceCell::new() };
        for path in files.vmlinux.iter().chain(&files.modules) {
            let is_file = Some(path) == files.vmlinux.as_ref() || KernelFiles::is_file(path);
            let file = is_file.then(|| Binary::open(path)).transpose()?;
            let name = match &file {
                Some(file) => module_name(file),
                None => Some(path.to_string_lossy().replace('-', "_")),
            };
            if let Some(name) = name.as_ref().filter(|name| !loaded.contains(name)) {
                bail!("the module {name} is not loaded; run `modprobe {name}` first");
            }
            let opened = OnceCell::new();
            if let Some(file) = file {
                check_build(&file, name.as_deref())?;
                _ = opened.set(kernel.describe(name.as_deref(), Some(file))?);
            }
            match name {
                None => core.opened = opened,
                _ if kernel.parts.iter().any(|part| part.name == name) => {}
                _ => kernel.parts.push(Part { name, opened }),
            }
        }
        if kernel.parts.is_empty() {
            let part = |name| Part { name: Some(name), opened: OnceCell::new() };
            kernel.parts = [core].into_iter().chain(loaded.into_iter().map(part)).collect();
            kernel.is_chosen = false;
        }
        Ok(kernel)
    }

    /// The run-time addresses of the kernel's own functions of these names.
    pub(crate) fn addresses_of(&self, names: &[&str]) -> Vec<u64> {
        names.iter().filter_map(|name| self.listing.address_of(name)).collect()
    }

    /// The kernel and its loaded modules, or those that were chosen.
    pub fn modules(&self) -> Result<Vec<&Module>> {
        self.parts.iter().map(|part| self.module(part)).collect()
    }

    /// The parts that have sites of `spec`, of which there is at least one.
    pub fn holders(&self, spec: &Spec) -> Result<Vec<&Module>> {
        Ok(self.resolve(spec)?.into_iter().map(|(_, module, _)| module).collect())
    }

    /// The same for the function or file that `-L` shows.
    pub fn holders_of_source(&self, spec: &Spec) -> Result<Vec<&Module>> {
        let (None, Some(file)) = (&spec.function, &spec.file) else {
            return self.holders(&Spec { position: Position::Entry, ..spec.clone() });
        };
        for part in &self.parts {
            let (module, mut has_it) = (self.module(part)?, false);
            module.with_finder(|finder| finder.file_statements(file, |_, _, _| has_it = true));
            if has_it {
                return Ok(vec![module]);
            }
        }
        Err(not_found(spec, &self.modules()?))
    }

    /// The parts that have sites of `spec`, each with its number and its sites. A machine has a
    /// hundred modules, so one is read only if it has such a symbol, or as a last resort.
    pub(crate) fn resolve(&self, spec: &Spec) -> Result<Vec<(usize, &Module, Resolution)>> {
        ensure!(
            spec.marker.is_none(),
            "the kernel has no SDT markers; `arcprof record -e GROUP:EVENT` samples its tracepoints"
        );
        let pattern = spec.function.as_deref().map(Pattern::new);
        let is_likely = |(_, part): &(usize, &Part)| match (&part.name, &pattern) {
            (Some(name), Some(pattern)) if !self.is_chosen => {
                let functions = self.listing.symbols_of(Some(name));
                functions.iter().any(|it| pattern.fit(&it.name, &it.name).is_some())
            }
            _ => self.is_chosen || part.name.is_none(),
        };
        let (likely, others): (Vec<_>, Vec<_>) = self.parts.iter().enumerate().partition(is_likely);
        for parts in [likely, others] {
            let (mut found, mut failure) = (Vec::new(), None);
            for (number, part) in parts {
                let module = self.module(part)?;
                match module.resolve(spec) {
                    Ok(resolution) if resolution.sites.is_empty() => {}
                    Ok(resolution) => found.push((number, module, resolution)),
                    Err(error) => _ = failure.get_or_insert(error.context(module.name())),
                }
            }
            match failure {
                Some(failure) if found.is_empty() => return Err(failure),
                Some(failure) => (self.warn)(&format!("{failure:#}")),
                None if found.is_empty() => continue,
                None => {}
            }
            return Ok(found);
        }
        let searched = match self.is_chosen {
            true => Vec::from_iter(self.modules()?.iter().map(|it| it.name())).join(", "),
            false => "the kernel and its loaded modules".into(),
        };
        Err(anyhow!("{searched}: {}", not_found(spec, &self.modules()?)))
    }

    fn module<'p>(&self, part: &'p Part) -> Result<&'p Module> {
        if let Some(opened) = part.opened.get() {
            return Ok(opened);
        }
        let name = part.name.as_deref();
        let file = running_build_id(name).and_then(|id| {
            let find = || self.search.kernel_file(name, &id);
            let at_hand = find();
            downloads::finish(self.warn).then(find).flatten().or(at_hand)
        });
        downloads::begin();
        let module = self.describe(name, file)?;
        Ok(part.opened.get_or_init(|| module))
    }

    fn describe(&self, name: Option<&str>, file: Option<Binary>) -> Result<Module> {
        let file = file.filter(|file| file.has_section(".symtab"));
        let start = self.listing.address_of("_stext");
        ensure!(
            start.is_some() || (file.is_some() && !self.is_live),
            "/proc/kallsyms hides the kernel's addresses; run as root, with kernel.kptr_restrict at 0 or 1"
        );
        let (mut module, placements) = match file {
            Some(file) => {
                let module = Module::of_kernel(file, self.search)?;
                let placements = match name {
                    Some(name) => section_placements(&module.binary, name),
                    None => {
                        let is_start = |it: &&Symbol| it.name == "_stext";
                        let linked = module.symbols.table.symbols().iter().find(is_start);
                        let bias = start.zip(linked).map(|(now, it)| now.wrapping_sub(it.start.0));
                        Vec::from_iter(bias.map(|bias| (0..u64::MAX, bias)))
                    }
                };
                (module, placements)
            }
            None => (listed_module(name, self.listing.symbols_of(name))?, vec![(0..u64::MAX, 0)]),
        };
        if let Some(part) = &mut module.kernel {
            part.module = name.map(Into::into);
            part.placements = self.is_live.then_some(placements);
            part.btf_fault = None;
            part.btf = match name {
                Some(name) => self.btf.clone().and_then(|it| read_btf(name, Some(it), self.warn)),
                None => self.btf.clone(),
            };
        }
        Ok(module)
    }
}

fn running_build_id(module: Option<&str>) -> Option<Vec<u8>> {
    module.map_or_else(kernel::running_build_id, kernel::module_build_id)
}

/// A probe at another build's address would land on other code.
fn check_build(file: &Binary, module: Option<&str>) -> Result<()> {
    let running =
        module.map_or("the running kernel".into(), |it| format!("the loaded module {it}"));
    let path = file.path().display();
    let wanted = running_build_id(module).with_context(|| {
        format!("{running} has no build id to check {path} by; leave the file out")
    })?;
    ensure!(
        file.build_id() == wanted,
        "{path} is not the file of {running}: its build id is {}, not {}; name the right file, or leave it out",
        if file.build_id().is_empty() { "missing".into() } else { hexadecimal(file.build_id()) },
        hexadecimal(&wanted)
    );
    Ok(())
}

/// The loader places each section by itself.
fn section_placements(file: &Binary, module: &str) -> Vec<Placement> {
    let folder = Path::new("/sys/module").join(module).join("sections");
    file.with_object(|object| {
        let placement = |section: object::Section| {
            let name = section.name().ok().filter(|it| !it.contains('/'))?;
            let text = std::fs::read_to_string(folder.join(name)).ok()?;
            let loaded = u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()?;
            let linked = section.address()..section.address().saturating_add(section.size());
            // Those are freed, and another module may be there by now.
            let is_kept = loaded != 0 && !name.starts_with(".init");
            is_kept.then(|| (linked, loaded.wrapping_sub(section.address())))
        };
        object.sections().filter_map(placement).collect()
    })
}

fn read_btf(name: &str, base: Option<Arc<Btf>>, warn: &dyn Fn(&str)) -> Option<Arc<Btf>> {
    let (path, mut bytes) = (Path::new("/sys/kernel/btf").join(name), Vec::new());
    let read = File::open(&path)
        .and_then(|file| file.take(LARGEST_BTF as u64 + 1).read_to_end(&mut bytes));
    read.inspect_err(|error| log::debug!("no BTF in {}: {error}", path.display())).ok()?;
    let unusable = |error: &_| warn(&format!("{} cannot be used: {error}", path.display()));
    Btf::parse(&bytes, base).inspect_err(unusable).ok().map(Arc::new)
}
