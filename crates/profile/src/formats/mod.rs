//! The file formats that profiles are read from and written to.

mod coverage;
pub mod live;
pub mod native;

pub use coverage::Coverage;
