//! What only the shared runtime does: following the loader, seccomp and `exec`.

mod code;
mod confinement;
mod exec;
pub mod link_map;
mod loading;
mod readable;
#[cfg(artifact = "shared")]
mod strings;

use crate::process::Process;
use crate::{environment, libc};

/// `None` with any other libc, where the runtime then does nothing.
pub fn find_glibc() -> Option<()> {
    link_map::in_glibc(b"gnu_get_libc_version")?;
    libc::resolve(&link_map::in_glibc);
    Some(())
}

pub fn install(process: &'static Process) {
    confinement::install();
    loading::install(process);
    if environment::recording().is_some() {
        exec::install();
    }
}
