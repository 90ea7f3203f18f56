//! Hides a stop from the system calls that the kernel does not restart by itself, on x86-64.

use super::Tracee;

pub const CODE_SEGMENT_64: u64 = 0x33;
/// ERESTARTNOHAND: fails with EINTR if a signal handler runs, and else starts the call again.
pub const RESTART_UNLESS_HANDLED: i64 = -514;

/// These have done nothing when they fail with EINTR.
const REPEATABLE: [i64; 25] = {
    use libc::*;
    [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_write,
        SYS_writev,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
        SYS_sendfile,
        SYS_splice,
        SYS_preadv2,
        SYS_pwritev2,
    ]
};

impl Tracee {
    /// Our interrupts make such a call fail, and so do signals that the program ignores, which an
    /// untraced thread never sees. Call it at `Woken` and `Signal`; it tells whether there was one.
    pub fn restart_interrupted_call(self) -> bool {
        self.registers().is_ok_and(|now| {
            let restart = libc::user_regs_struct { rax: RESTART_UNLESS_HANDLED as u64, ..now };
            now.cs == CODE_SEGMENT_64
                && now.rax as i64 == -i64::from(libc::EINTR)
                && REPEATABLE.contains(&(now.orig_rax as i64))
                && self.set_registers(restart).is_ok()
        })
    }
}
