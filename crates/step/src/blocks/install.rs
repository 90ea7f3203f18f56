//! Puts a module's translation into the program.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use arcprof_instrument::immovable::{has_text_relocations, restartable_code};
use arcprof_instrument::pieces::check_span;
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::Tracee;
use arcprof_profile::{Caveat, Gap, Run};
use arcprof_tracer::{Injector, LoadedModule};

use super::slots::MOST_COUNTERS;
use super::translation::{Patch, Translation};
use crate::code_map::CodeMap;
use crate::cpu::{CHEAP_COUNTERS, SlotFinder, roomy_map};
use crate::scope::Selection;

const MOST_KEPT_BYTES: usize = 128 << 20;

#[derive(Clone)]
pub struct Installed {
    pub module: Rc<LoadedModule>,
    /// Shared with forks until one of them adds to it.
    pub translation: Rc<Translation>,
    /// Pages with jumps to the copy, if the original code cannot jump there itself.
    pub shadow: Option<Range<u64>>,
    /// What has been written since the installation. A fork may have missed the last of it.
    pub additions: Vec<Patch>,
}

/// A translation, and all that must be written to install it.
pub type Prepared = (Installed, Vec<Patch>);

/// The latest translations. The programs of a script have the same
/// libraries, mostly at the same addresses.
#[derive(Clone, Default)]
pub struct Translations(Rc<RefCell<VecDeque<Prepared>>>);

impl Translations {
    fn keep(&self, installed: Installed, patches: Vec<Patch>) {
        let mut kept = self.0.borrow_mut();
        kept.push_front((installed, patches));
        let mut total = 0;
        let fitting = kept.iter().take_while(|(_, patches)| {
            total += patches.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
            total <= MOST_KEPT_BYTES
        });
        let fitting = fitting.count();
        kept.truncate(fitting);
    }

    fn take(&self, test: impl Fn(&Installed) -> bool) -> Option<Prepared> {
        let mut kept = self.0.borrow_mut();
        let index = kept.iter().position(|(installed, _)| test(installed))?;
        kept.remove(index)
    }
}

pub struct Installer<'a> {
    pub tracee: Tracee,
    pub injector: Injector,
    pub memory: &'a Memory,
    pub finder: &'a SlotFinder,
    pub others: &'a [Installed],
    pub translations: &'a Translations,
}

impl Installer<'_> {
    /// `None` if nothing of the selection can be copied.
    pub fn install(
        &self,
        module: &Rc<LoadedModule>,
        selection: Rc<Selection>,
        run: &mut Run,
    ) -> Result<Option<Installed>> {
        let (installed, patches) = match self.reuse(module)? {
            Some((old, patches)) => (Installed { module: module.clone(), ..old }, patches),
            None => match self.translate(module, selection, run)? {
                Some(new) => new,
                None => return Ok(None),
            },
        };
        write(self.memory, &patches)?;
        self.translations.keep(installed.clone(), patches);
        Ok(Some(installed))
    }

    /// An earlier translation of the module, if its counters and addresses are free here too.
    fn reuse(&self, module: &LoadedModule) -> Result<Option<Prepared>> {
        let fits = |old: &Installed| {
            (old.module.image, old.module.bias) == (module.image, module.bias)
                && self.are_free(&old.translation.counters)
                && self.finder.serves(&old.translation)
        };
        let Some((old, patches)) = self.translations.take(fits) else { return Ok(None) };
        if !self.injector.map_code(self.tracee, &old.translation.arena)? {
            return Ok(None);
        }
        if let Some(shadow) = &old.shadow
            && !self.injector.map_code(self.tracee, shadow)?
        {
            self.injector.unmap(self.tracee, &old.translation.arena)?;
            return Ok(None);
        }
        Ok(Some((old, patches)))
    }

    /// Maps room for a new translation, and gives what to write.
    fn translate(
        &self,
        module: &Rc<LoadedModule>,
        mut selection: Rc<Selection>,
        run: &mut Run,
    ) -> Result<Option<Prepared>> {
        let name = selection.binary.describe().name().into_owned();
        ensure!(
            !has_text_relocations(&selection.binary),
            "{name} has text relocations, so its code cannot be copied; build it with -fPIC, or add --single-step"
        );
        check_span(&selection.binary).map_err(|cause| {
            anyhow!("{name} cannot be copied, since {cause}; add --single-step")
        })?;
        let restartable = (
            restartable_code(&selection.binary, &selection.pieces),
            Gap::Restartable(name.clone()),
        );
        let builtins =
            (Vec::from_iter(selection.v8_builtins.clone()), Gap::V8Builtins(name.clone()));
        let may_widen = restartable.0.is_empty() && builtins.0.is_empty();
        for (untouchable, gap) in [restartable, builtins] {
            if untouchable.iter().any(|code| selection.overlaps(code)) {
                run.add_gap(gap);
                selection = Rc::new(selection.without(&untouchable));
            }
        }
        let hook = module.loader_hook.map(|hook| module.link_address(hook));
        let copied = Rc::new(selection.widened(hook.as_slice(), (0, 1)));
        let map = match may_widen {
            _ if copied.ranges.is_empty() => return Ok(None),
            true => roomy_map(&copied),
            false => CodeMap::new(copied),
        };
        let data_bytes = map.data_bytes();
        if data_bytes > 0 {
            run.warn(Caveat::DataInCode { module: name.clone(), bytes: data_bytes });
        }
        self.copy(module, map, selection, hook, data_bytes).map(Some)
    }

    fn are_free(&self, new: &Range<u32>) -> bool {
        let mut taken = self.others.iter().map(|other| &other.translation.counters);
        new.end <= MOST_COUNTERS && taken.all(|old| old.end <= new.start || new.end <= old.start)
    }

    /// The first module is the program. It takes the last cheap counters, so that its size does
    /// not move those of its libraries, whose translations can then be used again.
    pub fn free_counters(&self, count: u32) -> Result<Range<u32>> {
        let first = if self.others.is_empty() { CHEAP_COUNTERS.saturating_sub(count) } else { 0 };
        let ends = self.others.iter().map(|other| other.translation.counters.end);
        let mut ranges =
            [first].into_iter().chain(ends).map(|start| start..start.saturating_add(count));
        ranges.find(|range| self.are_free(range)).with_context(|| {
            format!("the scope has more than {MOST_COUNTERS} basic blocks; choose a smaller one with --module")
        })
    }
}

impl Installed {
    /// Whether `pc` is in code that we have added.
    pub fn holds(&self, pc: u64) -> bool {
        self.translation.arena.contains(&pc)
            || self.shadow.as_ref().is_some_and(|shadow| shadow.contains(&pc))
            || self.translation.layout.islands.binary_search(&self.module.link_address(pc)).is_ok()
    }

    /// Makes sure that a block starts at this link-time address.
    pub fn prepare(&mut self, address: u64, memory: &Memory) -> Result<()> {
        if self.translation.head(address).is_none() {
            let patches = Rc::make_mut(&mut self.translation).extend(address)?;
            self.add(patches, memory)?;
        }
        Ok(())
    }

    pub fn add(&mut self, patches: Vec<Patch>, memory: &Memory) -> Result<()> {
        write(memory, &patches)?;
        self.additions.extend(patches);
        Ok(())
    }
}

pub fn write(memory: &Memory, patches: &[Patch]) -> Result<()> {
    Ok(patches.iter().try_for_each(|(address, bytes)| memory.write(*address, bytes))?)
}
