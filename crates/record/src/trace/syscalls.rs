//! Hides a stop from the system call that it interrupts, on x86-64.
//!
//! The kernel restarts most calls by itself. A few fail with EINTR, and a long read or write
//! returns early. A signal that the program ignores does the same to a thread that is traced.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::requests;
use super::stops::Stop;
use crate::procfs::Status;

pub const CODE_SEGMENT_64: u64 = 0x33;
const SYSCALL_INSTRUCTION_SIZE: u64 = 2;
/// The kernel's own results that ask for a restart, from ERESTART_RESTARTBLOCK to ERESTARTSYS.
const RESTART: std::ops::RangeInclusive<i64> = -516..=-512;
/// ERESTARTNOHAND: fails with EINTR if a signal handler runs, and else starts the call again.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// The kernel moves no more than this in one call.
const LARGEST_TRANSFER: u64 = 0x7fff_f000;
/// Of /dev/zero and /dev/urandom.
const MEMORY_DEVICES: u32 = 1;
/// The one among them that is read a record at a time.
const KERNEL_LOG: u32 = 11;

/// These have done nothing when they fail with EINTR.
const REPEATABLE: [i64; 21] = {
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
    ]
};

#[derive(Default)]
pub struct Mender {
    transfer: Option<Transfer>,
}

/// A read or write that returned early, and whose rest we have made the thread ask for.
struct Transfer {
    /// At the return of the program's own call; `rax` is kept at the bytes moved so far.
    returned: Registers,
    has_entered: bool,
}

fn registers(tid: u32) -> Option<Registers> {
    ptrace::getregs(Pid::from_raw(tid as i32)).ok()
}

fn set_registers(tid: u32, registers: Registers) {
    _ = ptrace::setregs(Pid::from_raw(tid as i32), registers);
}

pub fn is_in_call(tid: u32) -> bool {
    registers(tid).is_some_and(|registers| registers.orig_rax as i64 >= 0)
}

impl Mender {
    /// Whether the thread must stop at its system calls.
    pub fn is_busy(&self) -> bool {
        self.transfer.is_some()
    }

    /// Call it at every stop. Without `may_continue`, a transfer ends with what it has moved.
    pub fn mend(&mut self, tid: u32, stop: Stop, may_continue: bool) {
        let is_hidden = || match stop {
            Stop::Signal(signal) => !is_caught(tid, signal),
            _ => stop == Stop::Interrupted,
        };
        match (&mut self.transfer, stop) {
            (None, Stop::Interrupted | Stop::Signal(_)) => {
                let Some(now) = registers(tid).filter(|now| now.cs == CODE_SEGMENT_64) else {
                    return;
                };
                if now.rax as i64 == -i64::from(libc::EINTR)
                    && REPEATABLE.contains(&(now.orig_rax as i64))
                {
                    set_registers(tid, Registers { rax: RESTART_UNLESS_HANDLED as u64, ..now });
                } else if may_continue && was_cut_short(tid, &now) && is_hidden() {
                    // If we died now, the program would go on with a wrong count, and repeat data.
                    requests::tie_to_us(tid, true);
                    self.ask_for_rest(tid, now);
                }
            }
            (None, _) => {}
            (Some(transfer), Stop::Syscall) if !transfer.has_entered => {
                transfer.has_entered = true;
                if !may_continue {
                    requests::interrupt(tid);
                }
            }
            (Some(transfer), Stop::Syscall) => {
                let result = registers(tid).map_or(0, |now| now.rax as i64);
                transfer.returned.rax += result.max(0) as u64;
                let returned = transfer.returned;
                let was_interrupted = result > 0 || RESTART.contains(&result);
                if may_continue && was_interrupted && was_cut_short(tid, &returned) {
                    self.ask_for_rest(tid, returned);
                } else {
                    self.finish(tid);
                }
            }
            (Some(_), _) if may_continue && is_hidden() => {}
            (Some(_), _) => self.finish(tid),
        }
    }

    fn ask_for_rest(&mut self, tid: u32, returned: Registers) {
        let mut rest = Registers {
            rax: returned.orig_rax,
            rip: returned.rip - SYSCALL_INSTRUCTION_SIZE,
            ..returned
        };
        let (buffer, length) = buffer_and_length(&mut rest);
        *buffer += returned.rax;
        *length -= returned.rax;
        set_registers(tid, rest);
        self.transfer = Some(Transfer { returned, has_entered: false });
    }

    fn finish(&mut self, tid: u32) {
        if let Some(transfer) = self.transfer.take() {
            set_registers(tid, transfer.returned);
            requests::tie_to_us(tid, false);
        }
    }
}

fn buffer_and_length(registers: &mut Registers) -> (&mut u64, &mut u64) {
    match registers.orig_rax as i64 {
        libc::SYS_getrandom => (&mut registers.rdi, &mut registers.rsi),
        _ => (&mut registers.rsi, &mut registers.rdx),
    }
}

/// Whether the call has moved less than it would have, had nothing interrupted it.
fn was_cut_short(tid: u32, call: &Registers) -> bool {
    let wanted = *buffer_and_length(&mut { *call }).1;
    let file = || std::fs::metadata(format!("/proc/{tid}/fd/{}", call.rdi as i32)).ok();
    let has_flag = |flag: i32| call.r10 as i32 & flag != 0;
    (1..wanted.min(LARGEST_TRANSFER)).contains(&call.rax)
        && match call.orig_rax as i64 {
            libc::SYS_getrandom => true,
            libc::SYS_write | libc::SYS_sendto => file().is_some_and(|file| !file.is_file()),
            libc::SYS_recvfrom => {
                has_flag(libc::MSG_WAITALL) && !has_flag(libc::MSG_PEEK) && is_stream(tid, call)
            }
            libc::SYS_read => file().is_some_and(|file| {
                file.file_type().is_char_device()
                    && libc::major(file.rdev()) == MEMORY_DEVICES
                    && libc::minor(file.rdev()) != KERNEL_LOG
            }),
            _ => false,
        }
}

/// A datagram is short by nature, and the next one must not be joined to it.
fn is_stream(tid: u32, call: &Registers) -> bool {
    let Ok(path) = std::ffi::CString::new(format!("/proc/{tid}/fd/{}", call.rdi as i32)) else {
        return false;
    };
    let (attribute, mut name) = (c"system.sockprotoname", [0u8; 32]);
    // SAFETY: both strings end in null, and the buffer is as long as the call is told.
    unsafe {
        libc::getxattr(path.as_ptr(), attribute.as_ptr(), name.as_mut_ptr().cast(), name.len())
    };
    name.starts_with(b"TCP") || name.starts_with(b"UNIX-STREAM")
}

fn is_caught(tid: u32, signal: i32) -> bool {
    let caught =
        Status::of(tid).and_then(|status| u64::from_str_radix(status.field("SigCgt"), 16).ok());
    caught.is_none_or(|mask| mask >> (signal - 1) & 1 == 1)
}
