//! What is to be done where a thread meets a probe.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arcprof_symbols::Binary;
use rustc_hash::FxHashMap;

use crate::code;
use crate::module::Module;
use crate::resolve::Site;
use crate::value::expr::Expr;

/// A site, with what a hit needs to know of its module.
pub struct LiveSite {
    /// Among all sites.
    pub index: usize,
    pub site: Site,
    /// Under which its figures are added up with those of other sites.
    pub probe: Arc<str>,
    pub image: usize,
    pub binary: Arc<Binary>,
    pub module_name: String,
    /// The symbol that holds it.
    pub function: Range<u64>,
    /// Whether its frame is on a goroutine's stack, which may move.
    pub has_moving_frame: bool,
    /// Whether its function jumps back to it.
    pub is_loop_head: bool,
    /// If it is in the kernel, its address at run time.
    pub kernel_address: Option<u64>,
}

impl LiveSite {
    pub fn new(
        index: usize,
        site: Site,
        probe: Arc<str>,
        (image, module): (usize, &Module),
    ) -> Self {
        let (symbol, entry) =
            (module.symbol_at(site.address), site.returning.as_ref().map(|it| it.entry));
        Self {
            index,
            probe,
            image,
            binary: module.binary.clone(),
            module_name: module.name(),
            function: symbol.map_or(0..0, |symbol| symbol.start.0..symbol.end().0),
            has_moving_frame: entry
                .is_some_and(|entry| code::after_stack_check(module, entry).is_some()),
            is_loop_head: entry.is_some() && module.is_jumped_to(site.address),
            kernel_address: module.kernel.as_ref().and_then(|it| it.run_time_address(site.address)),
            site,
        }
    }

    pub fn code(&self) -> CodeAddress {
        let in_file = || CodeAddress::File(self.binary.clone(), self.site.address);
        self.kernel_address.map_or_else(in_file, CodeAddress::Kernel)
    }
}

pub enum CodeAddress {
    /// At link time.
    File(Arc<Binary>, u64),
    /// At run time.
    Kernel(u64),
}

/// The names of probes, by the place that they stand for and the specification.
#[derive(Default)]
pub struct ProbeNames(FxHashMap<String, Vec<(usize, Arc<str>)>>);

impl ProbeNames {
    /// Two specifications of one place would count each call twice under one name.
    pub fn of(&mut self, spec: usize, site: &Site) -> Arc<str> {
        let place = site.event.as_ref().unwrap_or(&site.place);
        let named = self.0.entry(place.clone()).or_default();
        let known = named.iter().find(|(owner, _)| *owner == spec).map(|(_, name)| name.clone());
        known.unwrap_or_else(|| {
            let suffix =
                if named.is_empty() { String::new() } else { format!("#{}", named.len() + 1) };
            let name: Arc<str> = format!("{place}{suffix}").into();
            named.push((spec, name.clone()));
            name
        })
    }
}

/// What sites further on need to know of a function's entry.
pub struct Notes {
    pub image: usize,
    pub function: u64,
    pub values: Vec<Expr>,
}

#[derive(Clone)]
pub enum Action {
    Note(Arc<Notes>),
    Site(Arc<LiveSite>),
    /// The program's libraries are loaded, and its own code is about to run.
    Start {
        entry: u64,
    },
}

impl Action {
    pub fn address(&self) -> u64 {
        match self {
            Self::Note(notes) => notes.function,
            Self::Site(live) => live.site.address,
            Self::Start { entry } => *entry,
        }
    }

    pub fn site(&self) -> Option<&Arc<LiveSite>> {
        if let Self::Site(site) = self { Some(site) } else { None }
    }
}

/// What these sites of one image need of the entries of their functions.
pub fn notes(sites: &[Arc<LiveSite>], image: usize) -> impl Iterator<Item = Action> + use<> {
    let mut notes: BTreeMap<u64, Vec<Expr>> = BTreeMap::new();
    let mut note = |word: &Expr| {
        if let Expr::AtEntry { function, value, .. } = word {
            let values = notes.entry(*function).or_default();
            if !values.contains(value) {
                values.push((**value).clone());
            }
        }
    };
    let arguments = sites.iter().flat_map(|live| &live.site.arguments);
    arguments.for_each(|argument| argument.shape.visit_words(&mut note));
    notes
        .into_iter()
        .map(move |(function, values)| Action::Note(Notes { image, function, values }.into()))
}
