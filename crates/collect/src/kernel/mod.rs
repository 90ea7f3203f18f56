//! Follows the code of the running kernel: its image, its modules, and what it generates.

mod generated;
mod modules;
mod running;

pub(crate) use generated::add_function;
pub(crate) use running::RunningKernelCode;
