//! Outside x86-64, a system call that a stop interrupts is left to the kernel: by then its first
//! argument is overwritten, so a call that failed with EINTR cannot be repeated.

use super::stops::Stop;

#[derive(Default)]
pub struct Mender(());

/// The register that would tell is not among those that ptrace gives by default.
pub fn is_in_call(_tid: u32) -> bool {
    false
}

impl Mender {
    pub fn is_busy(&self) -> bool {
        false
    }

    pub fn mend(&mut self, _tid: u32, _stop: Stop, _may_continue: bool) {}
}
