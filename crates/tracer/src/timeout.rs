//! The waits that the kernel does not restart, and their timeouts.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use arcprof_isa::native::syscall::Syscall;
use arcprof_linux::ptrace::Tracee;
use libc::*;
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};

const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
/// With either, the argument is no relative timeout in the program's memory.
const IORING_ENTER_ABS_TIMER_OR_EXT_ARG_REG: u64 = 1 << 5 | 1 << 6;

const WAITS: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_io_getevents,
    SYS_io_uring_enter,
];
const RECEIVES: [i64; 8] = [
    SYS_accept,
    SYS_accept4,
    SYS_read,
    SYS_readv,
    SYS_preadv2,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_recvmmsg,
];
const SENDS: [i64; 7] =
    [SYS_connect, SYS_write, SYS_writev, SYS_pwritev2, SYS_sendto, SYS_sendmsg, SYS_sendmmsg];

pub fn is_wait(number: i64) -> bool {
    WAITS.contains(&number)
}

/// Whether the call has done nothing when it fails with EINTR.
pub fn is_repeatable(number: i64) -> bool {
    let lists = [WAITS, &RECEIVES, &SENDS, &[SYS_sendfile, SYS_splice]];
    starts_afresh(number) || lists.iter().any(|calls| calls.contains(&number))
}

/// Whether the call may undo its work when it is interrupted, and so never end while it is sampled.
/// Before Linux 6.11, `fallocate` does that in tmpfs.
pub fn starts_afresh(number: i64) -> bool {
    number == SYS_fallocate
}

/// How long the call waits at most, and what it returns then.
#[expect(non_upper_case_globals, reason = "the kernel's names")]
pub fn of(tracee: Tracee, call: Syscall) -> Option<(Duration, i64)> {
    let [first, _, third, fourth, fifth, _] = call.arguments();
    let timespec = |address| {
        let [seconds, nanoseconds] = tracee.read_words(address).ok()?;
        Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanoseconds))
    };
    let milliseconds = |count| Some(Duration::from_millis((count as i32).try_into().ok()?));
    let socket = |descriptor, sends| socket_timeout(tracee, descriptor, sends);
    let (limit, error) = match call.number() {
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait => (milliseconds(fourth)?, 0),
        SYS_epoll_pwait => (milliseconds(fourth)?, 0),
        SYS_epoll_pwait2 => (timespec(fourth)?, 0),
        SYS_io_getevents => (timespec(fifth)?, 0),
        SYS_rt_sigtimedwait => (timespec(third)?, EAGAIN),
        SYS_semtimedop => (timespec(fourth)?, EAGAIN),
        SYS_io_uring_enter
            if fourth & (IORING_ENTER_EXT_ARG | IORING_ENTER_ABS_TIMER_OR_EXT_ARG_REG)
                == IORING_ENTER_EXT_ARG =>
        {
            let [_mask, _sizes, timeout] = tracee.read_words(fifth).ok()?;
            (timespec(timeout)?, ETIME)
        }
        SYS_connect => {
            let is_local = protocol(tracee, first).starts_with(b"UNIX");
            (socket(first, true)?, if is_local { EAGAIN } else { EINPROGRESS })
        }
        SYS_sendfile => (socket(first, true)?, EAGAIN),
        SYS_splice => (socket(first, false).or_else(|| socket(third, true))?, EAGAIN),
        number if RECEIVES.contains(&number) => (socket(first, false)?, EAGAIN),
        number if SENDS.contains(&number) => (socket(first, true)?, EAGAIN),
        _ => return None,
    };
    Some((limit, -i64::from(error)))
}

/// Such as `TCP` or `UNIX-STREAM`, and all zeros for what is no socket.
pub fn protocol(tracee: Tracee, descriptor: u64) -> [u8; 32] {
    let path = format!("/proc/{tracee}/fd/{}\0", descriptor as i32);
    let (attribute, mut name) = (c"system.sockprotoname", [0u8; 32]);
    // SAFETY: both strings end in null, and the buffer is as long as the call is told.
    unsafe {
        getxattr(path.as_ptr().cast(), attribute.as_ptr(), name.as_mut_ptr().cast(), name.len())
    };
    name
}

/// Needs Linux 5.6.
fn socket_timeout(tracee: Tracee, descriptor: u64, sends: bool) -> Option<Duration> {
    (protocol(tracee, descriptor)[0] != 0).then_some(())?;
    let pid = tracee.status().ok()?.pid()?;
    // SAFETY: the calls take no pointers, and a descriptor that one returns is new and ours.
    let socket = unsafe {
        let own = |result| Errno::result(result).ok().map(|it| OwnedFd::from_raw_fd(it as i32));
        let copy = |process: OwnedFd| {
            own(syscall(SYS_pidfd_getfd, process.as_raw_fd(), descriptor as i32, 0))
        };
        own(syscall(SYS_pidfd_open, pid, 0)).and_then(copy)
    };
    let Some(socket) = socket else {
        log::debug!("a socket's timeout in thread {tracee} starts again: {}", Errno::last());
        return None;
    };
    let time = match sends {
        true => getsockopt(&socket, sockopt::SendTimeout).ok()?,
        false => getsockopt(&socket, sockopt::ReceiveTimeout).ok()?,
    };
    Some(Duration::new(time.tv_sec() as u64, time.tv_usec() as u32 * 1000))
        .filter(|limit| !limit.is_zero())
}
