//! The file formats that profiles are read from and written to.

pub mod live;
pub mod native;
