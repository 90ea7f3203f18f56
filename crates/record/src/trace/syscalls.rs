//! Hides a stop from the system call that it interrupts, on x86-64.
//!
//! The kernel restarts most calls by itself. A few fail with EINTR, and a long read or write
//! returns early. A signal that the program ignores does the same to a thread that is traced.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::user_regs_struct as Registers;

use super::FOLLOW;
use crate::ptrace::{CODE_SEGMENT_64, Event, Follow, Tracee, will_restart};

const SYSCALL_INSTRUCTION_SIZE: u64 = 2;
/// The kernel moves no more than this in one call.
const LARGEST_TRANSFER: u64 = 0x7fff_f000;
/// Of /dev/zero and /dev/urandom.
const MEMORY_DEVICES: u32 = 1;
/// The one among them that is read a record at a time.
const KERNEL_LOG: u32 = 11;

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

impl Mender {
    /// Whether the thread must stop at its system calls.
    pub fn is_busy(&self) -> bool {
        self.transfer.is_some()
    }

    /// Call it at every stop. Without `may_continue`, a transfer ends with what it has moved.
    pub fn mend(&mut self, tracee: Tracee, event: Event, may_continue: bool) {
        let is_hidden = || match event {
            Event::Signal(signal) => !tracee.has_handler(signal).unwrap_or(true),
            _ => event == Event::Woken,
        };
        match (&mut self.transfer, event) {
            (None, Event::Woken | Event::Signal(_)) => {
                if !tracee.restart_interrupted_call()
                    && may_continue
                    && let Ok(now) = tracee.registers()
                    && now.cs == CODE_SEGMENT_64
                    && was_cut_short(tracee, &now)
                    && is_hidden()
                {
                    // If we died now, the program would go on with a wrong count, and repeat data.
                    _ = tracee.follow(Follow { dies_with_us: true, ..FOLLOW });
                    self.ask_for_rest(tracee, now);
                }
            }
            (None, _) => {}
            (Some(transfer), Event::Syscall) if !transfer.has_entered => {
                transfer.has_entered = true;
                if !may_continue {
                    _ = tracee.interrupt();
                }
            }
            (Some(transfer), Event::Syscall) => {
                let result = tracee.registers().map_or(0, |now| now.rax as i64);
                transfer.returned.rax += result.max(0) as u64;
                let returned = transfer.returned;
                let was_interrupted = result > 0 || will_restart(result);
                if may_continue && was_interrupted && was_cut_short(tracee, &returned) {
                    self.ask_for_rest(tracee, returned);
                } else {
                    self.finish(tracee);
                }
            }
            (Some(_), _) if may_continue && is_hidden() => {}
            (Some(_), _) => self.finish(tracee),
        }
    }

    fn ask_for_rest(&mut self, tracee: Tracee, returned: Registers) {
        let mut rest = Registers {
            rax: returned.orig_rax,
            rip: returned.rip - SYSCALL_INSTRUCTION_SIZE,
            ..returned
        };
        let (buffer, length) = buffer_and_length(&mut rest);
        *buffer += returned.rax;
        *length -= returned.rax;
        _ = tracee.set_registers(rest);
        self.transfer = Some(Transfer { returned, has_entered: false });
    }

    fn finish(&mut self, tracee: Tracee) {
        if let Some(transfer) = self.transfer.take() {
            _ = tracee.set_registers(transfer.returned);
            _ = tracee.follow(FOLLOW);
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
fn was_cut_short(tracee: Tracee, call: &Registers) -> bool {
    let wanted = *buffer_and_length(&mut { *call }).1;
    let file = || std::fs::metadata(format!("/proc/{tracee}/fd/{}", call.rdi as i32)).ok();
    let has_flag = |flag: i32| call.r10 as i32 & flag != 0;
    (1..wanted.min(LARGEST_TRANSFER)).contains(&call.rax)
        && match call.orig_rax as i64 {
            libc::SYS_getrandom => true,
            libc::SYS_write | libc::SYS_sendto => file().is_some_and(|file| !file.is_file()),
            libc::SYS_recvfrom => {
                has_flag(libc::MSG_WAITALL) && !has_flag(libc::MSG_PEEK) && is_stream(tracee, call)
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
fn is_stream(tracee: Tracee, call: &Registers) -> bool {
    let Ok(path) = std::ffi::CString::new(format!("/proc/{tracee}/fd/{}", call.rdi as i32)) else {
        return false;
    };
    let (attribute, mut name) = (c"system.sockprotoname", [0u8; 32]);
    // SAFETY: both strings end in null, and the buffer is as long as the call is told.
    unsafe {
        libc::getxattr(path.as_ptr(), attribute.as_ptr(), name.as_mut_ptr().cast(), name.len())
    };
    name.starts_with(b"TCP") || name.starts_with(b"UNIX-STREAM")
}
