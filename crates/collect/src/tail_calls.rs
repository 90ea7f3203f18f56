//! Restores the functions that tail calls take off the stack.
//!
//! When a call instruction names `f` and the frame below it is `g`, then `f` was entered and has
//! jumped on without returning. Without this, `g`'s time and calls would go to `f`'s caller.

use arcprof_profile::{ModuleAddress, ModuleKind};
use arcprof_symbols::table::{Symbol, SymbolKind};
use arcprof_symbols::{Locator, ModuleSymbols};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::batch::{ImageAddress, RawArc};
use crate::images::ImageId;

pub type Locators = FxHashMap<ImageId, Locator>;

/// A function is known here by the place of its entry.
#[derive(Default)]
pub struct TailCalls {
    /// For each call site, a place in every counted function that returns to it.
    entered: FxHashMap<ImageAddress, FxHashSet<ImageAddress>>,
    /// The jump, if one is found, from one function to another.
    jumps: FxHashMap<(ImageAddress, ImageAddress), Option<ImageAddress>>,
}

impl TailCalls {
    pub fn note_entries(&mut self, arcs: impl Iterator<Item = RawArc>) {
        for arc in arcs {
            arc.site.map(|site| self.entered.entry(site).or_default().insert(arc.callee));
        }
    }

    pub fn keep_only(&mut self, images: &FxHashSet<ImageId>) {
        let is_kept = |place: &ImageAddress| images.contains(&place.image);
        self.entered.retain(|site, _| is_kept(site));
        self.entered.values_mut().for_each(|callees| callees.retain(is_kept));
        self.jumps.retain(|(from, to), _| is_kept(from) && is_kept(to));
    }

    /// A place in the function that `site` called, if that is not the one that holds `callee`.
    pub fn skipped_frame(
        &mut self,
        locators: &Locators,
        site: ImageAddress,
        callee: ImageAddress,
    ) -> Option<ImageAddress> {
        let (called, callee) = mismatch(locators, site, callee)?;
        Some(self.jump(locators, called, callee).unwrap_or(called))
    }

    /// Where the calls that reached `callee` and return to `site` came from.
    pub fn true_site(
        &mut self,
        locators: &Locators,
        site: ImageAddress,
        callee: ImageAddress,
    ) -> ImageAddress {
        let Some((called, callee)) = mismatch(locators, site, callee) else { return site };
        // In a chain of tail calls, all the functions return to one site.
        let chain = self
            .entered
            .get(&site)
            .into_iter()
            .flatten()
            .filter_map(|&place| function_at(locators, place));
        let chain: FxHashSet<ImageAddress> =
            chain.chain([called]).filter(|&function| function != callee).collect();
        let jumps: Vec<ImageAddress> =
            chain.into_iter().filter_map(|from| self.jump(locators, from, callee)).collect();
        match jumps[..] {
            [only] => only,
            _ => self.jump(locators, called, callee).unwrap_or(called),
        }
    }

    /// The same where `callee` is an entry and nothing may be guessed: `None` if the call went to
    /// another function, and that has no jump to the callee.
    pub fn exact_site(
        &mut self,
        locators: &Locators,
        site: ImageAddress,
        callee: ImageAddress,
    ) -> Option<ImageAddress> {
        match called_at(locators, site, callee.image) {
            Called::Function(called) if called != callee => self.jump(locators, called, callee),
            Called::Function(_) | Called::Unknown => Some(site),
            Called::InAnotherImage => None,
        }
    }

    fn jump(
        &mut self,
        locators: &Locators,
        from: ImageAddress,
        to: ImageAddress,
    ) -> Option<ImageAddress> {
        *self.jumps.entry((from, to)).or_insert_with(|| {
            let symbols = symbols(locators, from.image)?;
            let mut jumps = symbols.tail_calls(symbols.table.find(from.address)?).into_iter();
            let (address, _) = jumps.find(|(_, target)| {
                resolve(locators, from.image, target, to.image) == Called::Function(to)
            })?;
            Some(ImageAddress { address, ..from })
        })
    }
}

fn symbols(locators: &Locators, image: ImageId) -> Option<&ModuleSymbols> {
    // The kernel redirects calls as it boots, so its file does not tell where they lead.
    Some(&locators.get(&image)?.symbols).filter(|it| it.module.kind != ModuleKind::Kernel)
}

fn function_at(locators: &Locators, place: ImageAddress) -> Option<ImageAddress> {
    let symbol = symbols(locators, place.image)?.table.find(place.address)?;
    // A stub jumps on as a matter of course, and a label may just be where the code fell through.
    (symbol.kind == SymbolKind::Function).then_some(ImageAddress { address: symbol.start, ..place })
}

/// The function that `site` called and the one that holds `callee`, if both are known and differ.
fn mismatch(
    locators: &Locators,
    site: ImageAddress,
    callee: ImageAddress,
) -> Option<(ImageAddress, ImageAddress)> {
    let Called::Function(called) = called_at(locators, site, callee.image) else { return None };
    let callee = function_at(locators, callee)?;
    // The dynamic loader runs between a stub and its function, the first time.
    let name = &symbols(locators, callee.image)?.table.find(callee.address)?.name;
    (called != callee && !name.starts_with("_dl_runtime_")).then_some((called, callee))
}

/// Where a call or jump leads.
#[derive(PartialEq)]
enum Called {
    Function(ImageAddress),
    InAnotherImage,
    /// It is indirect, or an ifunc decides.
    Unknown,
}

fn called_at(locators: &Locators, site: ImageAddress, arrived_in: ImageId) -> Called {
    let after = ModuleAddress(site.address.0.wrapping_add(1));
    let target = symbols(locators, site.image).and_then(|symbols| symbols.called_before(after));
    let target = target.filter(|target| !target.name.starts_with("__x86_indirect"));
    target.map_or(Called::Unknown, |target| resolve(locators, site.image, target, arrived_in))
}

/// Follows a stub to the image where the call arrived, or else to the caller's own.
fn resolve(locators: &Locators, image: ImageId, target: &Symbol, arrived_in: ImageId) -> Called {
    let entry =
        |image, symbol: &Symbol| Called::Function(ImageAddress { image, address: symbol.start });
    let Some(name) = target.name.strip_suffix("@plt") else { return entry(image, target) };
    let export = |image| {
        let function = symbols(locators, image)?.export(name)?;
        Some(function.map_or(Called::Unknown, |function| entry(image, function)))
    };
    // The stub of an ifunc that is not exported has no name but `*ABS*`.
    let other = if name.starts_with('*') { Called::Unknown } else { Called::InAnotherImage };
    export(arrived_in).or_else(|| export(image)).unwrap_or(other)
}
