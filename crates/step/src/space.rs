//! The modules of one address space, followed as the dynamic loader adds and removes them.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use arcprof_record::procfs::{Memory, Region};
use arcprof_record::ptrace::{Pace, Tracee};
use arcprof_symbols::Binary;
use object::{Object, ObjectSymbol};

use crate::catalog::{Catalog, FileIndex, Place};
use crate::scope::Selection;
use arcprof_profile::Gap;

/// The offset of `r_state` in the loader's `r_debug`. It is 0 while no change is under way.
const LOADER_STATE: u64 = 24;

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

/// The empty function that the loader calls, for debuggers, around each change.
#[derive(Clone, Copy)]
struct Hook {
    function: u64,
    state: Option<u64>,
}

pub struct AddressSpace {
    pub memory: Memory,
    pub modules: Vec<Loaded>,
    pub vdso: Range<u64>,
    hook: Option<Hook>,
    /// The thread that is loading libraries. Its system calls are watched, because the hook may
    /// come only after relocation, which runs some of a library's code.
    loading: Option<Tracee>,
}

impl AddressSpace {
    /// The space of a process that has just been through `exec`.
    pub fn new(tracee: Tracee, catalog: &mut Catalog) -> Result<Self> {
        let (memory, modules) = (open_memory(tracee)?, scan(tracee, catalog)?);
        let hook = modules.iter().find_map(|module| {
            let find = |name| Some(symbol(catalog.binary(module.file), name)? + module.bias);
            let state = find("_r_debug").map(|address| address + LOADER_STATE);
            Some(Hook { function: find("_dl_debug_state")?, state })
        });
        let loading = (modules.len() > 1).then_some(tracee);
        let vdso = Region::all_of(tracee.0).into_iter().find(|it| it.path.as_os_str() == "[vdso]");
        let vdso = vdso.map(|region| region.addresses).unwrap_or_default();
        Ok(Self { memory, modules, vdso, hook, loading })
    }

    pub fn fork(&self, child: Tracee) -> Result<Self> {
        let (memory, modules) = (open_memory(child)?, self.modules.clone());
        Ok(Self { memory, modules, vdso: self.vdso.clone(), hook: self.hook, loading: None })
    }

    pub fn hook(&self) -> Option<u64> {
        self.hook.map(|hook| hook.function)
    }

    /// The hook's link-time address, if it is in this module.
    #[cfg(target_arch = "x86_64")]
    pub fn hook_in(&self, module: &Loaded) -> Option<u64> {
        self.hook().filter(|hook| module.text.contains(hook)).map(|hook| module.place(hook).address)
    }

    /// Notes that a thread has reached the hook. The modules should be scanned again.
    pub fn enter_hook(&mut self, tracee: Tracee) {
        let state = self.hook.and_then(|hook| self.memory.word(hook.state?).ok());
        self.loading = state.is_some_and(|state| state as u32 != 0).then_some(tracee);
    }

    /// Whether the end of this system call means that a library has been mapped.
    pub fn has_mapped(&self, tracee: Tracee, syscall: i64) -> bool {
        self.loading == Some(tracee) && syscall == libc::SYS_close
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

/// The modules that are mapped now.
pub fn scan(tracee: Tracee, catalog: &mut Catalog) -> Result<Vec<Loaded>> {
    let mut modules: Vec<Loaded> = Vec::new();
    let mut code = Region::all_of(tracee.0);
    ensure!(!code.is_empty(), "cannot read the mappings of process {tracee}; {NEEDS_ROOT}");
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

fn symbol(binary: &Binary, name: &str) -> Option<u64> {
    // A program that has an interpreter leaves all loading to it.
    if binary.has_interpreter() {
        return None;
    }
    binary.with_object(|object| {
        let mut symbols = object.dynamic_symbols().chain(object.symbols());
        let found = symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
        found.map(|symbol| symbol.address())
    })
}
