//! Asks for the rest of a transfer that has returned early.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use arcprof_isa::native::syscall::{Syscall, scratch};
use arcprof_linux::ptrace::Tracee;
use libc::*;

use crate::timeout::protocol;

/// The kernel moves no more than this in one call.
const LARGEST_TRANSFER: u64 = 0x7fff_f000;
/// Of /dev/zero and /dev/urandom.
const MEMORY_DEVICES: u32 = 1;
/// The one among them that is read a record at a time.
const KERNEL_LOG: u32 = 11;
const IO_EVENT_SIZE: u64 = 32;
const MESSAGE_SIZE: u64 = size_of::<mmsghdr>() as u64;
const MESSAGE_LENGTH: u64 = std::mem::offset_of!(mmsghdr, msg_len) as u64;
const IORING_ENTER_GETEVENTS: u64 = 1;

/// The call that moves more of what `call` has left, if that would have gone on undisturbed.
#[expect(non_upper_case_globals, reason = "the kernel's names")]
pub fn rest(tracee: Tracee, call: Syscall) -> Option<Syscall> {
    let (mut arguments, moved) = (call.arguments(), call.result() as u64);
    let [first, second, third, fourth, ..] = arguments;
    let room = LARGEST_TRANSFER.checked_sub(moved).filter(|&room| room > 0)?;
    let left = |wanted: u64| wanted.checked_sub(moved).filter(|&it| it > 0).map(|it| it.min(room));
    let file = |descriptor| std::fs::metadata(format!("/proc/{tracee}/fd/{}", descriptor as i32));
    let is_no_file = || file(first).is_ok_and(|file| !file.is_file());
    // These calls put into a pipe only what it has room for.
    let is_no_pipe = |descriptor| file(descriptor).is_ok_and(|file| !file.file_type().is_fifo());
    let is_endless = || {
        file(first).is_ok_and(|file| {
            file.file_type().is_char_device()
                && major(file.rdev()) == MEMORY_DEVICES
                && minor(file.rdev()) != KERNEL_LOG
        })
    };
    let is_stream = || is_stream(tracee, first);
    // A datagram is short by nature, and the next one must not be joined to it.
    let waits_for_all =
        |flags: u64| flags as i32 & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL && is_stream();
    let place = scratch(&call.registers(), 9);
    let goes_on = match call.number() {
        SYS_getrandom => {
            (arguments[0], arguments[1]) = (first + moved, left(second)?);
            true
        }
        number @ (SYS_write | SYS_sendto | SYS_read | SYS_pread64 | SYS_recvfrom) => {
            (arguments[1], arguments[2]) = (second + moved, left(third)?);
            match number {
                SYS_write | SYS_sendto => is_no_file(),
                SYS_recvfrom => waits_for_all(fourth),
                _ => is_endless(),
            }
        }
        number @ (SYS_writev | SYS_pwritev2 | SYS_readv | SYS_preadv | SYS_preadv2) => {
            let writes = matches!(number, SYS_writev | SYS_pwritev2);
            (if writes { is_no_file() } else { is_endless() }).then_some(())?;
            [arguments[1], arguments[2]] = rest_of_vector(tracee, [second, third], moved, place)?;
            true
        }
        SYS_sendmsg => {
            arguments[1] = rest_of_message(tracee, second, moved, place)?;
            true
        }
        SYS_recvmsg => {
            // The kernel has overwritten the size of the room for control data, so more would be
            // lost. TCP has some with each part or with none.
            let [_, _, _, _, control, size] = tracee.read_words(second).ok()?;
            let is_tcp = || protocol(tracee, first).starts_with(b"TCP");
            ((control == 0 || (size == 0 && is_tcp())) && waits_for_all(third)).then_some(())?;
            arguments[1] = rest_of_message(tracee, second, moved, place)?;
            true
        }
        number @ (SYS_sendmmsg | SYS_recvmmsg) => {
            let last = second + (moved - 1) * MESSAGE_SIZE;
            // In a stream, the last message may have gone only in part.
            if number == SYS_sendmmsg
                && is_stream()
                && let Ok([sent]) = tracee.read_words(last + MESSAGE_LENGTH)
                && let Some(message) = rest_of_message(tracee, last, u64::from(sent as u32), place)
            {
                return Some(
                    call.with_number(SYS_sendmsg).with_arguments([first, message, fourth, 0, 0, 0]),
                );
            }
            arguments[1] = last + MESSAGE_SIZE;
            arguments[2] = left(u64::from(third as u32).min(UIO_MAXIOV as u64))?;
            if number == SYS_recvmmsg {
                // The kernel has written back what is left of its timeout.
                let is_over = tracee.read_words(arguments[4]).is_ok_and(|left| left == [0, 0]);
                let waits = fourth as i32 & (MSG_WAITFORONE | MSG_DONTWAIT) == 0 && !is_over;
                return waits.then(|| repeated(call.with_arguments(arguments)));
            }
            true
        }
        SYS_io_getevents => {
            (arguments[1], arguments[2]) = (left(second)?, left(third)?);
            arguments[3] = fourth + moved * IO_EVENT_SIZE;
            true
        }
        // It returns what it has submitted, however its wait for completions has ended.
        SYS_io_uring_enter => {
            arguments[1] = 0;
            moved == u64::from(second as u32) && fourth & IORING_ENTER_GETEVENTS != 0
        }
        // The kernel has advanced the offsets of these.
        SYS_sendfile => {
            arguments[3] = left(fourth)?;
            is_no_pipe(first)
        }
        SYS_copy_file_range => {
            arguments[4] = left(arguments[4])?;
            true
        }
        SYS_splice => {
            // Having moved something, it would not wait for an empty pipe.
            arguments[4] = left(arguments[4])?;
            arguments[5] |= u64::from(SPLICE_F_NONBLOCK);
            is_no_pipe(third)
        }
        _ => false,
    };
    goes_on.then(|| call.with_arguments(arguments))
}

/// The call to make for one that has done nothing. An interrupted `recvmmsg` that has some of its
/// messages leaves an error in the socket, so it is asked for one at a time.
pub fn repeated(call: Syscall) -> Syscall {
    let mut arguments = call.arguments();
    if call.number() == SYS_recvmmsg && arguments[3] as i32 & MSG_WAITFORONE == 0 {
        arguments[2] = 1;
    }
    call.with_arguments(arguments)
}

/// What `call` returns, now that `attempt` has moved more for it.
pub fn total(tracee: Tracee, call: Syscall, attempt: Syscall) -> i64 {
    let more = attempt.result().max(0);
    if attempt.number() == call.number() {
        return call.result() + more;
    }
    // It was the rest of the last message of a `sendmmsg`.
    let length = call.arguments()[1] + (call.result() as u64 - 1) * MESSAGE_SIZE + MESSAGE_LENGTH;
    _ = tracee
        .read_words(length)
        .and_then(|[sent]| tracee.write_words(length, &[sent + more as u64]));
    call.result()
}

fn is_stream(tracee: Tracee, descriptor: u64) -> bool {
    let name = protocol(tracee, descriptor);
    name.starts_with(b"TCP") || name.starts_with(b"UNIX-STREAM")
}

/// Writes a `msghdr` for what is left of one. Its address and control data went with the first part.
fn rest_of_message(tracee: Tracee, message: u64, moved: u64, place: u64) -> Option<u64> {
    let [_, _, vector, count] = tracee.read_words(message).ok()?;
    let [vector, count] = rest_of_vector(tracee, [vector, count], moved, place)?;
    tracee.write_words(place + 16, &[0, 0, vector, count, 0, 0, 0]).ok().map(|()| place + 16)
}

/// Whether the socket's timeout starts again whenever the call has moved something.
pub fn renews_timeout(tracee: Tracee, call: Syscall) -> bool {
    let receives = [SYS_recvfrom, SYS_recvmsg].contains(&call.number());
    [SYS_sendfile, SYS_splice, SYS_recvmmsg].contains(&call.number())
        || (!receives && protocol(tracee, call.arguments()[0]).starts_with(b"UNIX"))
}

/// The address and length of an array of `iovec`. An element that is partly done gets an array of its
/// own at `place`, so that the program's stays as it is.
fn rest_of_vector(
    tracee: Tracee,
    [vector, count]: [u64; 2],
    mut moved: u64,
    place: u64,
) -> Option<[u64; 2]> {
    for index in 0..count {
        let element = vector + 16 * index;
        let [start, length] = tracee.read_words(element).ok()?;
        if moved >= length {
            moved -= length;
        } else if moved == 0 {
            return Some([element, count - index]);
        } else {
            tracee.write_words(place, &[start + moved, length - moved]).ok()?;
            return Some([place, 1]);
        }
    }
    None
}
