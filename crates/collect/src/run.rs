//! Where and when a profile is taken.

use std::time::SystemTime;

use arcprof_profile::Run;

/// Says that the run begins now, on this machine.
pub fn note_start(run: &mut Run) {
    let host = nix::sys::utsname::uname().map(|it| it.nodename().to_string_lossy().into_owned());
    run.host = host.unwrap_or_default();
    run.started_unix_ns = SystemTime::UNIX_EPOCH.elapsed().ok().map(|it| it.as_nanos() as u64);
}
