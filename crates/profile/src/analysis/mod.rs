//! Operations that derive new tables from a profile.

mod branches;
mod diff;
mod estimate;
mod estimated_stacks;
mod filter;
mod flat;
mod grouping;
mod label_test;
mod merge;
mod probes;
mod recursion;
mod rows;
mod slice;
mod sort;
mod tree;
mod trust;

pub use branches::Branch;
pub use diff::{Change, Diff, Pair, Side};
pub use estimated_stacks::{function_in_estimate, with_estimated_stacks};
pub use filter::{Filter, keep_label};
pub use flat::Flat;
pub use grouping::{Group, GroupId, Grouping, Groups, in_inlined_copies};
pub use label_test::LabelTest;
pub use merge::{Merger, Units, UnlikeUnits, without_unused_rows};
pub use probes::{ProbeSummary, probe_summaries};
pub use rows::{Edge, Row};
pub use slice::{Tasks, TimeRange, leave_out_calls};
pub use sort::Sort;
pub use tree::{CallTree, Marks, Node, NodeId, Visit};
pub use trust::{Trust, samples_by_module};
