//! Getting a CPU promptly.

use std::io;
use std::thread::JoinHandle;

use nix::unistd::{Pid, gettid};

/// A sampler must get the CPU promptly, however many threads are busy. Anyone may ask for short time
/// slices, which are served first; a higher priority takes privilege. Call it after the program is
/// forked, so that it inherits nothing of this.
pub fn ask_for_prompt_service() {
    _ = nix::sys::prctl::set_timerslack(1);
    // SAFETY: all zeros is a valid `sched_attr`, which is as large as the calls are told.
    unsafe {
        let (mut attributes, size) =
            (std::mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
            // A user who has chosen a priority keeps it.
            if attributes.sched_nice == 0 {
                attributes.sched_nice = -15;
                if libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) != 0 {
                    log::debug!("no higher priority for sampling: {}", io::Error::last_os_error());
                }
            }
        }
    }
}

/// Starts a thread that gets the CPU as promptly as a sampler. Returns once it does, with its id.
pub fn spawn_prompt_thread(
    run: impl FnOnce() + Send + 'static,
) -> io::Result<(JoinHandle<()>, Pid)> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let thread = std::thread::Builder::new().spawn(move || {
        ask_for_prompt_service();
        _ = sender.send(gettid());
        run();
    })?;
    Ok((thread, receiver.recv().map_err(io::Error::other)?))
}
