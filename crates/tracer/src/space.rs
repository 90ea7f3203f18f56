//! An address space: its memory and breakpoints, and its modules as the loader adds and removes them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arcprof_collect::images::{ImageId, Images, Names};
use arcprof_linux::procfs::{self, Memory, Region};
use arcprof_linux::ptrace::Tracee;
use arcprof_symbols::Binary;
use rustc_hash::FxHashSet;

use crate::breakpoints::Breakpoints;
use crate::loader::{Loader, Mappings};

pub struct LoadedModule {
    pub image: ImageId,
    pub binary: Arc<Binary>,
    /// What is added to a link-time address.
    pub bias: u64,
    pub text: Range<u64>,
    /// The first mapping of its code.
    pub region: Region,
    /// If it is a dynamic loader: the function that it calls around each change.
    pub loader_hook: Option<u64>,
}

impl LoadedModule {
    pub fn link_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }
}

#[derive(Default)]
pub struct Change {
    pub gone: Vec<Rc<LoadedModule>>,
    pub new: Vec<Rc<LoadedModule>>,
    /// Files of whose code only a part is mapped, as V8 does with its own. They are no modules of the
    /// space, and may be told again, as may the next.
    pub partial: Vec<Rc<LoadedModule>>,
    /// Mappings of files that cannot be read as binaries.
    pub unreadable: Vec<Region>,
    /// The mappings are closed to us, since the process is not dumpable.
    pub is_hidden: bool,
}

pub struct AddressSpace {
    pub memory: Rc<Memory>,
    pub breakpoints: Breakpoints,
    /// The program's entry point.
    pub entry: u64,
    /// Empty unless modules are followed.
    vdso: RefCell<Range<u64>>,
    /// By the start of their code.
    modules: RefCell<BTreeMap<u64, Rc<LoadedModule>>>,
    loaders: RefCell<Vec<Loader>>,
    /// The thread that is loading libraries.
    pub(crate) loading: Cell<Option<Tracee>>,
    /// The results of its calls of `mmap` for the library that it has open.
    mapped: RefCell<Vec<u64>>,
}

impl AddressSpace {
    /// `parent` is the space that this one was forked from.
    pub(crate) fn open(thread: Tracee, parent: Option<&Self>) -> io::Result<Self> {
        let memory = Rc::new(Memory::for_writing(thread.0)?);
        let breakpoints = Breakpoints::new(memory.clone());
        let entry = parent.map_or_else(|| procfs::entry_point(thread.0), |parent| parent.entry);
        let (vdso, modules, loaders, loading, mapped) = Default::default();
        let space = Self { memory, breakpoints, entry, vdso, modules, loaders, loading, mapped };
        if let Some(parent) = parent {
            space.breakpoints.inherit(&parent.breakpoints);
            space.vdso.replace(parent.vdso.borrow().clone());
            space.modules.replace(parent.modules.borrow().clone());
            space.loaders.replace(parent.loaders.borrow().iter().map(Loader::forked).collect());
        }
        Ok(space)
    }

    pub fn modules(&self) -> Vec<Rc<LoadedModule>> {
        self.modules.borrow().values().cloned().collect()
    }

    pub fn module_at(&self, address: u64) -> Option<Rc<LoadedModule>> {
        self.last_module_from(address).filter(|module| address < module.text.end)
    }

    pub fn is_in_vdso(&self, address: u64) -> bool {
        self.vdso.borrow().contains(&address)
    }

    /// 0 unless modules are followed.
    pub fn vdso_end(&self) -> u64 {
        self.vdso.borrow().end
    }

    fn last_module_from(&self, address: u64) -> Option<Rc<LoadedModule>> {
        Some(self.modules.borrow().range(..=address).next_back()?.1.clone())
    }

    /// It will be told as new if it is found again.
    pub fn forget(&self, module: &LoadedModule) {
        self.modules.borrow_mut().remove(&module.text.start);
        self.loaders.borrow_mut().retain(|loader| Some(loader.hook) != module.loader_hook);
    }

    /// Whether a loader is at work, as it is from the start of a dynamically linked program.
    pub fn is_loading(&self) -> bool {
        self.loading.get().is_some()
    }

    pub fn is_loader_hook(&self, address: u64) -> bool {
        self.loaders.borrow().iter().any(|loader| loader.hook == address)
    }

    /// The tracer calls this at a breakpoint on a hook. A client that sees a thread get there by
    /// other means does so itself.
    pub fn at_loader_hook(&self, thread: Tracee, hook: u64, images: &mut Images) -> Change {
        let mut loaders = self.loaders.borrow_mut();
        let Some(loader) = loaders.iter_mut().find(|loader| loader.hook == hook) else {
            return Change::default();
        };
        self.loading.set(loader.is_busy(&self.memory).then_some(thread));
        let mappings = loader.changes(thread, &self.memory);
        drop(loaders);
        self.update(thread, mappings, images)
    }

    /// The end of a system call of the loading thread may mean that a library has been mapped.
    pub(crate) fn after_syscall(
        &self,
        thread: Tracee,
        number: i64,
        result: i64,
    ) -> Option<Mappings> {
        let mut mapped = self.mapped.borrow_mut();
        mapped.extend((number == libc::SYS_mmap && result > 0).then_some(result as u64));
        (number == libc::SYS_close && !mapped.is_empty()).then_some(())?;
        let found = mapped.drain(..).map(|address| {
            Ok(Region::at_or_after(thread.0, address)?.filter(|it| it.addresses.contains(&address)))
        });
        Some(match found.collect::<io::Result<Vec<_>>>() {
            Ok(regions) => Mappings::Added(regions.into_iter().flatten().collect()),
            Err(cause) => {
                log::debug!("all mappings are read, since one cannot be asked for: {cause}");
                Mappings::all(thread)
            }
        })
    }

    pub(crate) fn update(&self, thread: Tracee, mappings: Mappings, images: &mut Images) -> Change {
        let mut change = Change::default();
        let those = |is_wanted: &dyn Fn(&LoadedModule) -> bool| {
            self.modules.borrow().values().filter(|it| is_wanted(it)).cloned().collect()
        };
        match mappings {
            Mappings::Added(regions) => _ = self.scan(thread, &regions, images, &mut change),
            Mappings::Removed(biases) => change.gone = those(&|it| biases.contains(&it.bias)),
            Mappings::All(regions) if regions.is_empty() => change.is_hidden = !thread.is_dying(),
            Mappings::All(regions) => {
                let vdso = regions.iter().find(|region| region.path.as_os_str() == "[vdso]");
                self.vdso.replace(vdso.map_or(0..0, |region| region.addresses.clone()));
                let kept = self.scan(thread, &regions, images, &mut change);
                change.gone = those(&|it| !kept.contains(&it.text.start));
            }
        }
        for module in &change.gone {
            self.forget(module);
            self.breakpoints.forget_unmapped(module.text.clone());
        }
        for module in &change.new {
            self.modules.borrow_mut().insert(module.text.start, module.clone());
            let loader = module.loader_hook.and_then(|_| Loader::of(&module.binary, module.bias));
            self.loaders.borrow_mut().extend(loader);
        }
        change
    }

    /// Adds to `change` what is new among these mappings, and returns where the known modules start.
    fn scan(
        &self,
        thread: Tracee,
        regions: &[Region],
        images: &mut Images,
        change: &mut Change,
    ) -> FxHashSet<u64> {
        let mut kept = FxHashSet::default();
        for region in regions.iter().filter(|region| region.inode != 0) {
            let is_it = |module: &Rc<LoadedModule>| {
                module.region.inode == region.inode
                    && region.bias(&module.binary) == Some(module.bias)
            };
            // It stays the same module whatever has become of its file.
            if let Some(known) = self.last_module_from(region.addresses.end - 1).filter(is_it) {
                kept.insert(known.text.start);
                continue;
            } else if change.new.last().is_some_and(is_it) {
                continue;
            }
            let image = images.of_mapping(&region.in_process(thread.0));
            let Names::Binary(binary) = images.get(image).image.names.clone() else {
                change.unreadable.push(region.clone());
                continue;
            };
            let (Some(bias), text) = (region.bias(&binary), binary.text()) else { continue };
            let text = text.start.0.wrapping_add(bias)..text.end.0.wrapping_add(bias);
            let is_mapped = |address| {
                regions.iter().any(|it| it.inode == region.inode && it.addresses.contains(&address))
            };
            let is_whole = is_mapped(text.start) && is_mapped(text.end.wrapping_sub(1));
            let loader_hook = Loader::of(&binary, bias).filter(|_| is_whole).map(|it| it.hook);
            let module =
                LoadedModule { image, binary, bias, text, region: region.clone(), loader_hook };
            if is_whole { &mut change.new } else { &mut change.partial }.push(module.into());
        }
        kept
    }
}
