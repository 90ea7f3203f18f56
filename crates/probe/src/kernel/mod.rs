//! The kernel and its modules, as things to be probed.

pub(crate) mod listed;
pub(crate) mod part;
pub(crate) mod refusals;
pub(crate) mod running;
pub(crate) mod symbolic;
