//! A thread under ptrace.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_int;
use std::fs::File;
use std::os::unix::fs::FileExt;

use libc::user_regs_struct;
use nix::sys::ptrace;
use nix::unistd::Pid;

use crate::arch::x86;
use crate::value::expr::{Machine, Reason, unreadable};

/// Memory is read in aligned blocks, which never cross a page.
const BLOCK: usize = 256;
/// The kernel's mark for a call that starts again unless a signal handler runs.
const ERESTARTNOHAND: i64 = 514;

/// What `waitpid` reported. nix's own type cannot hold real-time signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// With the status that a shell would give.
    Ended(u8),
    Signal(c_int),
    /// A ptrace event, and the signal that it came with.
    Event(c_int, c_int),
}

/// The next report of any thread. `None` if there is none yet, or no thread at all.
pub fn wait(may_block: bool) -> Option<(Pid, Stop)> {
    let mut status = 0;
    let flags = libc::__WALL | if may_block { 0 } else { libc::WNOHANG };
    // SAFETY: `status` is where the call writes.
    let tid = match nix::errno::Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) }) {
        Err(nix::errno::Errno::EINTR) => return wait(may_block),
        Ok(0) | Err(_) => return None,
        Ok(tid) => Pid::from_raw(tid),
    };
    let stop = match status >> 16 {
        _ if libc::WIFEXITED(status) => Stop::Ended(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSIGNALED(status) => Stop::Ended(128 + libc::WTERMSIG(status) as u8),
        0 => Stop::Signal(libc::WSTOPSIG(status)),
        event => Stop::Event(event, libc::WSTOPSIG(status)),
    };
    Some((tid, stop))
}

/// Lets a stopped thread go with `signal`. If it has died meanwhile, `wait` will say so.
pub fn resume(request: libc::c_uint, tid: Pid, signal: c_int) {
    // SAFETY: the requests that resume a thread touch none of our memory.
    unsafe { libc::ptrace(request as _, tid.as_raw(), 0_usize, signal as usize) };
}

/// Sets the signals that the thread blocks, and returns those that it blocked before.
pub fn swap_mask(tid: Pid, mask: impl FnOnce(u64) -> u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: each call is given the address and size of one word.
    unsafe {
        libc::ptrace(libc::PTRACE_GETSIGMASK, tid.as_raw(), 8_usize, &raw mut old);
        libc::ptrace(libc::PTRACE_SETSIGMASK, tid.as_raw(), 8_usize, &mask(old));
    }
    old
}

/// Calls such as `epoll_wait` fail when a tracer's stop or an ignored signal wakes them, which
/// would not happen without us.
pub fn mend_interrupted_call(tid: Pid) {
    let Ok(mut registers) = ptrace::getregs(tid) else { return };
    let call = registers.orig_rax as i64;
    if call >= 0
        && ![libc::SYS_close, libc::SYS_connect].contains(&call)
        && registers.rax as i64 == -i64::from(libc::EINTR)
    {
        registers.rax = -ERESTARTNOHAND as u64;
        _ = ptrace::setregs(tid, registers);
    }
}

/// A field of the thread's `status` file.
pub fn status(tid: Pid, name: &str) -> Option<String> {
    let text = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&text)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(":\t")?.into()))
}

pub fn is_dead(tid: Pid) -> bool {
    status(tid, "State").is_none_or(|state| state.starts_with(['Z', 'X']))
}

/// A register by its DWARF number.
pub fn general(registers: &mut user_regs_struct, number: u16) -> Option<&mut u64> {
    let user_regs_struct {
        rax,
        rdx,
        rcx,
        rbx,
        rsi,
        rdi,
        rbp,
        rsp,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rip,
        fs_base,
        ..
    } = registers;
    match number {
        x86::FS_BASE => Some(fs_base),
        _ => [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
            .into_iter()
            .nth(number.into()),
    }
}

/// A thread that waits at a breakpoint.
pub struct Stopped<'a> {
    tid: Pid,
    registers: user_regs_struct,
    memory: &'a File,
    floating: OnceCell<Option<libc::user_fpregs_struct>>,
    blocks: RefCell<Vec<(u64, [u8; BLOCK])>>,
}

impl<'a> Stopped<'a> {
    pub fn new(tid: Pid, registers: user_regs_struct, memory: &'a File) -> Self {
        Self { tid, registers, memory, floating: OnceCell::new(), blocks: RefCell::default() }
    }

    fn byte(&self, address: u64) -> Option<u8> {
        let (start, mut blocks) = (address & !(BLOCK as u64 - 1), self.blocks.borrow_mut());
        let index = blocks.iter().rposition(|block| block.0 == start).or_else(|| {
            let mut bytes = [0; BLOCK];
            self.memory.read_exact_at(&mut bytes, start).ok()?;
            blocks.push((start, bytes));
            Some(blocks.len() - 1)
        })?;
        Some(blocks[index].1[(address - start) as usize])
    }
}

impl Machine for Stopped<'_> {
    fn register(&self, number: u16) -> Result<u128, Reason> {
        let wide = || {
            let all = self
                .floating
                .get_or_init(|| ptrace::getregset::<ptrace::regset::NT_PRFPREG>(self.tid).ok())
                .as_ref()?;
            let words = match number.checked_sub(x86::ST0) {
                Some(index) => all.st_space.chunks(4).nth(index.into()),
                None => all.xmm_space.chunks(4).nth(number.checked_sub(x86::XMM0)?.into()),
            };
            Some(words?.iter().rfold(0, |sum, &word| sum << 32 | u128::from(word)))
        };
        let value = general(&mut { self.registers }, number).map(|word| u128::from(*word));
        value.or_else(wide).ok_or_else(|| format!("DWARF register {number} cannot be read").into())
    }

    fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        let word = (0..size).try_rfold(0, |sum, at| {
            Some(sum << 8 | u64::from(self.byte(address.wrapping_add(at.into()))?))
        });
        word.ok_or_else(|| unreadable(address))
    }

    fn text(
        &self,
        address: u64,
        limit: usize,
        terminated: bool,
    ) -> Result<(Vec<u8>, bool), Reason> {
        self.byte(address).ok_or_else(|| unreadable(address))?;
        let byte = |at: usize| self.byte(address.wrapping_add(at as u64));
        let bytes: Vec<u8> =
            (0..limit).map_while(|at| byte(at).filter(|&it| it != 0 || !terminated)).collect();
        let ended = terminated && byte(bytes.len()) == Some(0);
        Ok((bytes, ended))
    }
}
