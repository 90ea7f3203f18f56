//! Probes in a running program.

mod options;
#[cfg(target_arch = "x86_64")]
mod x86_64;

pub use options::{Backend, Options, Streams, Target};
#[cfg(target_arch = "x86_64")]
pub use x86_64::run;

#[cfg(not(target_arch = "x86_64"))]
pub fn run(_: &Options, _: Streams) -> anyhow::Result<u8> {
    anyhow::bail!(
        "running programs can be probed only on x86-64; -D prints definitions for the kernel's uprobe_events"
    )
}
