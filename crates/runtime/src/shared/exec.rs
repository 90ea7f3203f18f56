//! Carries a recording on to the programs that this one starts.
//!
//! Each of glibc's ways to start one by name, `system` and `posix_spawn` included, ends in its
//! `execve`, which we make jump here. That may be in a child of `vfork`, on a small stack.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use arcprof_abi::link::Link;
use arcprof_abi::preload::Variables;
use arcprof_abi::program::Program;
use arcprof_abi::text::{self, Strings};

use super::link_map::{self, Next};
use super::{code, readable};
use crate::environment::{self, List};
use crate::instance::THIS;
use crate::process::Process;
use crate::sys::{self, Errno, at};
use crate::{hook, pause};

static ERRNO_LOCATION: AtomicUsize = AtomicUsize::new(0);
static NEXT_FEXECVE: Next = Next::new();

/// Room for a large environment. After `vfork` the parent keeps it, so each thread uses its own again.
struct Buffer {
    next: Link<Buffer>,
    thread_pointer: usize,
    words: AtomicPtr<usize>,
    length: usize,
}

static BUFFERS: Link<Buffer> = Link::empty();

pub fn install() {
    NEXT_FEXECVE.address(b"fexecve");
    errno();
    let theirs = link_map::libc().and_then(|libc| libc.function(b"execve"));
    theirs.map(|theirs| code::redirect(theirs, execve as *const () as usize));
}

fn errno() -> Option<&'static mut c_int> {
    if ERRNO_LOCATION.load(Relaxed) == 0 {
        ERRNO_LOCATION.store(link_map::in_glibc(b"__errno_location")?, Relaxed);
    }
    type Location = extern "C" fn() -> &'static mut c_int;
    // SAFETY: the function has this type.
    Some(unsafe { core::mem::transmute::<usize, Location>(ERRNO_LOCATION.load(Relaxed)) }())
}

fn call(number: usize, arguments: [usize; 6]) -> Errno {
    // SAFETY: the program has asked for this call, which only returns if it fails.
    unsafe { sys::call_for_program(number, arguments) }.err().unwrap_or(Errno::INVALID)
}

unsafe extern "C" fn execve(path: *const c_char, arguments: List, list: List) -> c_int {
    let exec = |list: List| call(sys::EXECVE, [at(path), at(arguments), at(list), 0, 0, 0]);
    // SAFETY: as for libc's function.
    unsafe { start(sys::AT_FDCWD, path, arguments, list, &exec) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    folder: c_int,
    path: *const c_char,
    arguments: List,
    list: List,
    flags: c_int,
) -> c_int {
    let (folder, flags) = (folder as usize, flags as usize);
    let exec =
        |list: List| call(sys::EXECVEAT, [folder, at(path), at(arguments), at(list), flags, 0]);
    // SAFETY: as for libc's function.
    unsafe { start(folder, path, arguments, list, &exec) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: List, list: List) -> c_int {
    type Exec = unsafe extern "C" fn(c_int, List, List) -> c_int;
    let Some(next) = NEXT_FEXECVE.address(b"fexecve") else { return -1 };
    // SAFETY: the next function has this type; the rest is as for libc's.
    unsafe {
        let next = core::mem::transmute::<usize, Exec>(next);
        if list.is_null() {
            return next(file, arguments, list);
        }
        start(file as usize, c"".as_ptr(), arguments, list, &|list| {
            next(file, arguments, list);
            errno().map_or(Errno::INVALID, |code| Errno(*code))
        })
    }
}

/// # Safety
/// What the pointers lead to, if anything, must stay as it is.
unsafe fn start(
    folder: usize,
    path: *const c_char,
    arguments: List,
    list: List,
    exec: &dyn Fn(List) -> Errno,
) -> c_int {
    let failure = match THIS.process.get() {
        None => exec(list),
        Some(process) => pause::lifted(process, || {
            // SAFETY: the caller's promise.
            let failure =
                unsafe { start_with_runtime(process, folder, path, arguments, list, exec) };
            // Our variables may have been the last straw.
            failure.filter(|&it| it != Errno::TOO_MANY_ARGUMENTS).unwrap_or_else(|| exec(list))
        }),
    };
    if let Some(code) = errno() {
        *code = failure.0;
    }
    -1
}

/// `None` if the program is not to have the runtime.
///
/// # Safety
/// As for [`start`].
unsafe fn start_with_runtime(
    process: &Process,
    folder: usize,
    path: *const c_char,
    arguments: List,
    list: List,
    exec: &dyn Fn(List) -> Errno,
) -> Option<Errno> {
    let recording = environment::recording()?;
    // A filter that did not pass through `prctl` or `syscall` shows only in the kernel's count.
    (!process.is_confined.load(Relaxed) && !recording.is_confined()).then_some(())?;
    (readable::is_string(path) && readable::is_list(arguments) && readable::is_list(list))
        .then_some(())?;
    // SAFETY: each can be read to its end.
    let (path, arguments, environment) =
        unsafe { (CStr::from_ptr(path), Strings::new(arguments), Strings::new(list)) };
    let program = Program::inspect(folder, path, arguments);
    let variables = recording.variables_for(&program, environment).ok()??;
    start_with_variables(process, &variables, environment, exec)
}

#[inline(never)]
fn start_with_variables(
    process: &Process,
    variables: &Variables,
    environment: Strings,
    exec: &dyn Fn(List) -> Errno,
) -> Option<Errno> {
    let (count, mut size) = (environment.iter().count(), 0);
    variables.write(&mut |part| size += part.len());
    let (length, mut on_stack) = (count + 3 + size.div_ceil(size_of::<usize>()), [0; 256]);
    let words = on_stack.get_mut(..length).or_else(|| buffer(process, length))?;
    let (pointers, rest) = words.split_at_mut_checked(count + 3)?;
    // SAFETY: these are the bytes of `rest`, which is not used otherwise.
    let bytes: &mut [u8] =
        unsafe { core::slice::from_raw_parts_mut(rest.as_mut_ptr().cast(), size) };
    let mut used = 0;
    variables.write(&mut |part| {
        text::copy(part, bytes.get_mut(used..).unwrap_or_default());
        used += part.len();
    });
    let ours = [at(bytes), at(bytes) + text::until_nul(bytes).len() + 1, 0];
    let entries = environment.iter().take(count).map(|entry| at(entry)).chain(ours);
    pointers.iter_mut().zip(entries).for_each(|(pointer, entry)| *pointer = entry);
    Some(exec(pointers.as_ptr().cast()))
}

fn buffer<'a>(process: &Process, length: usize) -> Option<&'a mut [usize]> {
    let thread_pointer = hook::thread_pointer();
    let fits = |it: &&Buffer| it.thread_pointer == thread_pointer && it.length >= length;
    let buffer = BUFFERS.chain(|buffer| &buffer.next).find(fits).or_else(|| {
        let length = 2 * length;
        let words = process.arena.slice::<u8>(length * size_of::<usize>()).ok()?;
        let words = AtomicPtr::new(ptr::from_mut(words).cast());
        let new = Buffer { next: Link::empty(), thread_pointer, words, length };
        process.arena.keep(new).ok().inspect(|new| BUFFERS.push(new, &new.next))
    })?;
    // SAFETY: the words are aligned, and only this thread uses them, for one `exec` at a time.
    Some(unsafe { core::slice::from_raw_parts_mut(buffer.words.load(Relaxed), length) })
}
