//! Lets LeakSanitizer stop the program's threads and read their registers.
//!
//! For that it starts a helper process, which attaches to them. A thread can have only one tracer,
//! so we carry out the helper's requests in its place. Nothing announces the helper, so the system
//! calls of a program with that sanitizer are watched.

use std::ffi::c_int;
use std::io;

use arcprof_isa::native::syscall::Syscall;
use arcprof_linux::procfs;
use arcprof_linux::ptrace::{Pace, Tracee};
use arcprof_symbols::Binary;
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use memchr::memmem;

/// As `wait4` tells that a thread has stopped for SIGSTOP.
const STOPPED: u64 = (libc::SIGSTOP as u64) << 8 | 0x7f;

#[derive(Default)]
pub struct LeakCheck {
    watched: FxHashSet<Tracee>,
    /// The threads that a helper has attached to, each with that helper.
    attached: FxHashMap<Tracee, Tracee>,
    /// Threads that are kept stopped, and how they are to go on: those that are attached to, and a
    /// helper until they have all stopped.
    held: FxHashMap<Tracee, (Pace, c_int)>,
}

impl LeakCheck {
    /// Takes on the threads of a process, if it checks for leaks.
    pub fn examine(&mut self, threads: &[Tracee]) {
        if threads.first().is_some_and(|&tracee| checks_for_leaks(tracee)) {
            self.watched.extend(threads);
        }
    }

    /// For a thread that has just been made.
    pub fn adopt(&mut self, tracee: Tracee) {
        let is_related = |status: procfs::Status| {
            let ids = [status.pid(), status.parent()].into_iter().flatten();
            ids.flat_map(procfs::threads).any(|it| self.is_watching(Tracee(it)))
        };
        if !self.watched.is_empty() && tracee.status().is_ok_and(is_related) {
            self.watched.insert(tracee);
        }
    }

    pub fn forget(&mut self, tracee: Tracee) {
        if self.watched.remove(&tracee) {
            self.held.remove(&tracee);
            self.attached.retain(|thread, helper| ![*thread, *helper].contains(&tracee));
            self.release();
        }
    }

    pub fn is_watching(&self, tracee: Tracee) -> bool {
        self.watched.contains(&tracee)
    }

    pub fn is_under_way(&self) -> bool {
        !self.attached.is_empty()
    }

    /// Resumes the thread now, or when the leak check allows it.
    pub fn resume(&mut self, tracee: Tracee, pace: Pace, signal: c_int) -> io::Result<()> {
        if !self.is_under_way() {
            return tracee.resume(pace, signal);
        }
        self.held.insert(tracee, (pace, signal));
        self.release();
        Ok(())
    }

    fn release(&mut self) {
        let running = self.attached.iter().filter(|(thread, _)| !self.held.contains_key(thread));
        let waiting: Vec<Tracee> = running.map(|(_, &helper)| helper).collect();
        let is_free = |it: &Tracee| !self.attached.contains_key(it) && !waiting.contains(it);
        for (tracee, (pace, signal)) in self.held.extract_if(|tracee, _| is_free(tracee)) {
            _ = tracee.resume(pace, signal);
        }
    }

    pub fn at_syscall(&mut self, tracee: Tracee) {
        if self.is_watching(tracee)
            && tracee.syscall_info().is_ok_and(|info| info.is_entry())
            && let Some(call) = tracee.syscall()
        {
            self.intercept(tracee, call);
        }
    }

    /// Changes or answers the call, if it concerns the leak check.
    fn intercept(&mut self, caller: Tracee, call: Syscall) -> Option<()> {
        let mut arguments = call.arguments();
        let [first, second, ..] = arguments;
        let result = match call.number() {
            libc::SYS_clone if first & libc::CLONE_UNTRACED as u64 != 0 => {
                arguments[0] &= !(libc::CLONE_UNTRACED as u64);
                return caller.change_syscall(call.with_arguments(arguments)).ok();
            }
            libc::SYS_ptrace => self.request(caller, arguments)?,
            libc::SYS_wait4 if self.attached.get(&Tracee(first as u32)) == Some(&caller) => {
                let [beside] = caller.read_words(second).ok()?;
                caller.write_words(second, &[beside & !0xffff_ffff | STOPPED]).ok()?;
                first as i64
            }
            _ => return None,
        };
        caller.skip_syscall(call, result).ok()
    }

    /// The result of a `ptrace` call, unless it is left to the kernel.
    fn request(&mut self, helper: Tracee, arguments: [u64; 6]) -> Option<i64> {
        let [request, thread, kind, data, ..] = arguments;
        let thread = Tracee(thread as u32);
        let is_attached = self.attached.get(&thread) == Some(&helper);
        match request as _ {
            libc::PTRACE_ATTACH if self.is_watching(thread) => {
                let parent = helper.status().ok()?.parent();
                (parent == thread.status().ok()?.pid()).then_some(())?;
                thread.interrupt().ok()?;
                self.attached.insert(thread, helper);
            }
            libc::PTRACE_DETACH if is_attached => {
                self.attached.remove(&thread);
                self.release();
            }
            #[cfg(target_arch = "x86_64")]
            libc::PTRACE_GETREGS if is_attached => {
                let words = thread.register_set(libc::NT_PRSTATUS as u64, u64::MAX).ok()?;
                helper.write_words(data, &words).ok()?;
            }
            libc::PTRACE_GETREGSET if is_attached => {
                let [buffer, size] = helper.read_words(data).ok()?;
                let words = match thread.register_set(kind, size) {
                    Ok(words) => words,
                    Err(error) => return Some(-i64::from(error.raw_os_error()?)),
                };
                helper.write_words(buffer, &words).ok()?;
                helper.write_words(data, &[buffer, 8 * words.len() as u64]).ok()?;
            }
            _ => return None,
        }
        Some(0)
    }
}

/// Whether a process that has started untraced can be seized without its noticing.
pub fn can_join_unnoticed(pid: u32) -> bool {
    // LeakSanitizer's helper may be on its way to attach, which would then fail.
    !checks_for_leaks(Tracee(pid))
}

fn checks_for_leaks(tracee: Tracee) -> bool {
    let has = |text: &[u8], words: &[&str]| {
        words.iter().any(|word| memmem::find(text, word.as_bytes()).is_some())
    };
    let environment = std::fs::read(format!("/proc/{tracee}/environ")).unwrap_or_default();
    let variable_has = |names: &[&str], words: &[&str]| {
        let is_named = |it: &&[u8]| names.iter().any(|name| it.starts_with(name.as_bytes()));
        environment.split(|&byte| byte == 0).filter(is_named).any(|it| has(it, words))
    };
    let is_linked = |program: Binary| {
        program.with_object(|object| {
            let names =
                [".dynstr", ".strtab"].map(|name| object.section_by_name(name)?.data().ok());
            let signs = ["__asan_init\0", "__lsan_init\0", "liblsan.so"];
            names.into_iter().flatten().any(|names| has(names, &signs))
        })
    };
    !variable_has(&["ASAN_OPTIONS=", "LSAN_OPTIONS="], &["detect_leaks=0"])
        && (variable_has(&["LD_PRELOAD="], &["libasan", "liblsan", "clang_rt.asan"])
            || Binary::open(format!("/proc/{tracee}/exe").as_ref()).is_ok_and(is_linked))
}
