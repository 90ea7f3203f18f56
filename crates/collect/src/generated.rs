//! Names generated code by what its compiler had listed there at the time of each sample.

use std::ops::Range;

use arcprof_profile::*;
use arcprof_symbols::demangle;
use arcprof_symbols::generated::{Growth, Listing, Meaning};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::batch::ImageAddress;
use crate::images::{ImageId, generated_module};

#[derive(Default)]
pub struct GeneratedCode {
    listings: FxHashMap<ImageId, Listing>,
    /// A forked process has its parent's code, as it was at about this time.
    parents: FxHashMap<ImageId, (ImageId, u64)>,
    /// The places that have got no name, with the times of their first and last samples.
    unlisted: FxHashMap<ImageAddress, (u64, u64)>,
    /// The lists are not known beyond this time.
    pub looked_ns: u64,
}

impl GeneratedCode {
    pub fn add(&mut self, image: ImageId, growth: Option<Growth>, trusts_clock: bool) {
        let listing = self.listings.entry(image).or_default();
        match growth {
            Some(growth) => listing.add(growth, trusts_clock),
            None => listing.close(self.looked_ns),
        }
    }

    pub fn inherit(&mut self, image: ImageId, parent: (ImageId, u64)) {
        self.parents.insert(image, parent);
    }

    /// Forgets the lists of all other images, unless one of these has inherited them.
    pub fn keep_only(&mut self, images: &FxHashSet<ImageId>) {
        let parent = |image: &ImageId| Some(self.parents.get(image)?.0);
        let sampled = self.unlisted.keys().map(|place| place.image);
        let lines =
            images.iter().copied().chain(sampled).map(|it| std::iter::successors(Some(it), parent));
        let kept = FxHashSet::from_iter(lines.flatten());
        self.listings.retain(|image, _| kept.contains(image));
        self.parents.retain(|image, _| kept.contains(image));
    }

    /// Forgets the places whose last samples without a name are from before that time.
    pub fn forget_unlisted(&mut self, before_ns: u64) {
        self.unlisted.retain(|_, (first_ns, last_ns)| {
            *first_ns = before_ns.max(*first_ns);
            *last_ns >= before_ns
        });
    }

    /// About the lists that have been given up.
    pub fn warnings(&self) -> impl Iterator<Item = Caveat> {
        let reasons = self.listings.values().filter_map(|listing| listing.fault.clone());
        let path = || generated_module(SymbolQuality::Missing).path.display().to_string();
        reasons.map(move |reason| Caveat::NoNames { paths: vec![path()], reason })
    }

    /// Whether the compiler has yet to write what it loaded before that time.
    pub fn is_behind(&self, image: ImageId, time_ns: u64) -> bool {
        self.listings.get(&image).is_some_and(|listing| listing.complete_until_ns() <= time_ns)
    }

    fn meaning(&self, place: ImageAddress, time_ns: u64) -> (Meaning<'_>, Range<u64>) {
        let at = |image, time_ns| Some(self.listings.get(&image)?.at(place.address.0, time_ns));
        let (mut meaning, times) =
            at(place.image, time_ns).unwrap_or((Meaning::Unlisted, 0..u64::MAX));
        let mut image = place.image;
        while meaning == Meaning::Unlisted
            && let Some(&(parent, forked_ns)) = self.parents.get(&image)
        {
            (image, meaning) = (parent, at(parent, forked_ns).map_or(Meaning::Unlisted, |it| it.0));
        }
        (meaning, times)
    }

    /// Also gives the times for which the location is the same.
    pub fn locate(
        &mut self,
        place: ImageAddress,
        time_ns: u64,
        builder: &mut ProfileBuilder,
    ) -> (LocationId, Range<u64>) {
        let (meaning, times) = self.meaning(place, time_ns);
        let listing = self.listings.get(&place.image);
        let known_ns = listing.map_or(u64::MAX, Listing::complete_until_ns).min(self.looked_ns);
        let mut times = times.start..times.end.min(known_ns.max(time_ns.saturating_add(1)));
        let has_names = listing.is_some_and(|listing| !listing.is_empty());
        let (function, symbols) = match function(&meaning) {
            Some(function) => (function, SymbolQuality::Functions),
            None => {
                // Its time must be noted again for each sample, so that its name is not a later code's.
                times = time_ns..time_ns.saturating_add(1);
                let (first, last) = self.unlisted.entry(place).or_insert((time_ns, time_ns));
                (*first, *last) = (time_ns.min(*first), time_ns.max(*last));
                let (name, kind) = ("[unknown]".into(), FunctionKind::Unnamed);
                let symbols =
                    if has_names { SymbolQuality::Functions } else { SymbolQuality::Missing };
                (Function { name, kind, ..Function::default() }, symbols)
            }
        };
        (add_location(builder, place.address, function, symbols), times)
    }

    /// The names that have come after their samples were written.
    pub fn late_names(&self) -> LateNames {
        let mut names = FxHashMap::default();
        for (&place, &(first_ns, last_ns)) in &self.unlisted {
            let (meaning, times) = self.meaning(place, first_ns);
            let function = function(&meaning).filter(|_| times.contains(&last_ns));
            // One location stands for that address in all processes.
            let known = names.entry(place.address).or_insert_with(|| function.clone());
            known.take_if(|known| Some(&*known) != function.as_ref());
        }
        LateNames(names.into_iter().filter_map(|(at, function)| Some((at, function?))).collect())
    }
}

#[derive(Default)]
pub struct LateNames(FxHashMap<ModuleAddress, Function>);

impl LateNames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, profile: Profile) -> Profile {
        let mut builder = ProfileBuilder::default();
        *builder.run() = profile.run.clone();
        let mut remap = Remap::new(&profile, &mut builder);
        // The first module stays the first.
        profile.modules.ids().for_each(|id| _ = remap.module(id));
        remap.locations = profile.locations.map(|&Location { address, frame, .. }| {
            let old = &profile.functions[frame.function];
            let is_unlisted = old.kind == FunctionKind::Unnamed
                && profile.modules[old.module?].kind == ModuleKind::Generated;
            let function = self.0.get(&address).filter(|_| is_unlisted)?.clone();
            Some(add_location(remap.to, address, function, SymbolQuality::Functions))
        });
        remap.copy_all();
        builder.finish()
    }
}

fn function(meaning: &Meaning) -> Option<Function> {
    match meaning {
        Meaning::Unlisted => None,
        Meaning::Code(entry) => {
            let (name, Range { start, end }) = (demangle(&entry.name), entry.addresses.clone());
            let mangled = if name == *entry.name { String::new() } else { entry.name.to_string() };
            let (name, start, size) = (name.into_owned(), ModuleAddress(start), end - start);
            Some(Function { name, mangled, start, size, ..Function::default() })
        }
        Meaning::OneOf(entries) => {
            let names = Vec::from_iter(entries.iter().map(|entry| demangle(&entry.name)));
            Some(Function { name: format!("[{}]", names.join(" or ")), ..Function::default() })
        }
    }
}

fn add_location(
    builder: &mut ProfileBuilder,
    address: ModuleAddress,
    function: Function,
    symbols: SymbolQuality,
) -> LocationId {
    let module = Some(builder.module(generated_module(symbols)));
    let function = builder.function(Function { module, ..function });
    let frame = Frame { function, source: SourceLine::default() };
    builder.location(Location { address, frame, inlined: Vec::new() })
}
