//! What a command inherits from us, and watching it changes.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Lets each repetition start as the first did.
pub struct Inherited {
    ignored: Vec<libc::c_int>,
    defaults: Vec<libc::c_int>,
    descriptors: nix::Result<(u64, u64)>,
}

impl Inherited {
    pub fn note() -> Self {
        let is_ignored = |&signal: &libc::c_int| handler_of(signal) == libc::SIG_IGN;
        let (ignored, defaults) = (1..=libc::SIGRTMAX()).partition(is_ignored);
        Self { ignored, defaults, descriptors: getrlimit(Resource::RLIMIT_NOFILE) }
    }

    /// Our handlers stay where they can, since `exec` makes them the default action.
    pub fn restore(&self) {
        extern "C" fn carry_on(_: libc::c_int) {}
        // SAFETY: a signal is either ignored or gets a handler that does nothing.
        unsafe {
            self.ignored.iter().for_each(|&signal| _ = libc::signal(signal, libc::SIG_IGN));
            for &signal in self.defaults.iter().filter(|&&it| handler_of(it) == libc::SIG_IGN) {
                libc::signal(signal, carry_on as *const () as libc::sighandler_t);
            }
        }
        _ = self
            .descriptors
            .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard));
    }
}

fn handler_of(signal: libc::c_int) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}
