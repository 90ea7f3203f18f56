//! The few libc functions that have no substitute.
//!
//! The object imports them. The shared library looks them up in glibc itself, so that it loads
//! with any version of it, and never calls a sanitizer's wrapper before that is ready.

use core::ffi::{c_char, c_int, c_void};

use crate::loader::LoadedObject;

pub type ObjectVisitor = extern "C" fn(&LoadedObject, usize, *mut c_void) -> c_int;
type Callback = Option<extern "C" fn()>;

/// Where a function is missing, as threads' functions are without an old glibc's libpthread, a
/// call gives -1.
macro_rules! imports {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)+) => {
        #[cfg(artifact = "object")]
        unsafe extern "C" {
            $(pub fn $name($($parameter: $type),*) -> $result;)+
        }

        #[cfg(not(artifact = "object"))]
        #[expect(non_upper_case_globals, reason = "each is named after its function")]
        mod addresses {
            use core::sync::atomic::AtomicUsize;
            $(pub static $name: AtomicUsize = AtomicUsize::new(0);)+
        }

        #[cfg(not(artifact = "object"))]
        pub fn resolve(find: &dyn Fn(&[u8]) -> Option<usize>) {
            use core::sync::atomic::Ordering::Relaxed;
            $(addresses::$name.store(find(stringify!($name).as_bytes()).unwrap_or(0), Relaxed);)+
        }

        $(
            #[cfg(not(artifact = "object"))]
            pub unsafe fn $name($($parameter: $type),*) -> $result {
                type Function = Option<unsafe extern "C" fn($($type),*) -> $result>;
                let address = addresses::$name.load(core::sync::atomic::Ordering::Relaxed);
                // SAFETY: the address is 0 or that of this function; the rest is the caller's promise.
                unsafe {
                    let function = core::mem::transmute::<usize, Function>(address);
                    function.map_or(-1, |function| function($($parameter),*))
                }
            }
        )+
    };
}

imports! {
    fn __cxa_atexit(run: extern "C" fn(*mut c_void), argument: *mut c_void, module: *mut c_void) -> c_int;
    fn __register_atfork(before: Callback, parent: Callback, child: Callback, module: *const c_void) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [u64; 2]) -> c_int;
    fn dl_iterate_phdr(visit: ObjectVisitor, argument: *mut c_void) -> c_int;
    fn getauxval(kind: usize) -> isize;
    fn pthread_key_create(key: *mut u32, destructor: usize) -> c_int;
    fn pthread_setspecific(key: u32, value: *const c_void) -> c_int;
}

/// Stands for this instance. `pthread_atfork` would link more of libc into the host, and need its
/// start files.
static FORK_HANDLE: u8 = 0;

pub fn run_in_forked_children(run: extern "C" fn()) {
    // SAFETY: an instance that can be unloaded calls `forget_fork_handler` first.
    unsafe { __register_atfork(None, None, Some(run), (&raw const FORK_HANDLE).cast()) };
}

pub fn auxiliary(kind: usize) -> usize {
    // SAFETY: it has no preconditions.
    unsafe { getauxval(kind) as usize }
}

#[cfg(artifact = "object")]
mod linked {
    use super::*;

    unsafe extern "C" {
        static environ: *const *const c_char;
        fn __cxa_finalize(module: *const c_void);
        fn sigemptyset(set: *mut c_void) -> c_int;
    }

    pub fn environment() -> *const *const c_char {
        // SAFETY: libc defines it.
        unsafe { environ }
    }

    pub fn forget_fork_handler() {
        // SAFETY: nothing else is registered under this handle.
        unsafe { __cxa_finalize((&raw const FORK_HANDLE).cast()) };
    }

    /// A function that zeroes the `sigset_t` that it is given, and that is never unloaded.
    pub fn set_clearer() -> usize {
        sigemptyset as *const () as usize
    }
}

#[cfg(not(artifact = "object"))]
mod linked {
    use super::*;
    use crate::shared::link_map;

    pub fn environment() -> *const *const c_char {
        // SAFETY: the loader has bound it to libc's variable, or has left it null.
        unsafe { link_map::imports().environ.as_ref() }.map_or(core::ptr::null(), |list| *list)
    }

    /// A function that zeroes the `sigset_t` that it is given, and that is never unloaded.
    pub fn set_clearer() -> usize {
        link_map::in_glibc(b"sigemptyset").unwrap_or(0)
    }
}

pub use linked::*;
