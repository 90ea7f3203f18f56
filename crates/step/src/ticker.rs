//! Interrupts `waitpid` now and then, so that progress shows while the program runs undisturbed.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::alarm;

static HAS_TICKED: AtomicBool = AtomicBool::new(false);

pub struct Ticker(());

impl Ticker {
    pub fn start() -> Result<Self> {
        extern "C" fn tick(_: c_int) {
            HAS_TICKED.store(true, Relaxed);
            alarm::set(1);
        }
        let action = SigAction::new(SigHandler::Handler(tick), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler only stores to an atomic and calls `alarm`.
        unsafe { sigaction(Signal::SIGALRM, &action) }?;
        alarm::set(1);
        Ok(Self(()))
    }

    pub fn has_ticked(&self) -> bool {
        HAS_TICKED.swap(false, Relaxed)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        alarm::cancel();
    }
}
