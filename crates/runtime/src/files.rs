//! Files, used in ways that cannot harm the host. Callers have all signals blocked.

use arcprof_abi::text;

use crate::sys::{self, AT_FDCWD, Errno, File, Result, at};
use crate::text::Text;

const READ_WRITE: usize = 2;
const CREATE_NEW: usize = 0o100 | 0o200;

/// Fails if the name is taken, by a symbolic link too.
pub fn create(path: &Text, mode: usize) -> Result<File> {
    File::open(AT_FDCWD, path.as_path()?, READ_WRITE | CREATE_NEW, mode)
}

/// Opens the file that had this identity, and no other that has taken its name.
pub fn reopen(path: &Text, expected: [u64; 2]) -> Result<File> {
    let flags = READ_WRITE | sys::O_NONBLOCK | sys::O_NOFOLLOW;
    let file = File::open(AT_FDCWD, path.as_path()?, flags, 0)?;
    if identity(&file)? == expected { Ok(file) } else { Err(Errno::STALE) }
}

pub fn identity(file: &File) -> Result<[u64; 2]> {
    sys::status(file.0, c"").map(|status| [status.device(), status.inode()])
}

/// Takes a lock that lasts as long as any mapping of the file, to show that it is in use.
pub fn lock(file: &File) {
    const EXCLUSIVE: usize = 2;
    // SAFETY: it takes no pointers.
    _ = unsafe { sys::call(sys::FLOCK, [file.0, EXCLUSIVE]) };
}

pub fn write_at(file: &File, bytes: *const [u8], offset: usize) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let arguments = [file.0, at(bytes) + done, bytes.len() - done, offset + done];
        // SAFETY: the kernel only reads, and fails rather than faults.
        match quietly(unsafe { sys::call(sys::PWRITE, arguments) })? {
            0 => return Err(Errno::NO_SPACE),
            written => done += written,
        }
    }
    Ok(())
}

/// Reserves blocks that read as zeros. Not every file system can.
pub fn allocate(file: &File, offset: usize, size: usize) -> Result<()> {
    // SAFETY: it takes no pointers.
    quietly(unsafe { sys::call(sys::FALLOCATE, [file.0, 0, offset, size]) }).map(drop)
}

pub fn set_length(file: &File, length: usize) -> Result<()> {
    // SAFETY: it takes no pointers.
    quietly(unsafe { sys::call(sys::FTRUNCATE, [file.0, length]) }).map(drop)
}

/// Takes back the signal that a failed write raises, which would end the host.
fn quietly(result: Result<usize>) -> Result<usize> {
    const SIGPIPE: u32 = 13;
    const SIGXFSZ: u32 = 25;
    match result {
        Err(Errno::BROKEN_PIPE) => sys::discard_signal(SIGPIPE),
        Err(Errno::TOO_LARGE) => sys::discard_signal(SIGXFSZ),
        _ => {}
    }
    result
}

pub fn exists(path: &Text) -> bool {
    // SAFETY: the path ends in a NUL.
    path.as_path()
        .and_then(|path| unsafe { sys::call(sys::FACCESSAT, [AT_FDCWD, at(path)]) })
        .is_ok()
}

pub fn remove(path: &Text) {
    // SAFETY: the path ends in a NUL.
    _ = path.as_path().and_then(|path| unsafe { sys::call(sys::UNLINKAT, [AT_FDCWD, at(path)]) });
}

pub fn rename(from: &Text, to: &Text) -> Result<()> {
    // SAFETY: both paths end in a NUL.
    unsafe {
        sys::call(sys::RENAMEAT, [AT_FDCWD, at(from.as_path()?), AT_FDCWD, at(to.as_path()?)])
    }
    .map(drop)
}

/// The state letter and the parent of a thread or process.
pub fn task_status(id: u32, scratch: &mut Text) -> Option<(u8, u32)> {
    let path = scratch.set(b"/proc/").push_number(id.into()).push(b"/stat").as_path().ok()?;
    let mut buffer = [0; 128];
    let status = File::for_reading(path).ok()?.read(&mut buffer);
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
