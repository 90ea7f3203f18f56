//! Outside x86-64, a system call that a stop interrupts is left to the kernel: by then its first
//! argument is overwritten, so a call that failed with EINTR cannot be repeated.

use crate::ptrace::{Event, Tracee};

#[derive(Default)]
pub struct Mender(());

impl Mender {
    pub fn is_busy(&self) -> bool {
        false
    }

    pub fn mend(&mut self, _: Tracee, _: Event, _may_continue: bool) {}
}
