//! How the call graph names a row: with its cycle and its index.

use std::fmt::{self, Write};

use super::Printer;
use crate::graph::Node;
use crate::prefetch::prefetch;
use crate::report::{Citations, Cited};

/// A node's index, in round brackets if its entry is not printed.
pub struct Reference<'a>(pub &'a Node);

impl fmt::Display for Reference<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (open, close) = if self.0.is_printed { ('[', ']') } else { ('(', ')') };
        out.write_char(open)?;
        self.0.index.fmt(out)?;
        out.write_char(close)
    }
}

impl<'a> Printer<'a> {
    pub(super) fn citations(&self) -> &'a Citations {
        self.report.citations.get_or_init(|| self.spell_citations())
    }

    fn spell_citations(&self) -> Citations {
        let graph = self.graph;
        let (mut text, mut rows) = (String::new(), Vec::with_capacity(self.rows.all.len()));
        for (position, (row, node)) in self.rows.all.iter().zip(&graph.nodes).enumerate() {
            self.rows.all.get(position + 8).inspect(|later| prefetch(later.name.as_bytes()));
            let (start, whole) = (text.len(), graph.whole(position));
            let mut edges = graph.callers.of(position).chain(graph.callees.of(position));
            if !row.is_hidden && (edges.next().is_some() || self.is_listed(node)) {
                text.push_str(&self.name(row));
                if let Some(cycle) = graph.cycle_of(position) {
                    _ = write!(text, " <cycle {}>", graph.cycle_number(cycle));
                }
                _ = write!(text, " {}", Reference(node));
            }
            rows.push(Cited {
                span: start..text.len(),
                whole,
                all_calls: graph.nodes[whole].calls,
            });
        }
        Citations { text, rows }
    }
}
