//! Finds the call instruction behind a caller's address.
//!
//! C libraries round the return address down by up to 15 bytes, which can put it on the wrong line
//! or in the function before. The machine code tells which call was meant.

use std::cell::OnceCell;
use std::ops::Range;

use arcprof_symbols::table::{Symbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{Call, Code};
use crate::totals::{ArcKey, Precision, apportion};

/// The fewest bytes of a call instruction.
const SHORTEST_CALL: u64 = 2;

/// Calls made from one place.
pub struct Site {
    /// Inside the call instruction, as nearly as can be told. `None` outside the module.
    pub address: Option<u64>,
    pub calls: u64,
    /// Whether another function could have made some of them.
    pub is_ambiguous: bool,
}

pub struct Callers<'a> {
    code: Code<'a>,
    arcs: &'a [(ArcKey, u64)],
    /// Where the calls to `mcount` return, which are no arc's call site.
    hooks: OnceCell<FxHashSet<u64>>,
    /// The calls into each function, by its start.
    entries: OnceCell<FxHashMap<u64, u64>>,
}

impl<'a> Callers<'a> {
    pub fn new(code: Code<'a>, arcs: &'a [(ArcKey, u64)]) -> Self {
        Self { code, arcs, hooks: OnceCell::new(), entries: OnceCell::new() }
    }

    fn is_hook(&self, address: u64) -> bool {
        let hooks =
            || self.arcs.iter().map(|(arc, _)| self.code.without_mode_bit(arc.callee)).collect();
        self.hooks.get_or_init(hooks).contains(&address)
    }

    fn times_entered(&self, function: &Symbol) -> u64 {
        let count = || {
            let mut entries: FxHashMap<u64, u64> = FxHashMap::default();
            for (arc, calls) in self.arcs {
                if let Some(callee) = self.code.function_at(arc.callee) {
                    let sum = entries.entry(callee.start.0).or_default();
                    *sum = sum.saturating_add(*calls);
                }
            }
            entries
        };
        let counted = self.entries.get_or_init(count).get(&function.start.0).copied();
        counted.unwrap_or((function.name == "main").into())
    }

    /// An address in the calling function, if that is certain without reading any code.
    pub fn in_sole_caller(&self, arc: ArcKey) -> Option<u64> {
        let caller = self.code.without_mode_bit(arc.caller);
        let rounding = if let Precision::Rounded(bytes) = arc.precision { bytes } else { 1 };
        let window = caller.checked_sub(1)?..caller.checked_add(rounding.into())?;
        let (part, _) = self.code.table.parts_of(window.clone()).next()?;
        (part == window && self.code.holds(caller)).then_some(caller)
    }

    /// Visits the one place that made an arc's calls, or the few that share them.
    pub fn sites(&self, arc: ArcKey, calls: u64, mut visit: impl FnMut(Site)) {
        let code = self.code;
        let caller = code.without_mode_bit(arc.caller);
        let (address, is_ambiguous) = match arc.precision {
            _ if caller == 0 || !code.is_known() => (caller, false),
            Precision::ReturnAddress => (caller - 1, false),
            Precision::Unrounded => {
                (caller - u64::from(self.is_return_address(caller, arc.callee)), false)
            }
            Precision::Rounded(bytes) => {
                let window = caller..caller.saturating_add(bytes.into());
                match self.by_code(window.clone(), arc.callee)[..] {
                    [] => self.by_symbols(window),
                    [only] => (only, false),
                    ref rivals => return self.share(rivals, calls, visit),
                }
            }
        };
        let is_inside = caller != 0 && (code.holds(address) || !code.is_known());
        visit(Site { address: is_inside.then_some(address), calls, is_ambiguous });
    }

    /// Calls that were rounded to one address are shared by how often each caller was entered.
    fn share(&self, rivals: &[u64], calls: u64, mut visit: impl FnMut(Site)) {
        let entered = |&address: &u64| {
            self.code.function_at(address).map_or(0, |function| self.times_entered(function))
        };
        let mut shares: Vec<u64> = rivals.iter().map(entered).collect();
        if shares.iter().all(|&share| share == 0) {
            shares.fill(1);
        }
        for (&address, calls) in
            rivals.iter().zip(apportion(calls, &shares)).filter(|(_, calls)| *calls > 0)
        {
            visit(Site { address: Some(address), calls, is_ambiguous: true });
        }
    }

    fn is_return_address(&self, address: u64, callee: u64) -> bool {
        let Some(call) = self.code.call_returning_to(address) else { return false };
        let is_entry =
            self.code.function_at(address).is_some_and(|function| function.start.0 == address);
        !is_entry || self.code.function_at(callee).is_some_and(|callee| self.reaches(call, callee))
    }

    fn reaches(&self, call: Call, callee: &Symbol) -> bool {
        let Call::Direct(target) = call else { return false };
        self.code.entered_by(target).is_some_and(|entered| {
            entered.start == callee.start
                || entered.kind == SymbolKind::Stub
                    && entered.name.strip_suffix("@plt") == Some(&callee.name)
        })
    }

    /// The likeliest calls in the window, one for each function. A call to the callee is best, then
    /// one through a pointer, then one that may have gone on to the callee by a jump.
    fn by_code(&self, window: Range<u64>, callee: u64) -> Vec<u64> {
        let code = self.code;
        let callee = code.function_at(callee);
        let rank = |address: u64| match code.call_returning_to(address)? {
            call if callee.is_some_and(|callee| self.reaches(call, callee)) => Some(0),
            _ if self.is_hook(address) => None,
            Call::Indirect => Some(1),
            Call::Direct(target) => code.holds(target).then_some(2),
        };
        let calls: Vec<_> =
            window.filter_map(|address| Some((rank(address)?, address - 1))).collect();
        let best = calls.iter().map(|(rank, _)| *rank).min();
        let best = calls.into_iter().filter(|(rank, _)| Some(*rank) == best);
        let mut sites: Vec<u64> = best.map(|(_, address)| address).collect();
        sites.dedup_by_key(|address| code.function_at(*address).map(|function| function.start));
        sites
    }

    /// The window's first function, and whether a later one's hook leaves room for a call too.
    fn by_symbols(&self, window: Range<u64>) -> (u64, bool) {
        let owners: Vec<_> = self.code.table.parts_of(window.clone()).collect();
        let address = owners.first().map_or(window.start, |(part, _)| part.start);
        let has_room = |(part, function): &(Range<u64>, &Symbol)| {
            function.start.0 == part.start
                && (part.start..window.end - SHORTEST_CALL).any(|address| self.is_hook(address))
        };
        (address, owners.iter().skip(1).any(has_room))
    }
}
