//! Files, used in ways that cannot harm the host. Callers have all signals blocked.

use core::ffi::CStr;

use crate::sys::{self, AT_FDCWD, Errno, Result, SignalSet, at};
use crate::text::{self, Text};

const READ_WRITE: usize = 2;
const CREATE_NEW: usize = 0o100 | 0o200;
const NO_BLOCKING: usize = 0o4000;
const CLOSE_ON_EXEC: usize = 0o2000000;

/// A descriptor, closed before the host runs again: it may close or reuse any of them.
pub struct File(pub usize);

impl File {
    /// Fails if the name is taken, by a symbolic link too.
    pub fn create(path: &Text, mode: usize) -> Result<Self> {
        // SAFETY: the path ends in a NUL.
        unsafe { Self::open(path.as_path()?, READ_WRITE | CREATE_NEW, mode) }
    }

    /// Opens the file that had `identity`, and no other that has taken its name.
    pub fn reopen(path: &Text, identity: [u64; 2]) -> Result<Self> {
        // SAFETY: the path ends in a NUL.
        let file = unsafe { Self::open(path.as_path()?, READ_WRITE | NO_BLOCKING, 0) }?;
        if file.identity()? == identity { Ok(file) } else { Err(Errno::STALE) }
    }

    pub fn for_reading(path: &CStr) -> Result<Self> {
        // SAFETY: the path ends in a NUL.
        unsafe { Self::open(at(path.as_ptr()), 0, 0) }
    }

    unsafe fn open(path: usize, flags: usize, mode: usize) -> Result<Self> {
        // SAFETY: the caller gives a C string.
        unsafe {
            sys::call(sys::OPENAT, [AT_FDCWD, path, flags | sys::O_NOFOLLOW | CLOSE_ON_EXEC, mode])
        }
        .map(Self)
    }

    /// Its device and inode.
    pub fn identity(&self) -> Result<[u64; 2]> {
        let mut status = [0u64; 18];
        // SAFETY: `struct stat` is no larger, and begins with these two.
        unsafe { sys::call(sys::FSTAT, [self.0, at(&raw mut status)]) }?;
        Ok([status[0], status[1]])
    }

    /// Takes a lock that lasts as long as any mapping of the file, to show that it is in use.
    pub fn lock(&self) {
        const EXCLUSIVE: usize = 2;
        // SAFETY: it takes no pointers.
        _ = unsafe { sys::call(sys::FLOCK, [self.0, EXCLUSIVE]) };
    }

    fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: it writes at most the buffer's length.
        let length =
            unsafe { sys::call(sys::READ, [self.0, at(buffer.as_mut_ptr()), buffer.len()]) };
        buffer.get(..length.unwrap_or(0)).unwrap_or_default()
    }

    pub fn write_at(&self, bytes: *const [u8], offset: usize) -> Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            // SAFETY: the kernel only reads, and fails rather than faults.
            match quietly(unsafe {
                sys::call(
                    sys::PWRITE,
                    [self.0, at(bytes) + done, bytes.len() - done, offset + done],
                )
            })? {
                0 => return Err(Errno::NO_SPACE),
                written => done += written,
            }
        }
        Ok(())
    }

    pub fn set_length(&self, length: usize) -> Result<()> {
        // SAFETY: it takes no pointers.
        quietly(unsafe { sys::call(sys::FTRUNCATE, [self.0, length]) }).map(drop)
    }

    /// Leaves in `line` the first line that passes `test`, if there is one.
    pub fn find_line(&self, line: &mut Text, mut test: impl FnMut(&[u8]) -> bool) -> bool {
        let mut buffer = [0; 512];
        line.set(b"");
        while let bytes @ [_, ..] = self.read(&mut buffer) {
            for &byte in bytes {
                match byte {
                    b'\n' if test(line.bytes()) => return true,
                    b'\n' => line.set(b""),
                    _ => line.push(&[byte]),
                };
            }
        }
        false
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        _ = unsafe { sys::call(sys::CLOSE, [self.0]) };
    }
}

/// Takes back the signal that a failed write raises, which would end the host.
fn quietly(result: Result<usize>) -> Result<usize> {
    const SIGPIPE: i32 = 13;
    const SIGXFSZ: i32 = 25;
    match result {
        Err(Errno::BROKEN_PIPE) => SignalSet::only(SIGPIPE).discard(),
        Err(Errno::TOO_LARGE) => SignalSet::only(SIGXFSZ).discard(),
        _ => {}
    }
    result
}

pub fn exists(path: &Text) -> bool {
    // SAFETY: the path ends in a NUL.
    path.as_path().and_then(|path| unsafe { sys::call(sys::FACCESSAT, [AT_FDCWD, path]) }).is_ok()
}

pub fn remove(path: &Text) {
    // SAFETY: the path ends in a NUL.
    _ = path.as_path().and_then(|path| unsafe { sys::call(sys::UNLINKAT, [AT_FDCWD, path]) });
}

pub fn rename(from: &Text, to: &Text) -> Result<()> {
    // SAFETY: both paths end in a NUL.
    unsafe { sys::call(sys::RENAMEAT, [AT_FDCWD, from.as_path()?, AT_FDCWD, to.as_path()?]) }
        .map(drop)
}

/// The state letter and the parent of a thread or process.
pub fn task_status(id: u32, scratch: &mut Text) -> Option<(u8, u32)> {
    let path = scratch.set(b"/proc/").push_number(id.into()).push(b"/stat").as_path().ok()?;
    let mut buffer = [0; 128];
    // SAFETY: the path ends in a NUL.
    let status = unsafe { File::open(path, 0, 0) }.ok()?.read(&mut buffer);
    let [b' ', state, b' ', parent @ ..] = status.rsplit(|&byte| byte == b')').next()? else {
        return None;
    };
    Some((*state, text::number(parent, 10) as u32))
}

/// Says on standard error that `path` could not be written.
pub fn complain(path: &Text, error: Errno, message: &mut Text) {
    message.set(b"arcprof: cannot write ");
    path.bytes()
        .iter()
        .for_each(|&byte| _ = message.push(&[if byte < b' ' { b'?' } else { byte }]));
    match error.0 {
        2 => message.push(b": no such folder"),
        1 | 13 => message.push(b": permission denied"),
        23 | 24 => message.push(b": too many open files"),
        27 => message.push(b": the file size limit is too low"),
        28 | 122 => message.push(b": no space left"),
        30 => message.push(b": read-only file system"),
        code => message.push(b": error ").push_number(code as u64),
    };
    let line = message
        .push(b"; the program runs on, but its profile may be lost (see GMON_OUT_PREFIX)\n")
        .bytes();
    // SAFETY: the kernel only reads the line.
    _ = quietly(unsafe { sys::call(sys::WRITE, [2, at(line), line.len()]) });
}
