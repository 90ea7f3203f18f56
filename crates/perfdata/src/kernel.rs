//! The recorded kernel and its modules, named only from symbols that are known to be theirs.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use arcprof_collect::Collector;
use arcprof_collect::images::Excerpts;
use arcprof_linux::perf::Fields;
use arcprof_linux::procfs::MappedFile;
use arcprof_profile::{Module, ModuleAddress};
use arcprof_symbols::table::Symbol;
use arcprof_symbols::table::kallsyms::{Kallsyms, RunningKernel, running_build_id};
use arcprof_symbols::{Binary, is_same_build_id};
use object::{Object, ObjectSymbol};

use crate::files::{Doubt, Files};
use crate::header::{KERNEL_NAME, is_vmlinux};

const ANOTHER_KERNEL: &str = "it may be of another kernel than the running one; give its vmlinux with -x or its kallsyms with --symbols";

type Lazy<T> = Arc<LazyLock<T, Box<dyn FnOnce() -> T + Send>>>;

/// A symbol and its address in the recording.
#[derive(Clone)]
struct Anchor(String, u64);

pub struct Kernel<'a> {
    files: &'a Files,
    is_mapped: bool,
    /// The listing is to be read at the first sample in the kernel.
    reads_ahead: bool,
    /// Read when a sample first needs it.
    listing: Option<Lazy<Kallsyms>>,
}

impl<'a> Kernel<'a> {
    pub fn new(files: &'a Files) -> Self {
        Self { files, is_mapped: false, reads_ahead: true, listing: None }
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
            let (name, start) = (module_name(mapped.path), mapped.addresses.start);
            let build_id = build_id.unwrap_or_default().to_vec();
            let module = Module { path: name.clone().into(), build_id, ..Module::default() };
            let symbols = self.symbols(move |listing, _| listing.of_module(&name, start));
            collector.listed_in_kernel(mapped.addresses.clone(), module, symbols);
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

    /// Code that the kernel made, such as a BPF program.
    pub fn generated(&self, mut record: Fields, collector: &mut Collector) -> Option<()> {
        let (start, size) = (record.u64()?, u64::from(record.u32()?));
        let (_kind, flags, name) = (record.u16()?, record.u16()?, record.text().into_owned());
        let is_removal = flags & 1 == 1;
        if !is_removal {
            let end = start.checked_add(size)?;
            let module = Module { path: name.clone().into(), ..Module::default() };
            let (first, limit) = (ModuleAddress(start), ModuleAddress(end));
            let symbol = Symbol { name, start: first, size, limit, ..Symbol::default() };
            collector.listed_in_kernel(
                start..end,
                module,
                Ok(Arc::new(move |_| vec![symbol.clone()])),
            );
        }
        Some(())
    }

    fn add_core(
        &mut self,
        mapped: &MappedFile,
        build_id: &[u8],
        anchor: Anchor,
        collector: &mut Collector,
    ) {
        self.listing = self.find_listing(build_id, anchor.clone());
        // Start-up code and trampolines lie past the recorded end, and symbols tell them apart.
        let onwards = mapped.addresses.start..u64::MAX;
        let sources = &self.files.sources;
        let given = match build_id {
            [] => sources
                .given(|given| is_vmlinux(given.path()))
                .inspect(|given| self.files.doubt(given.path(), Doubt::Unchecked)),
            _ => sources.given(|given| given.has_build_id(build_id)),
        };
        let found = || self.listing.is_none().then(|| sources.search.by_build_id(build_id))?;
        if let Some(vmlinux) = given.or_else(|| found().map(Arc::new))
            && let Some(bias) = anchor.bias_of(&vmlinux)
        {
            // Few samples are in modules, which alone need the listing then.
            self.reads_ahead = false;
            return collector.loaded_in_kernel(onwards, bias, vmlinux);
        }
        log::debug!("no vmlinux with `{}` is at hand; trying kallsyms", anchor.0);
        let module =
            Module { path: KERNEL_NAME.into(), build_id: build_id.into(), ..Module::default() };
        let is_open = self.listing.is_some() || mapped.addresses.is_empty();
        let addresses = if is_open { onwards } else { mapped.addresses.clone() };
        collector.listed_in_kernel(addresses, module, self.symbols(Kallsyms::of_core));
    }

    fn find_listing(&self, build_id: &[u8], anchor: Anchor) -> Option<Lazy<Kallsyms>> {
        let is_running = match build_id {
            [] => self.files.is_local,
            _ => running_build_id().is_some_and(|running| is_same_build_id(&running, build_id)),
        };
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

    fn symbols(
        &self,
        select: impl Fn(&Kallsyms, &[ModuleAddress]) -> Vec<Symbol> + Send + Sync + 'static,
    ) -> Result<Excerpts, String> {
        let listing = self.listing.clone().ok_or(ANOTHER_KERNEL)?;
        Ok(Arc::new(move |addresses| select(&listing, addresses)))
    }
}

impl Anchor {
    /// Address 0 means that the kernel hid it.
    fn bias_of(&self, vmlinux: &Binary) -> Option<u64> {
        let address =
            vmlinux.with_object(|object| Some(object.symbol_by_name(&self.0)?.address()))?;
        (self.1 != 0 && address != 0).then(|| self.1.wrapping_sub(address))
    }
}

/// `[snd_hda]` for `/lib/modules/…/snd-hda.ko.xz`, as kallsyms has it.
fn module_name(path: &Path) -> String {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    match file.split_once(".ko") {
        Some((name, _)) => format!("[{}]", name.replace('-', "_")),
        None => file.into(),
    }
}
