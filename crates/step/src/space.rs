//! The modules of one address space, followed as the dynamic loader adds and removes them.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use arcprof_linux::procfs::{Memory, Region};
use arcprof_linux::ptrace::{Pace, Tracee};
use arcprof_profile::Gap;
use arcprof_tracer::{Loader, Mappings};

use crate::catalog::{Catalog, FileIndex, Place};
use crate::scope::Selection;

const NEEDS_ROOT: &str = "a program that is unreadable or not dumpable needs root";

#[derive(Clone)]
pub struct Loaded {
    pub file: FileIndex,
    /// What is added to a link-time address.
    pub bias: u64,
    pub text: Range<u64>,
    pub selection: Option<Rc<Selection>>,
}

impl Loaded {
    pub fn is(&self, other: &Loaded) -> bool {
        (self.file, self.bias) == (other.file, other.bias)
    }

    pub fn place(&self, address: u64) -> Place {
        Place { file: self.file, address: address.wrapping_sub(self.bias) }
    }
}

pub struct Change {
    pub gone: Vec<Loaded>,
    pub new: Vec<Loaded>,
}

pub struct AddressSpace {
    pub memory: Memory,
    pub modules: Vec<Loaded>,
    pub vdso: Range<u64>,
    loader: Option<Loader>,
    /// The thread that is loading libraries. Its system calls are watched, because the hook may
    /// come only after relocation, which runs some of a library's code.
    loading: Option<Tracee>,
    /// The results of its calls of `mmap` for the library that it has open.
    mapped: Vec<u64>,
}

impl AddressSpace {
    /// The space of a process that has just been through `exec`.
    pub fn new(tracee: Tracee, catalog: &mut Catalog) -> Result<Self> {
        let (memory, modules) =
            (open_memory(tracee)?, scan_all(tracee, Region::all_of(tracee.0), catalog)?);
        let loader = modules.iter().find_map(|it| Loader::of(catalog.binary(it.file), it.bias));
        let loading = (modules.len() > 1).then_some(tracee);
        let vdso = Region::vdso(tracee.0).unwrap_or_default();
        Ok(Self { memory, modules, vdso, loader, loading, mapped: Vec::new() })
    }

    pub fn fork(&self, child: Tracee) -> Result<Self> {
        let (memory, modules) = (open_memory(child)?, self.modules.clone());
        let (vdso, loader) = (self.vdso.clone(), self.loader.as_ref().map(Loader::forked));
        Ok(Self { memory, modules, vdso, loader, loading: None, mapped: Vec::new() })
    }

    pub fn hook(&self) -> Option<u64> {
        self.loader.as_ref().map(|loader| loader.hook)
    }

    /// The hook's link-time address, if it is in this module.
    #[cfg(target_arch = "x86_64")]
    pub fn hook_in(&self, module: &Loaded) -> Option<u64> {
        self.hook().filter(|hook| module.text.contains(hook)).map(|hook| module.place(hook).address)
    }

    /// Notes that a thread has reached the hook.
    pub fn enter_hook(&mut self, tracee: Tracee) -> Mappings {
        let Some(loader) = &mut self.loader else { return Mappings::Added(Vec::new()) };
        self.loading = loader.is_busy(&self.memory).then_some(tracee);
        loader.changes(tracee, &self.memory)
    }

    /// Notes the end of a system call, which may mean that a library has been mapped.
    pub fn leave_syscall(&mut self, tracee: Tracee, number: i64, result: i64) -> Option<Mappings> {
        (self.loading == Some(tracee)).then_some(())?;
        self.mapped.extend((number == libc::SYS_mmap && result > 0).then_some(result as u64));
        (number == libc::SYS_close).then_some(())?;
        let found = self.mapped.drain(..).map(|address| {
            Ok(Region::at_or_after(tracee.0, address)?.filter(|it| it.addresses.contains(&address)))
        });
        Some(match found.collect::<std::io::Result<Vec<_>>>() {
            Ok(regions) => Mappings::Added(regions.into_iter().flatten().collect()),
            Err(_) => Mappings::All(Region::all_of(tracee.0)),
        })
    }

    pub fn compare(
        &self,
        tracee: Tracee,
        mappings: Mappings,
        catalog: &mut Catalog,
    ) -> Result<Change> {
        let lacking = |all: &[Loaded], others: &[Loaded]| {
            all.iter().filter(|it| !others.iter().any(|other| other.is(it))).cloned().collect()
        };
        let (gone, now) = match mappings {
            Mappings::Added(regions) => (Vec::new(), scan(tracee, regions, catalog)?),
            Mappings::Removed(biases) => {
                let gone = self.modules.iter().filter(|module| biases.contains(&module.bias));
                (gone.cloned().collect(), Vec::new())
            }
            Mappings::All(regions) => {
                let now = scan_all(tracee, regions, catalog)?;
                (lacking(&self.modules, &now), now)
            }
        };
        Ok(Change { gone, new: lacking(&now, &self.modules) })
    }

    pub fn apply(&mut self, Change { gone, new }: Change) {
        self.modules.retain(|module| !gone.iter().any(|it| it.is(module)));
        self.modules.extend(new);
    }

    /// Whether the loader is at work, as it is from the start of a dynamically linked program.
    pub fn is_loading(&self) -> bool {
        self.loading.is_some()
    }

    /// The fastest that a thread may run without a library escaping us.
    pub fn pace(&self, tracee: Tracee) -> Pace {
        if self.loading == Some(tracee) { Pace::ToSyscall } else { Pace::Free }
    }

    pub fn module_at(&self, address: u64) -> Option<&Loaded> {
        self.modules.iter().find(|module| module.text.contains(&address))
    }

    /// Why code at this address cannot be counted, if it is in no module.
    pub fn gap_at(&self, address: u64) -> Option<Gap> {
        match self.module_at(address) {
            Some(_) => None,
            None if self.vdso.contains(&address) => Some(Gap::Vdso),
            None => Some(Gap::Generated),
        }
    }

    /// The last byte of the instruction that ends at `after`.
    pub fn site_before(&self, after: u64) -> Option<Place> {
        let inside = after.checked_sub(1)?;
        Some(self.module_at(inside)?.place(inside))
    }
}

fn open_memory(tracee: Tracee) -> Result<Memory> {
    Memory::for_writing(tracee.0)
        .with_context(|| format!("cannot open the memory of process {tracee}; {NEEDS_ROOT}"))
}

fn scan_all(tracee: Tracee, code: Vec<Region>, catalog: &mut Catalog) -> Result<Vec<Loaded>> {
    ensure!(!code.is_empty(), "cannot read the mappings of process {tracee}; {NEEDS_ROOT}");
    scan(tracee, code, catalog)
}

/// The modules that these mappings belong to.
fn scan(tracee: Tracee, mut code: Vec<Region>, catalog: &mut Catalog) -> Result<Vec<Loaded>> {
    let mut modules: Vec<Loaded> = Vec::new();
    code.retain(|mapping| mapping.inode != 0);
    for mapping in &code {
        let Some(file) = catalog.open(tracee, mapping)? else { continue };
        let binary = catalog.binary(file);
        let (Some(bias), text) = (mapping.bias(binary), binary.text()) else { continue };
        let text = text.start.0.wrapping_add(bias)..text.end.0.wrapping_add(bias);
        let module = Loaded { file, bias, text, selection: catalog.selection(file) };
        // A program may map just a part of a file's code again, as V8 does.
        let is_mapped = |address| {
            code.iter().any(|part| part.inode == mapping.inode && part.addresses.contains(&address))
        };
        let is_whole = is_mapped(module.text.start) && is_mapped(module.text.end.wrapping_sub(1));
        if !is_whole {
            catalog.note_partial_mapping(file);
        } else if !modules.iter().any(|known| known.is(&module)) {
            modules.push(module);
        }
    }
    Ok(modules)
}
