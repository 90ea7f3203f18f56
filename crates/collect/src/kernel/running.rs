//! Places an address of the running kernel, as of the time of its sample.

use std::ops::Range;
use std::sync::Arc;

use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::kernel::{Kcore, running_build_id, text_of, usual_text_start};
use arcprof_symbols::table::kallsyms::Kallsyms;

use super::generated::ListedCode;
use super::modules::Modules;
use crate::batch::ImageAddress;
use crate::images::{ImageId, Images, Names};
use crate::processes::AddressSpace;

const GONE: &str = "its module or BPF program was gone before arcprof could read its symbols, or the kernel does not list it";
const HIDDEN: &str =
    "the kernel hides the addresses of its modules; set kernel.kptr_restrict to 1 or less";

pub(crate) struct RunningKernelCode {
    listing: Arc<Kallsyms>,
    core: ImageId,
    /// Where the kernel's own code is, and what was added to its addresses. `None` if that is hidden.
    placed: Option<(Range<u64>, u64)>,
    /// `None` if the kernel hides their addresses.
    others: Option<(Modules, ListedCode)>,
    /// The image of all code that is in no list.
    unlisted: Option<ImageId>,
}

impl RunningKernelCode {
    /// Reads the kernel's symbols, which takes some 50 ms unless they are cached.
    pub fn new(images: &mut Images) -> Self {
        let mut modules = Modules::default();
        let listing = modules.start();
        let build_id = running_build_id().unwrap_or_default();
        let kcore = Kcore::open().inspect_err(|error| log::debug!("/proc/kcore: {error}")).ok();
        let listed = listing.address_of("_stext").zip(end_of_code(&listing));
        let addresses = listed.map(|(start, end)| start..end).or_else(|| kcore.as_ref()?.image());
        let placed = addresses.map(|addresses| {
            let in_file = || Some(text_of(&images.search.kernel_file(None, &build_id)?)?.start.0);
            let bias = kcore.as_ref().and_then(Kcore::slide).unwrap_or_else(|| {
                let linked = in_file().or_else(|| usual_text_start(std::env::consts::ARCH));
                linked.map_or(0, |linked| addresses.start.wrapping_sub(linked))
            });
            (addresses, bias)
        });
        let (addresses, bias) = placed.clone().unwrap_or_default();
        let linked = |address: u64| ModuleAddress(address.wrapping_sub(bias));
        let text = linked(addresses.start)..linked(addresses.end);
        let (path, kind, own) = (Module::KERNEL.into(), ModuleKind::Kernel, listing.clone());
        let names = Names::Excerpts(Arc::new(move |addresses| own.of_core(addresses, bias)));
        let core = images.add(Module { path, kind, build_id, text, ..Module::default() }, names);
        let others = listed.map(|_| (modules, ListedCode::default()));
        Self { listing, core, placed, others, unlisted: None }
    }

    /// `announced` is the generated code of which the kernel's records have told.
    pub fn place(
        &mut self,
        address: u64,
        time_ns: u64,
        announced: &mut AddressSpace,
        images: &mut Images,
    ) -> Option<ImageAddress> {
        let in_core = |bias| ImageAddress {
            image: self.core,
            address: ModuleAddress(address.wrapping_sub(bias)),
        };
        match (&self.placed, &mut self.others) {
            (Some((addresses, bias)), others) if addresses.contains(&address) => {
                others.iter_mut().for_each(|(modules, _)| modules.glance(time_ns));
                Some(in_core(*bias))
            }
            (_, Some((modules, generated))) => modules
                .place(address, time_ns, images)
                .or_else(|| generated.place(address, time_ns, announced, images)),
            (placed, None) => announced
                .place(RuntimeAddress(address))
                .or_else(|| placed.is_none().then(|| in_core(0))),
        }
    }

    /// For an interrupted instruction that `place` knows nothing of.
    pub fn unlisted(&mut self, images: &mut Images) -> ImageAddress {
        let image = *self.unlisted.get_or_insert_with(|| {
            let (path, kind) = ("[other kernel code]".into(), ModuleKind::Kernel);
            let reason = if self.others.is_some() { GONE } else { HIDDEN };
            images.add(Module { path, kind, ..Module::default() }, Names::Missing(reason.into()))
        });
        ImageAddress { image, address: ModuleAddress(0) }
    }

    pub fn listing(&self) -> Arc<Kallsyms> {
        self.listing.clone()
    }
}

/// aarch64 lists `_etext` as data. Nothing else runs between there and the start-up code.
fn end_of_code(listing: &Kallsyms) -> Option<u64> {
    let marked = ["_etext", "_sinittext"].into_iter().find_map(|name| listing.address_of(name));
    marked.or_else(|| Some(listing.symbols_of(None).last()?.start.0))
}
