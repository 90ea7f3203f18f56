//! Finds the call instruction behind a caller's address.
//!
//! C libraries round the return address down by up to 15 bytes, which can put it on the wrong line
//! or in the function before. The machine code tells which call was meant.

use std::cell::OnceCell;
use std::ops::Range;

use arcprof_symbols::table::{Symbol, SymbolKind};
use rustc_hash::FxHashSet;

use crate::program::{Call, Code};
use crate::tally::{ArcKey, Precision};

/// The fewest bytes of a call instruction.
const SHORTEST_CALL: u64 = 2;

pub struct Site {
    /// Inside the call instruction, as nearly as can be told.
    pub address: u64,
    /// Whether another function could have made some of the calls.
    pub is_ambiguous: bool,
}

pub struct Callers<'a> {
    code: Code<'a>,
    arcs: &'a [(ArcKey, u64)],
    /// Where the calls to `mcount` return, which are no arc's call site.
    hooks: OnceCell<FxHashSet<u64>>,
}

impl<'a> Callers<'a> {
    pub fn new(code: Code<'a>, arcs: &'a [(ArcKey, u64)]) -> Self {
        Self { code, arcs, hooks: OnceCell::new() }
    }

    fn is_hook(&self, address: u64) -> bool {
        let hooks =
            || self.arcs.iter().map(|(arc, _)| self.code.without_mode_bit(arc.callee)).collect();
        self.hooks.get_or_init(hooks).contains(&address)
    }

    /// `None` for a caller outside the module.
    pub fn site(&self, arc: ArcKey) -> Option<Site> {
        let code = self.code;
        let caller = Some(code.without_mode_bit(arc.caller)).filter(|&caller| caller != 0)?;
        let certain = |address| Site { address, is_ambiguous: false };
        let site = match arc.precision {
            _ if !code.is_known() => return Some(certain(caller)),
            Precision::ReturnAddress => certain(caller - 1),
            Precision::Unrounded if code.can_read_calls() => {
                certain(caller - u64::from(self.is_return_address(caller, arc.callee)))
            }
            Precision::Unrounded => certain(caller),
            Precision::Rounded(bytes) => {
                let window = caller..caller.saturating_add(bytes.into());
                let by_code =
                    code.can_read_calls().then(|| self.by_code(window.clone(), arc.callee));
                by_code.flatten().unwrap_or_else(|| self.by_symbols(window))
            }
        };
        code.holds(site.address).then_some(site)
    }

    fn is_return_address(&self, address: u64, callee: u64) -> bool {
        let Some(call) = self.code.call_returning_to(address) else { return false };
        let is_entry =
            self.code.function_at(address).is_some_and(|function| function.start.0 == address);
        !is_entry || self.code.function_at(callee).is_some_and(|callee| self.reaches(call, callee))
    }

    fn reaches(&self, call: Call, callee: &Symbol) -> bool {
        let Call::Direct(target) = call else { return false };
        // PowerPC64 enters a function of the same module 8 bytes in.
        matches!(target.wrapping_sub(callee.start.0), 0 | 8)
            || self.code.function_at(target).is_some_and(|stub| {
                stub.kind == SymbolKind::Stub
                    && stub.name.strip_suffix("@plt") == Some(&callee.name)
            })
    }

    /// A call to the callee is best, then one through a pointer, then one that may have gone on
    /// to the callee by a jump.
    fn by_code(&self, window: Range<u64>, callee: u64) -> Option<Site> {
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
        let &(best, address) = calls.iter().min()?;
        let function = |address| code.function_at(address).map(|function| function.start);
        let is_rival = |&(rank, other): &(u8, u64)| {
            rank == best && other != address && function(other) != function(address)
        };
        Some(Site { address, is_ambiguous: calls.iter().any(is_rival) })
    }

    /// A function that starts in the window made the call only if its own hook leaves room for one.
    fn by_symbols(&self, window: Range<u64>) -> Site {
        let owners = self.code.owners(window.clone());
        let address = owners.first().map_or(window.start, |(part, _)| part.start);
        let has_room = |(part, function): &(Range<u64>, &Symbol)| {
            function.start.0 == part.start
                && (part.start..window.end - SHORTEST_CALL).any(|address| self.is_hook(address))
        };
        Site { address, is_ambiguous: owners.iter().skip(1).any(has_room) }
    }
}
