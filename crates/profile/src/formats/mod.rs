//! The file formats that profiles are read from and written to.

pub mod budget;
mod coverage;
mod limits;
pub mod live;
pub mod native;

pub use coverage::Coverage;
pub use limits::{DEEPEST_STACK, PastLimit, check_limits};
