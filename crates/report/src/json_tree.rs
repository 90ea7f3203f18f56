//! Trees as JSON. Their nodes are listed depth first, since nesting would overflow a reader's stack
//! on deep recursion, and are written as they are made, since an inverted tree has very many.

use std::borrow::Cow;

use serde::ser::SerializeSeq;
use serde::{Serialize, Serializer};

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
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    short_name: Option<String>,
    module: Option<Cow<'a, str>>,
    file: Option<&'a str>,
    line: Option<u32>,
    self_samples: u64,
    total_samples: u64,
    self_seconds: Option<f64>,
    total_seconds: Option<f64>,
    self_value: u64,
    total_value: u64,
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
        let source = report.flat.group(row.group).source(report.profile);
        Node {
            depth: row.depth,
            name: report.name(row.group),
            short_name: report.short_name(row.group),
            module: report.module(row.group),
            file: source.file.map(|file| report.profile.files[file].as_str()),
            line: (source.line > 0).then_some(source.line),
            self_samples: row.own.samples,
            total_samples: row.total.samples,
            self_seconds: report.seconds(row.own),
            total_seconds: report.seconds(row.total),
            self_value: row.own.weight,
            total_value: row.total.weight,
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
