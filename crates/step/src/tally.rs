//! The counts, and the profile that is made of them.

use arcprof_collect::batch;
use arcprof_collect::images::ImageId;
use arcprof_collect::tail_calls::{Locators, TailCalls};
use arcprof_profile::*;
use arcprof_symbols::Locator;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, FileAddress, FileIndex};

pub type ThreadIndex = usize;

#[derive(Default)]
pub struct ThreadCounts {
    pub thread: Thread,
    pub instructions: FxHashMap<FileAddress, u64>,
    /// Where each file was loaded, and all its instructions. Kept only if everything is stepped.
    pub by_file: FxHashMap<Option<FileIndex>, (u64, u64)>,
}

#[derive(Default)]
pub struct Counts {
    pub threads: Vec<ThreadCounts>,
    /// By the last byte of the calling instruction, and the callee's entry.
    calls: FxHashMap<(Option<FileAddress>, FileAddress), u64>,
    pub instructions: u64,
    pub run: Run,
}

impl Counts {
    pub fn add_instruction(&mut self, thread: ThreadIndex, place: FileAddress, times: u64) {
        if times > 0 {
            *self.threads[thread].instructions.entry(place).or_default() += times;
            self.instructions += times;
        }
    }

    pub fn add_calls(&mut self, site: Option<FileAddress>, callee: FileAddress, calls: u64) {
        if calls > 0 {
            *self.calls.entry((site, callee)).or_default() += calls;
        }
    }

    /// Rows are added in order of address, so that equal counts give equal profiles. The modules with
    /// counts come first, and their number is given too.
    pub fn into_profile(self, catalog: &mut Catalog) -> (Profile, usize) {
        let mut builder = ProfileBuilder::default();
        *builder.run() = self.run;
        let metric = builder.metric(Metric {
            has_stacks: false,
            ..Metric::new("instructions", Unit::Instructions)
        });
        let counted = self.threads.iter().flat_map(|tally| tally.instructions.keys());
        let mut locators = locators(counted, catalog, &mut builder);
        let counted_modules = builder.profile().modules.len();
        let calls = sorted(self.calls);
        for end in calls.iter().flat_map(|((site, callee), _)| site.iter().chain([callee])) {
            let load = || Locator::new(catalog.files[end.file].take_symbols(), &mut builder);
            locators.entry(end.file as ImageId).or_insert_with(load);
        }
        for tally in self.threads.into_iter().filter(|tally| !tally.instructions.is_empty()) {
            let thread = builder.thread(tally.thread);
            for (place, count) in sorted(tally.instructions) {
                let location = locate(&mut locators, &mut builder, in_image(place));
                let stack = builder.stack(None, location);
                let amount = Amount::new(count, count);
                builder.add_sample(Sample { metric, thread, stack, labels: None, amount });
            }
        }
        // A tail call from outside the scope is known only by its return address.
        let mut tail_calls = TailCalls::default();
        for ((site, callee), calls) in calls {
            let (site, callee) =
                (site.filter(|&site| !is_made_up(site, catalog, &locators)), in_image(callee));
            let site =
                site.and_then(|site| tail_calls.exact_site(&locators, in_image(site), callee));
            let mut locate = |place| locate(&mut locators, &mut builder, place);
            let (site, callee) = (site.map(&mut locate), locate(callee));
            builder.add_arc(CallArc { site, callee, labels: None, calls });
        }
        // Freeing the debug information piece by piece would delay the report.
        rayon::spawn(|| drop(locators));
        (builder.finish(), counted_modules)
    }
}

fn sorted<K: Ord>(counts: FxHashMap<K, u64>) -> Vec<(K, u64)> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable();
    counts
}

fn in_image(place: FileAddress) -> batch::ImageAddress {
    batch::ImageAddress { image: place.file as ImageId, address: ModuleAddress(place.address) }
}

fn locate(
    locators: &mut Locators,
    builder: &mut ProfileBuilder,
    at: batch::ImageAddress,
) -> LocationId {
    locators.get_mut(&at.image).expect("every file has one").locate(builder, at.address)
}

/// Adds the files that hold `places`, and parses their debug information side by side.
fn locators<'a>(
    places: impl Iterator<Item = &'a FileAddress>,
    catalog: &mut Catalog,
    builder: &mut ProfileBuilder,
) -> Locators {
    let mut addresses = vec![Vec::new(); catalog.files.len()];
    places.for_each(|place| addresses[place.file].push(ModuleAddress(place.address)));
    let files = catalog.files.iter_mut().zip(addresses).zip(0..);
    let mut files: Vec<_> = files
        .filter(|((_, addresses), _)| !addresses.is_empty())
        .map(|((file, addresses), image)| (image, file.take_symbols(), addresses))
        .collect();
    files.par_iter_mut().for_each(|(_, symbols, addresses)| {
        addresses.sort_unstable();
        // Neighbours nearly always share their function, and a miss is only parsed later.
        addresses.dedup_by_key(|address| address.0 / 64);
        symbols.prepare(addresses.iter().copied());
    });
    files.into_iter().map(|(image, symbols, _)| (image, Locator::new(symbols, builder))).collect()
}

/// The return address of a signal handler or a coroutine is the start of a function, and follows
/// no call.
fn is_made_up(site: FileAddress, catalog: &Catalog, locators: &Locators) -> bool {
    let is_counted = catalog.selection(site.file).is_some_and(|it| it.contains(site.address));
    let (symbols, after) =
        (&locators[&in_image(site).image].symbols, ModuleAddress(site.address + 1));
    let is_padding = symbols.table.find(ModuleAddress(site.address)).is_none();
    (!is_counted || is_padding)
        && symbols.table.find(after).is_some_and(|next| next.start == after)
        && symbols.called_before(after).is_none()
}
