//! In many kernels a function of the vDSO is one jump to a body that has no symbol.

use super::symbol::{BODY_SUFFIX, Symbol};
use crate::unwind::UnwindTable;
use crate::{Binary, branches};

/// A landing pad and a jump.
const LONGEST_FORWARDER: u64 = 9;

/// A symbol for each such body, which the table joins to its function.
pub fn bodies(symbols: &[Symbol], binary: &Binary, unwind: &UnwindTable) -> Vec<Symbol> {
    let body = |symbol: &Symbol| {
        let (_, target) = branches::jumps(binary, symbol.start, symbol.size).next()?;
        let extent = unwind.function_extent(target).filter(|extent| extent.start == target)?;
        symbols.iter().all(|other| other.start != target).then(|| Symbol {
            name: format!("{}{BODY_SUFFIX}", symbol.name),
            start: target,
            size: extent.end.0 - target.0,
            ..symbol.clone()
        })
    };
    symbols.iter().filter(|symbol| symbol.size <= LONGEST_FORWARDER).filter_map(body).collect()
}
