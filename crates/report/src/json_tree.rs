//! Trees as JSON. Their nodes are listed depth first, since nesting would overflow a reader's stack
//! on deep recursion, and are written as they are made, since an inverted tree has very many.

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

use crate::json_row::{Amounts, Identity};
use crate::tree::{Shape, TreeOptions, TreeRow, Trees};
use arcprof_profile::analysis::{Branch, GroupId};

pub struct TreeJson<'a> {
    trees: Trees<'a>,
    /// Each set of roots, and the weight of which the least share is.
    forests: Vec<(Vec<Branch>, u64)>,
    options: TreeOptions,
}

#[derive(Serialize)]
struct Node<'a> {
    depth: usize,
    #[serde(flatten)]
    identity: Identity<'a>,
    #[serde(flatten)]
    amounts: Amounts,
    total_is_estimate: bool,
    is_inlined: bool,
    is_recursive: bool,
}

impl<'a> TreeJson<'a> {
    pub fn whole(trees: Trees<'a>, shape: Shape, options: TreeOptions) -> Self {
        Self { trees, forests: vec![(trees.roots(shape), trees.report.flat.all.weight)], options }
    }

    /// Each of `ids` is a root, and does not count as a level.
    pub fn paths(trees: Trees<'a>, ids: &[GroupId], mut options: TreeOptions) -> Self {
        let roots = ids.iter().map(|&id| trees.tree.callers_of(id));
        let forests = roots.map(|root| (vec![root.clone()], root.total.weight)).collect();
        options.levels = options.levels.map(|levels| levels.saturating_add(1));
        Self { trees, forests, options }
    }

    fn node(&self, row: TreeRow) -> Node<'a> {
        let report = &self.trees.report;
        Node {
            depth: row.depth,
            identity: Identity::new(report, row.group),
            amounts: Amounts::new(report, row.own, row.total),
            total_is_estimate: self.trees.is_estimate,
            is_inlined: row.marks.is_inlined,
            is_recursive: row.marks.is_recursive,
        }
    }
}

impl Serialize for TreeJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut list, mut written) = (serializer.serialize_seq(None)?, Ok(()));
        for (roots, whole) in &self.forests {
            self.trees.list(roots.clone(), *whole, &self.options, |row| {
                if written.is_ok() {
                    written = list.serialize_element(&self.node(row));
                }
            });
        }
        written.and_then(|()| list.end())
    }
}
