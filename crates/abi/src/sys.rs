//! Linux system calls, made directly, which leaves `errno` alone and works before libc is ready.

use core::ffi::CStr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::link::Link;

/// An `errno` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const NOT_PERMITTED: Self = Self(1);
    pub const TOO_MANY_ARGUMENTS: Self = Self(7);
    pub const NO_MEMORY: Self = Self(12);
    pub const DENIED: Self = Self(13);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const EXISTS: Self = Self(17);
    pub const INVALID: Self = Self(22);
    pub const TOO_LARGE: Self = Self(27);
    pub const NO_SPACE: Self = Self(28);
    pub const BROKEN_PIPE: Self = Self(32);
    pub const NAME_TOO_LONG: Self = Self(36);
    pub const NOT_SUPPORTED: Self = Self(95);
    pub const STALE: Self = Self(116);
}

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

macro_rules! numbers {
    ($($name:ident $x86_64:literal $aarch64:literal,)+) => {
        $(pub const $name: usize = if IS_AARCH64 { $aarch64 } else { $x86_64 };)+
    };
    ($list:ident: $($name:ident $x86_64:literal $aarch64:literal,)+) => {
        numbers!($($name $x86_64 $aarch64,)+);
        pub const $list: &[usize] = &[$($name),+];
    };
}

numbers! {
    USED_WHEN_RECORDED:
    READ 0 63, CLOSE 3 57, MMAP 9 222, MPROTECT 10 226, MUNMAP 11 215, SIGPROCMASK 14 135,
    PREAD 17 67, PWRITE 18 68, MREMAP 25 216, MADVISE 28 233, NANOSLEEP 35 101, GETPID 39 172,
    FLOCK 73 32, GETCWD 79 17, GETUID 102 174, GETGID 104 176, GETEUID 107 175, GETEGID 108 177,
    SIGTIMEDWAIT 128 137, FSTATFS 138 44, FGETXATTR 193 10, CLOCK_GETTIME 228 113, OPENAT 257 56,
    FSTATAT 262 79, FACCESSAT 269 48, FALLOCATE 285 47,
}

numbers! {
    USED_ONLY_ALONE:
    WRITE 1 64, SIGACTION 13 134, FTRUNCATE 77 46, GETTID 186 178, TIMER_CREATE 222 107,
    TIMER_SETTIME 223 110, TIMER_DELETE 226 111, TGKILL 234 131, UNLINKAT 263 35, RENAMEAT 264 38,
    MEMFD_CREATE 319 279,
}

// The runtime makes these only on the program's behalf.
numbers! { EXECVE 59 221, PRCTL 157 167, SECCOMP 317 277, EXECVEAT 322 281, }

pub const AT_FDCWD: usize = -100_isize as usize;
pub const AT_EMPTY_PATH: usize = 0x1000;
pub const O_NONBLOCK: usize = 0o4000;
pub const O_NOFOLLOW: usize = if IS_AARCH64 { 0o100000 } else { 0o400000 };
pub const O_TMPFILE: usize = 0o20000000 | if IS_AARCH64 { 0o40000 } else { 0o200000 };
const O_CLOEXEC: usize = 0o2000000;

/// Leads to a flag that is set once a seccomp filter may punish our system calls.
pub static IS_CONFINED: Link<AtomicBool> = Link::empty();

/// Makes the call, unless the process is confined.
///
/// # Safety
/// The arguments must be what the call expects: pointers valid, and mappings ours to change.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    #[inline(never)]
    unsafe fn guarded(
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
        f: usize,
        number: usize,
    ) -> Result<usize> {
        if IS_CONFINED.get().is_some_and(|is_confined| is_confined.load(Relaxed)) {
            return Err(Errno::NOT_PERMITTED);
        }
        // SAFETY: the caller's promise.
        unsafe { call_for_program(number, [a, b, c, d, e, f]) }
    }
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the caller's promise.
    unsafe { guarded(at(0), at(1), at(2), at(3), at(4), at(5), number) }
}

/// Makes a call that the program has asked for.
///
/// # Safety
/// As for [`call`].
pub unsafe fn call_for_program(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> Result<usize> {
    let result: isize;
    // SAFETY: this is the kernel's calling convention; the rest is the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as i32)) } else { Ok(result as usize) }
}

/// A pointer as a system call's argument.
pub fn at<T: ?Sized>(pointer: *const T) -> usize {
    pointer.cast::<u8>().expose_provenance()
}

/// Makes a call such as `getpid`. 0 if it is refused.
#[inline(never)]
fn id(number: usize) -> u32 {
    // SAFETY: these calls take no arguments.
    unsafe { call(number, []) }.unwrap_or(0) as u32
}

pub fn pid() -> u32 {
    id(GETPID)
}

pub fn tid() -> u32 {
    id(GETTID)
}

/// The real and the effective user, and the same for the group.
pub fn user_and_group() -> [[u32; 2]; 2] {
    [[id(GETUID), id(GETEUID)], [id(GETGID), id(GETEGID)]]
}

/// `struct stat`, in 32-bit words.
pub struct Status([u32; 36]);

impl Status {
    pub fn device(&self) -> u64 {
        u64::from(self.0[0]) | u64::from(self.0[1]) << 32
    }

    pub fn inode(&self) -> u64 {
        u64::from(self.0[2]) | u64::from(self.0[3]) << 32
    }

    pub fn mode(&self) -> u32 {
        self.0[if IS_AARCH64 { 4 } else { 6 }]
    }

    pub fn user_and_group(&self) -> [u32; 2] {
        if IS_AARCH64 { [self.0[6], self.0[7]] } else { [self.0[7], self.0[8]] }
    }
}

/// With an empty path, the status of the descriptor itself.
pub fn status(folder: usize, path: &CStr) -> Result<Status> {
    let mut status = Status([0; 36]);
    // SAFETY: the path ends in a NUL, and `struct stat` is no larger.
    unsafe { call(FSTATAT, [folder, at(path), at(&raw mut status), AT_EMPTY_PATH]) }?;
    Ok(status)
}

/// A descriptor, closed before the host runs again: it may close or reuse any of them.
pub struct File(pub usize);

impl File {
    pub fn open(folder: usize, path: &CStr, flags: usize, mode: usize) -> Result<Self> {
        // SAFETY: the path ends in a NUL.
        unsafe { call(OPENAT, [folder, at(path), flags | O_CLOEXEC, mode]) }.map(Self)
    }

    pub fn for_reading(path: &CStr) -> Result<Self> {
        Self::open(AT_FDCWD, path, 0, 0)
    }

    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: it writes at most the buffer's length.
        let length = unsafe { call(READ, [self.0, at(buffer.as_mut_ptr()), buffer.len()]) };
        buffer.get(..length.unwrap_or(0)).unwrap_or_default()
    }

    pub fn read_at<'a>(&self, offset: usize, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: it writes at most the buffer's length.
        let length =
            unsafe { call(PREAD, [self.0, at(buffer.as_mut_ptr()), buffer.len(), offset]) };
        buffer.get(..length.unwrap_or(0)).unwrap_or_default()
    }

    /// The first line that passes `test`, cut to the size of `line`.
    pub fn find_line<'a>(
        &self,
        line: &'a mut [u8],
        test: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Option<&'a [u8]> {
        let (mut buffer, mut length) = ([0; 512], 0);
        while let bytes @ [_, ..] = self.read(&mut buffer) {
            for &byte in bytes {
                if byte == b'\n' {
                    if test(line.get(..length)?) {
                        return line.get(..length);
                    }
                    length = 0;
                } else if let Some(slot) = line.get_mut(length) {
                    (*slot, length) = (byte, length + 1);
                }
            }
        }
        None
    }

    /// The rest of the first line that begins with `start`.
    pub fn line_after<'a>(&self, start: &[u8], line: &'a mut [u8]) -> Option<&'a [u8]> {
        self.find_line(line, &mut |line| line.starts_with(start))?.get(start.len()..)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        _ = unsafe { call(CLOSE, [self.0]) };
    }
}
