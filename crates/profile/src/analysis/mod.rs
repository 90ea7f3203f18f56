//! Operations that derive new tables from a profile.

mod diff;
mod estimate;
mod estimated_stacks;
mod filter;
mod flat;
mod grouping;
mod merge;
mod rows;
mod tree;
mod trust;

pub use diff::{Change, Diff, Pair, Side};
pub use estimated_stacks::{function_in_estimate, with_estimated_stacks};
pub use filter::Filter;
pub use flat::Flat;
pub use grouping::{Group, GroupId, Grouping, Groups, in_inlined_copies};
pub use merge::{Merger, Units, UnlikeUnits};
pub use rows::{Edge, Row};
pub use tree::{CallTree, Node, NodeId, Visit};
pub use trust::{Trust, samples_by_module};
