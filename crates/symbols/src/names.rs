//! Chooses among the symbols at one address: one of several aliases, or every folded function.

use std::cell::LazyCell;

use crate::table::{Binding, Symbol, SymbolKind};
use crate::{Binary, ModuleSymbols, demangle};

impl ModuleSymbols {
    /// The mangled names of the distinct functions whose code starts where `symbol` does.
    /// `defined` is the name that the debug information has for that code.
    pub(crate) fn names_at<'a>(
        &'a self,
        symbol: &'a Symbol,
        defined: Option<&str>,
    ) -> Vec<&'a str> {
        let peers = self.table.starting_at(symbol.start).iter().filter(|peer| {
            (peer.kind, peer.size) == (SymbolKind::Function, symbol.size)
                && !peer.name.contains(".localalias")
        });
        let peers: Vec<&Symbol> = peers.collect();
        if peers.len() < 2 {
            return vec![peers.first().map_or(&symbol.name, |only| &only.name)];
        }
        let mut folded = self.folded(&peers);
        folded.sort_by_cached_key(|name| demangle(name).into_owned());
        // A constructor or destructor has several symbols, which read the same.
        folded.dedup_by_key(|name| demangle(name).into_owned());
        if folded.len() > 1 {
            return folded;
        }
        let original = peers.iter().find(|peer| {
            Some(peer.name.as_str()) == defined && peer.standing() == peers[0].standing()
        });
        vec![&original.unwrap_or(&peers[0]).name]
    }

    /// The symbols that had bodies of their own in the source. Nothing records that, so each kind
    /// of folding is known by the traces that it leaves.
    fn folded<'a>(&self, peers: &[&'a Symbol]) -> Vec<&'a str> {
        let defined =
            LazyCell::new(|| self.debug_for_function(Some(peers[0]))?.defined_near(peers[0].start));
        let linker_folds = self.binary.as_deref().is_some_and(can_fold);
        let is_plain = |peer: &Symbol| {
            peer.binding != Binding::Weak && peer.underscores() == peers[0].underscores()
        };
        let has_static = peers.iter().any(|peer| is_plain(peer) && peer.binding == Binding::Local);
        let is_folded = |peer: &Symbol| {
            let source_name = peer.name.split('.').next().unwrap_or_default();
            demangle(&peer.name) != peer.name
                || (linker_folds && is_plain(peer))
                || match &*defined {
                    Some(defined) => defined.iter().any(|name| name == source_name),
                    // A compiler folds statics, while aliases are nearly always made to be exported.
                    None => {
                        self.binary.is_some()
                            && has_static
                            && is_plain(peer)
                            && peer.underscores() == 0
                    }
                }
        };
        peers.iter().filter(|peer| is_folded(peer)).map(|peer| peer.name.as_str()).collect()
    }
}

/// Whether it was made by a linker that can fold identical code, which GNU ld cannot.
fn can_fold(binary: &Binary) -> bool {
    let comment = binary.comment();
    binary.has_section(".note.gnu.gold-version")
        || comment.contains("LLD")
        || comment.contains("mold")
}
