//! Linux system calls, and the few libc functions that have no substitute.

use core::ffi::{c_char, c_int, c_void};

/// An `errno` value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T> = core::result::Result<T, Errno>;

impl Errno {
    pub const NO_MEMORY: Self = Self(12);
    pub const EXISTS: Self = Self(17);
    pub const TOO_LARGE: Self = Self(27);
    pub const NO_SPACE: Self = Self(28);
    pub const BROKEN_PIPE: Self = Self(32);
    pub const NAME_TOO_LONG: Self = Self(36);
    pub const STALE: Self = Self(116);
}

macro_rules! numbers {
    ($($name:ident $x86_64:literal $aarch64:literal,)+) => {
        $(pub const $name: usize = if cfg!(target_arch = "aarch64") { $aarch64 } else { $x86_64 };)+
    };
}

numbers! {
    READ 0 63, WRITE 1 64, CLOSE 3 57, FSTAT 5 80, MMAP 9 222, MUNMAP 11 215, SIGPROCMASK 14 135,
    PWRITE 18 68, MREMAP 25 216, MADVISE 28 233, NANOSLEEP 35 101, GETPID 39 172, FLOCK 73 32,
    FTRUNCATE 77 46, GETCWD 79 17, SIGTIMEDWAIT 128 137, GETTID 186 178, TIMER_CREATE 222 107,
    TIMER_SETTIME 223 110, TIMER_DELETE 226 111, CLOCK_GETTIME 228 113, TGKILL 234 131, OPENAT 257 56,
    UNLINKAT 263 35, RENAMEAT 264 38, FACCESSAT 269 48, MEMFD_CREATE 319 279,
    O_NOFOLLOW 0o400000 0o100000,
}

pub const AT_FDCWD: usize = -100_isize as usize;

/// # Safety
/// The arguments must be what the call expects: pointers valid, and mappings ours to change.
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: this is the kernel's calling convention; the rest is the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            "syscall", inlateout("rax") number => result, in("rdi") argument(0), in("rsi") argument(1),
            in("rdx") argument(2), in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            "svc 0", in("x8") number, inlateout("x0") argument(0) => result, in("x1") argument(1),
            in("x2") argument(2), in("x3") argument(3), in("x4") argument(4), in("x5") argument(5), options(nostack),
        );
    }
    if (-4095..0).contains(&result) { Err(Errno(-result as i32)) } else { Ok(result as usize) }
}

/// A pointer as a system call's argument.
pub fn at<T: ?Sized>(pointer: *const T) -> usize {
    pointer.cast::<u8>().expose_provenance()
}

pub fn pid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(GETPID, []) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(GETTID, []) }.unwrap_or(0) as u32
}

pub fn sleep(nanoseconds: u64) {
    let time = [0, nanoseconds];
    // SAFETY: it reads a `timespec`, which is two words.
    _ = unsafe { call(NANOSLEEP, [at(&time)]) };
}

pub const PROCESS_CPU_CLOCK: usize = 2;

pub fn thread_cpu_clock(tid: u32) -> usize {
    (!(tid as i32) << 3 | 6) as usize
}

pub fn clock_ns(clock: usize) -> Option<u64> {
    let mut time = [0u64; 2];
    // SAFETY: it writes a `timespec`, which is two words.
    unsafe { call(CLOCK_GETTIME, [clock, at(&raw mut time)]) }.ok()?;
    Some(time[0] * 1_000_000_000 + time[1])
}

/// Bit `n - 1` stands for signal `n`.
#[derive(Clone, Copy)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const ALL: Self = Self(u64::MAX);

    pub fn only(signal: i32) -> Self {
        Self(1 << (signal - 1))
    }

    pub fn contains(self, signal: i32) -> bool {
        self.0 & Self::only(signal).0 != 0
    }

    /// Makes these the thread's blocked signals, and returns those that were.
    pub fn block(self) -> Self {
        const SET_MASK: usize = 2;
        let mut before = 0u64;
        // SAFETY: both sets are of the size that is given.
        _ = unsafe { call(SIGPROCMASK, [SET_MASK, at(&self.0), at(&raw mut before), 8]) };
        Self(before)
    }

    /// Takes one of these signals if it is pending, so that it is never delivered.
    pub fn discard(self) {
        // SAFETY: it reads the set and a `timespec`, and writes nothing.
        _ = unsafe { call(SIGTIMEDWAIT, [at(&self.0), 0, at(&[0u64; 2]), 8]) };
    }
}

/// libc's `struct sigaction`.
#[repr(C)]
pub struct SignalAction {
    pub handler: usize,
    pub mask: [u64; 16],
    pub flags: c_int,
    pub restorer: usize,
}

pub type ObjectVisitor = extern "C" fn(&crate::loader::LoadedObject, usize, *mut c_void) -> c_int;

#[link(name = "c")]
unsafe extern "C" {
    pub static environ: *const *const c_char;

    #[cfg(any(artifact = "object", artifact = "shared"))]
    pub fn abort() -> !;
    pub fn __cxa_atexit(
        run: extern "C" fn(*mut c_void),
        argument: *mut c_void,
        module: *mut c_void,
    ) -> c_int;
    pub fn dl_iterate_phdr(visit: ObjectVisitor, argument: *mut c_void) -> c_int;
    pub safe fn getauxval(kind: u64) -> u64;
    pub fn pthread_atfork(
        before: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
    pub fn pthread_key_create(
        key: &mut u32,
        destructor: unsafe extern "C" fn(*mut c_void) -> c_int,
    ) -> c_int;
    pub fn pthread_setspecific(key: u32, value: *const c_void) -> c_int;
    pub fn sigaction(
        signal: c_int,
        new: Option<&SignalAction>,
        old: Option<&mut SignalAction>,
    ) -> c_int;
    pub fn sigemptyset(set: *mut c_void) -> c_int;
}
