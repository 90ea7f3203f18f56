//! The recorded kernel and its modules, named only from symbols that are known to be theirs.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arcprof_collect::Collector;
use arcprof_collect::images::Names;
use arcprof_linux::procfs::MappedFile;
use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use arcprof_symbols::kernel::{self, Kcore, module_build_id, running_build_id};
use arcprof_symbols::table::Symbol;
use arcprof_symbols::table::kallsyms::{Kallsyms, RunningKernel};
use arcprof_symbols::{Binary, is_same_build_id};
use object::{Object, ObjectSymbol};

use crate::files::{Doubt, Files};
use crate::header::{KERNEL_NAME, is_vmlinux};

const ANOTHER_KERNEL: &str = "it may be of another kernel than the running one; give its vmlinux with -x or its kallsyms with --symbols";
const ANOTHER_MODULE: &str = "another build of it is loaded now; give the recorded .ko with -x";
const PAGE: u64 = 4096;

type Lazy<T> = Arc<LazyLock<T, Box<dyn FnOnce() -> T + Send>>>;

/// A symbol and its address in the recording. Address 0 means that the kernel hid it.
#[derive(Clone)]
struct Anchor(String, u64);

pub struct Kernel<'a> {
    files: &'a Files,
    is_mapped: bool,
    /// The listing is that of the modules which are loaded now.
    lists_loaded: bool,
    /// The listing is to be read at the first sample in the kernel.
    reads_ahead: bool,
    /// Read when a sample first needs it.
    listing: Option<Lazy<Kallsyms>>,
}

impl<'a> Kernel<'a> {
    pub fn new(files: &'a Files) -> Self {
        Self { files, is_mapped: false, lists_loaded: false, reads_ahead: true, listing: None }
    }

    pub fn mapped(&mut self, mapped: &MappedFile, collector: &mut Collector) {
        let path = mapped.path.to_string_lossy();
        let build_id = mapped.identity.build_id();
        if let Some(symbol) = path.strip_prefix(KERNEL_NAME) {
            if !std::mem::replace(&mut self.is_mapped, true) {
                let build_id = build_id.unwrap_or(&self.files.header.kernel_build_id);
                self.add_core(mapped, build_id, Anchor(symbol.into(), mapped.offset.0), collector);
            }
        } else if path.starts_with(['/', '[']) {
            self.add_module(mapped, collector);
        }
    }

    /// Starts to read the symbols, which can take as long as reading all the samples.
    pub fn sampled(&mut self) {
        if let Some(listing) = self.listing.as_ref().filter(|_| self.reads_ahead).cloned() {
            self.reads_ahead = false;
            // Without the thread, they are read when they are needed.
            _ = std::thread::Builder::new().spawn(move || _ = LazyLock::force(&listing));
        }
    }

    fn add_module(&self, mapped: &MappedFile, collector: &mut Collector) {
        let Range { start, end } = mapped.addresses;
        let name = match kernel::module_name(mapped.path) {
            Some(name) => format!("[{name}]"),
            None => mapped.path.file_name().unwrap_or_default().to_string_lossy().into(),
        };
        let module = Module {
            path: name.clone().into(),
            build_id: mapped.identity.build_id().unwrap_or_default().to_vec(),
            text: ModuleAddress(0)..ModuleAddress(end - start),
            kind: ModuleKind::Kernel,
            ..Module::default()
        };
        let listed = move |listing: &Kallsyms, _: &[ModuleAddress]| {
            let mut own = listing.symbols_of(Some(name.trim_matches(['[', ']'])));
            own.retain(|symbol| (start..end).contains(&symbol.start.0));
            // It may have been loaded again since, somewhere else.
            let is_in_place = own.iter().any(|symbol| symbol.start.0 - start < PAGE);
            own.into_iter()
                .filter(|_| is_in_place)
                .map(|it| it.moved(start.wrapping_neg()))
                .collect()
        };
        let given = self.given(&module, |given| given.stands_in_kernel_for(&module));
        let names = match given {
            Some(file) => Names::Binary(file),
            None if self.was_replaced(&module) => Names::Missing(ANOTHER_MODULE.into()),
            None => self.names(listed),
        };
        collector.add_kernel_part(start..end, start, module, names);
    }

    /// A module that is built and loaded again often gets its old place.
    fn was_replaced(&self, module: &Module) -> bool {
        let loaded = || module_build_id(&module.kernel_module_name()?);
        self.lists_loaded
            && !module.build_id.is_empty()
            && loaded().is_some_and(|id| !is_same_build_id(&id, &module.build_id))
    }

    /// The user's file for a part of the kernel, which without a build id only has to look like it.
    fn given(&self, module: &Module, is_alike: impl Fn(&Binary) -> bool) -> Option<Arc<Binary>> {
        let sources = &self.files.sources;
        match &module.build_id[..] {
            [] => sources
                .given(is_alike)
                .inspect(|_| self.files.doubt(&module.path, Doubt::Unchecked)),
            build_id => sources.given(|given| given.has_build_id(build_id)),
        }
    }

    fn add_core(
        &mut self,
        mapped: &MappedFile,
        build_id: &[u8],
        anchor: Anchor,
        collector: &mut Collector,
    ) {
        let is_running = match build_id {
            [] => self.files.is_local,
            _ => running_build_id().is_some_and(|running| is_same_build_id(&running, build_id)),
        };
        self.lists_loaded = is_running && self.files.sources.kernel_listing.is_none();
        self.listing = self.find_listing(build_id, is_running, anchor.clone());
        // Start-up code and trampolines lie past the recorded end, and symbols tell them apart.
        let onwards = mapped.addresses.start..u64::MAX;
        let (path, kind) = (KERNEL_NAME.into(), ModuleKind::Kernel);
        let mut module = Module { path, kind, build_id: build_id.into(), ..Module::default() };
        let given = self.given(&module, |given| given.is_vmlinux() || is_vmlinux(given.path()));
        let found = || self.files.sources.search.kernel_file(None, build_id).map(Arc::new);
        if let Some(vmlinux) = given.or_else(found)
            && let Some(bias) = anchor.bias_of(&vmlinux)
        {
            // Few samples are in modules, which alone need the listing then.
            self.reads_ahead = false;
            module.text = kernel::text_of(&vmlinux).unwrap_or_else(|| vmlinux.text());
            return collector.add_kernel_part(onwards, bias, module, Names::Binary(vmlinux));
        }
        log::debug!("no vmlinux with `{}` is at hand; trying kallsyms", anchor.0);
        let mut bias = 0;
        if let Some(start) = self.text_start(&anchor).filter(|_| !build_id.is_empty()) {
            let of_running = || {
                let kcore = is_running.then(Kcore::open)?.ok()?;
                Some(kcore.image()?.start.wrapping_sub(kcore.slide()?))
            };
            let usual = || kernel::usual_text_start(&self.files.header.architecture);
            let linked = of_running().or_else(usual).unwrap_or(start);
            let size = mapped.addresses.end.saturating_sub(start).max(1);
            module.text = ModuleAddress(linked)..ModuleAddress(linked.saturating_add(size));
            bias = start.wrapping_sub(linked);
        }
        let is_open = self.listing.is_some() || mapped.addresses.is_empty();
        let addresses = if is_open { onwards } else { mapped.addresses.clone() };
        let names = self.names(move |listing, addresses| listing.of_core(addresses, bias));
        collector.add_kernel_part(addresses, bias, module, names);
    }

    /// Where `_stext` was.
    fn text_start(&self, Anchor(name, address): &Anchor) -> Option<u64> {
        match (&**name, &*self.files.header.architecture) {
            _ if *address == 0 => None,
            ("_stext", _) | ("_text", "x86_64") => Some(*address),
            _ => self.listing.as_ref()?.address_of("_stext"),
        }
    }

    fn find_listing(
        &self,
        build_id: &[u8],
        is_running: bool,
        anchor: Anchor,
    ) -> Option<Lazy<Kallsyms>> {
        let given = self.files.sources.kernel_listing.clone();
        let copy = arcprof_symbols::perf_cache(build_id, "kallsyms");
        if given.is_none() && !is_running && copy.is_none() {
            return None;
        }
        // Without a build id, only the same address shows that it is the same kernel.
        let may_have_moved = given.is_some() || !build_id.is_empty();
        let read = move || {
            let Anchor(name, address) = anchor;
            let anchored = |text: &[u8]| Kallsyms::anchored(text, &name, address);
            let fits = |listing: &Kallsyms| may_have_moved || listing.shift == 0;
            let running = || {
                let listing = is_running.then(|| RunningKernel::default().listing())?;
                listing.with_anchor(&name, address).filter(fits)
            };
            let copied = || anchored(&std::fs::read(copy?).ok()?).filter(fits);
            given.and_then(|text| anchored(&text)).or_else(running).or_else(copied).unwrap_or_else(
                || {
                    log::debug!(
                        "kallsyms hides its addresses or is of another boot, so it is not used"
                    );
                    Kallsyms::default()
                },
            )
        };
        Some(Arc::new(LazyLock::new(Box::new(read))))
    }

    fn names(
        &self,
        select: impl Fn(&Kallsyms, &[ModuleAddress]) -> Vec<Symbol> + Send + Sync + 'static,
    ) -> Names {
        match self.listing.clone() {
            Some(listing) => {
                Names::Excerpts(Arc::new(move |addresses| select(&listing, addresses)))
            }
            None => Names::Missing(ANOTHER_KERNEL.into()),
        }
    }
}

impl Anchor {
    fn bias_of(&self, vmlinux: &Binary) -> Option<u64> {
        let address =
            vmlinux.with_object(|object| Some(object.symbol_by_name(&self.0)?.address()))?;
        (self.1 != 0 && address != 0).then(|| self.1.wrapping_sub(address))
    }
}
