//! The kernel and its modules, as things to be probed.

mod listed;
pub(crate) mod part;
pub(crate) mod refusals;
pub(crate) mod running;
pub(crate) mod symbolic;
