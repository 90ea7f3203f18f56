//! Operations that derive new tables from a profile.

mod diff;
mod estimate;
mod estimated_stacks;
mod filter;
mod flat;
mod grouping;
mod label_test;
mod merge;
mod probes;
mod rows;
mod slice;
mod tree;
mod trust;

pub use diff::{Change, Diff, Pair, Side};
pub use estimated_stacks::{function_in_estimate, with_estimated_stacks};
pub use filter::{Filter, keep_label};
pub use flat::Flat;
pub use grouping::{Group, GroupId, Grouping, Groups, in_inlined_copies};
pub use label_test::LabelTest;
pub use merge::{Merger, Units, UnlikeUnits};
pub use probes::{ProbeSummary, probe_summaries};
pub use rows::{Edge, Row};
pub use slice::{Tasks, TimeRange, leave_out_calls};
pub use tree::{CallTree, Node, NodeId, Visit};
pub use trust::{Trust, samples_by_module};
