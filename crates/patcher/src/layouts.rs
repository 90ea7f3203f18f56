//! Where the modules lie in the processes that share an arena. Forks may load different libraries at
//! one address, so each loading makes a new layout, and each count says which layout it was made in.

use std::ops::Range;
use std::sync::Arc;

use crate::files::File;

/// A file in an address space.
pub struct Loaded {
    pub file: Arc<File>,
    pub bias: u64,
    /// Of its trampolines, if it has any.
    pub region: Option<Range<u64>>,
}

impl Loaded {
    /// Whether it has sites, or may start threads, that no patch sees.
    pub fn needs_tracer(&self) -> bool {
        self.file.needs_tracer || (self.region.is_none() && !self.file.plan.is_empty())
    }

    pub fn span(&self) -> Range<u64> {
        let Range { start, end } = self.file.plan.span;
        start.wrapping_add(self.bias)..end.wrapping_add(self.bias)
    }

    /// The kernel leaves the gap between the loader's code and its data free for other modules.
    fn is_replaced_at(&self, span: &Range<u64>) -> bool {
        let Range { start, end } = self.file.module.text;
        span.start < end.0.wrapping_add(self.bias) && start.0.wrapping_add(self.bias) < span.end
    }
}

/// The layout that has no module.
pub const EMPTY: u32 = 1;

/// Each is an earlier layout with one more module, which replaces those whose code it overlaps.
#[derive(Default)]
pub struct Layouts(Vec<(u32, Arc<Loaded>)>);

impl Layouts {
    pub fn add(&mut self, earlier: u32, module: Arc<Loaded>) -> u32 {
        let new = EMPTY + 1 + self.0.len() as u32;
        self.0.push((earlier.min(new - 1), module));
        new
    }

    /// The latest first, with those that have been replaced.
    pub fn modules(&self, layout: u32) -> impl Iterator<Item = &Arc<Loaded>> {
        let get = |layout: u32| self.0.get(layout.checked_sub(EMPTY + 1)? as usize);
        std::iter::successors(get(layout), move |(earlier, _)| get(*earlier))
            .map(|(_, module)| module)
    }

    pub fn module_at(&self, layout: u32, address: u64) -> Option<&Arc<Loaded>> {
        self.modules(layout).find(|module| module.span().contains(&address))
    }

    /// The modules that one which is loaded at `span` replaces.
    pub fn replaced(&self, layout: u32, span: &Range<u64>) -> Vec<Arc<Loaded>> {
        let mut replaced = Vec::new();
        for (age, old) in self.modules(layout).enumerate().filter(|(_, it)| it.is_replaced_at(span))
        {
            if !self.modules(layout).take(age).any(|newer| old.is_replaced_at(&newer.span())) {
                replaced.push(old.clone());
            }
        }
        replaced
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Loaded>> {
        self.0.iter().map(|(_, module)| module)
    }
}
