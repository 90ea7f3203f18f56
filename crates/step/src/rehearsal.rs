//! A translation that is made for no process, so that it can be checked.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arcprof_instrument::pieces::check_span;
use arcprof_symbols::{Binary, ModuleSymbols};

use crate::blocks::translation::{Patch, Translation};
use crate::cpu::roomy_map;
use crate::scope::{Choice, Selection};

/// In run-time addresses.
pub struct Rehearsal {
    pub patches: Vec<Patch>,
    pub arena: Range<u64>,
    /// What is taken for code.
    pub code: Vec<Range<u64>>,
    /// The start of each block in the original, and where control goes that arrives there.
    pub entries: Vec<(u64, Option<u64>)>,
}

impl Rehearsal {
    /// Of a range of link-time addresses. `None` if nothing of it can be copied.
    pub fn new(binary: &Arc<Binary>, range: Range<u64>, bias: u64) -> Option<Self> {
        check_span(binary).ok()?;
        let symbols = ModuleSymbols::without_lines(binary.clone(), None);
        let scope = Rc::new(Selection::new(binary.clone(), &symbols, &Choice::Range(range)));
        let map = (!scope.ranges.is_empty()).then(|| roomy_map(&scope))?;
        let (code, leaders) = (map.code(), map.leaders());
        let code = code.into_iter().map(|code| code.start + bias..code.end + bias).collect();
        let (translation, patches) = Translation::rehearse(map, scope, bias).ok()?;
        let entries = leaders.into_iter().map(|at| (at + bias, translation.entry_from_outside(at)));
        Some(Self { entries: entries.collect(), patches, arena: translation.arena, code })
    }
}
