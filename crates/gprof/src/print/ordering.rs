//! Orders in which to link functions and objects, so that those that call each other lie together.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use arcprof_profile::text::printable;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;

impl<'a> Printer<'a> {
    /// The busiest arcs join their functions' chains first. Code that never ran comes last.
    fn ordered_functions(&self) -> Vec<&'a str> {
        let (rows, graph) = (self.rows, self.graph);
        let mut edges: Vec<_> = graph.edges.iter().filter(|edge| edge.calls > 0).collect();
        edges.sort_by_key(|edge| Reverse(edge.calls));
        let mut chain_of: Vec<usize> = (0..graph.rows()).collect();
        let mut chains: Vec<VecDeque<usize>> = chain_of.iter().map(|&row| [row].into()).collect();
        for edge in &edges {
            let (caller, callee) = (chain_of[edge.caller], chain_of[edge.callee]);
            // Moving the shorter chain keeps the work near linear.
            let (kept, moved) = if chains[caller].len() < chains[callee].len() {
                (callee, caller)
            } else {
                (caller, callee)
            };
            if kept == moved {
                continue;
            }
            let members = std::mem::take(&mut chains[moved]);
            members.iter().for_each(|&row| chain_of[row] = kept);
            match moved == callee {
                true => chains[kept].extend(members),
                false => members.into_iter().rev().for_each(|row| chains[kept].push_front(row)),
            }
        }
        let has_run = |row: &usize| graph.nodes[*row].own > 0.0;
        let seeds = edges
            .iter()
            .map(|edge| edge.caller)
            .chain((0..graph.rows()).filter(has_run))
            .chain(0..graph.rows());
        let ordered = seeds.flat_map(|row| std::mem::take(&mut chains[chain_of[row]]));
        // Names such as `puts@plt` and `[unknown]` mean nothing to a linker.
        let names = ordered
            .map(|row| &rows.all[row])
            .filter(|row| row.is_entry && !row.is_hidden)
            .map(|row| row.name.as_str());
        names.filter(|name| !name.ends_with("@plt") && !name.starts_with(['[', '.'])).collect()
    }

    pub(super) fn function_order(&mut self) -> io::Result<()> {
        let prefix = if self.rows.had_underscores { "_" } else { "" };
        self.ordered_functions()
            .into_iter()
            .try_for_each(|name| self.page.text(prefix).text(&printable(name)).end_line())
    }

    /// `map` has lines such as `util.o:0000000000000040 T parse`.
    pub(super) fn file_order(&mut self, map: &Path) -> Result<()> {
        let bytes = std::fs::read(map).with_context(|| format!("cannot read {}", map.display()))?;
        let text = String::from_utf8_lossy(&bytes);
        let (mut objects, mut object_of) = (Vec::new(), FxHashMap::default());
        for (object, rest) in text.lines().filter_map(|line| line.split_once(':')) {
            let mut words = rest.split_whitespace().rev();
            let Some(symbol) = words.next().filter(|_| !rest.ends_with("no symbols")) else {
                continue;
            };
            objects.push(object);
            if words.next() != Some("U") {
                let symbol = symbol
                    .strip_prefix('_')
                    .filter(|_| self.rows.had_underscores)
                    .unwrap_or(symbol);
                object_of.entry(symbol).or_insert(object);
            }
        }
        ensure!(
            !objects.is_empty(),
            "{} has no line like `file.o: T symbol`; make it with `nm -A *.o`",
            map.display()
        );
        let by_use =
            self.ordered_functions().into_iter().filter_map(|name| object_of.get(name).copied());
        let mut seen = FxHashSet::default();
        for object in by_use.chain(objects).filter(|object| seen.insert(*object)) {
            self.page.text(&printable(object)).end_line()?;
        }
        Ok(())
    }
}
