//! The registers and memory of a stopped thread.

use std::cell::{OnceCell, RefCell};

use arcprof_isa::native::ptrace::{by_dwarf_number, pc, sp, without_signature};
use arcprof_linux::procfs::Memory;
use arcprof_linux::ptrace::{FloatRegisters, Tracee};
use arcprof_tracer::AddressSpace;
use libc::user_regs_struct;

use super::hit::{CallerId, Callers};
use crate::arch::Arch;
use crate::value::expr::{Machine, Reason, unreadable};

/// Memory is read in aligned blocks, which never cross a page.
const BLOCK: usize = 256;

/// The memory of a thread that stands still.
pub struct LiveMemory<'a> {
    memory: &'a Memory,
    blocks: RefCell<Vec<(u64, [u8; BLOCK])>>,
}

impl<'a> LiveMemory<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, blocks: RefCell::default() }
    }

    fn byte(&self, address: u64) -> Option<u8> {
        let (start, mut blocks) = (address & !(BLOCK as u64 - 1), self.blocks.borrow_mut());
        let index = blocks.iter().rposition(|block| block.0 == start).or_else(|| {
            blocks.push((start, self.memory.array(start).ok()?));
            Some(blocks.len() - 1)
        })?;
        Some(blocks[index].1[(address - start) as usize])
    }

    pub fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        let word = (0..size).try_rfold(0, |sum, at| {
            Some(sum << 8 | u64::from(self.byte(address.wrapping_add(at.into()))?))
        });
        word.ok_or_else(|| unreadable(address))
    }

    pub fn text(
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

/// A thread that waits at a breakpoint.
pub struct Stopped<'a> {
    tid: Tracee,
    registers: user_regs_struct,
    memory: LiveMemory<'a>,
    floating: OnceCell<Option<FloatRegisters>>,
}

impl<'a> Stopped<'a> {
    pub fn new(tid: Tracee, registers: user_regs_struct, memory: &'a Memory) -> Self {
        Self { tid, registers, memory: LiveMemory::new(memory), floating: OnceCell::new() }
    }

    /// Whether it has come here by a return. A `catch` block may jump to the same place, but only a
    /// return leaves that address where the call has put it.
    pub fn has_returned(&self) -> bool {
        let left = match Arch::NATIVE.link_register() {
            Some(link) => self.register(link).map(|address| address as u64),
            None => self.load(sp(&self.registers).wrapping_sub(8), 8),
        };
        left.map(without_signature) == Ok(pc(&self.registers))
    }

    fn floating(&self) -> Option<&FloatRegisters> {
        self.floating.get_or_init(|| self.tid.float_registers().ok()).as_ref()
    }

    /// One that takes a request of its own.
    #[cfg(target_arch = "x86_64")]
    fn other_register(&self, number: u16) -> Option<u128> {
        use crate::arch::x86::{ST0, XMM0};
        let words = match number.checked_sub(ST0) {
            Some(index) => self.floating()?.st_space.chunks(4).nth(index.into()),
            None => self.floating()?.xmm_space.chunks(4).nth(number.checked_sub(XMM0)?.into()),
        };
        Some(words?.iter().rfold(0, |sum, &word| sum << 32 | u128::from(word)))
    }

    /// One that takes a request of its own.
    #[cfg(target_arch = "aarch64")]
    fn other_register(&self, number: u16) -> Option<u128> {
        use crate::arch::aarch64::{THREAD_POINTER, V0};
        match number {
            THREAD_POINTER => self.tid.thread_pointer().ok().map(u128::from),
            _ => self.floating()?.vregs.get(usize::from(number.checked_sub(V0)?)).copied(),
        }
    }
}

impl Machine for Stopped<'_> {
    fn register(&self, number: u16) -> Result<u128, Reason> {
        let value = by_dwarf_number(&mut { self.registers }, number).map(|word| u128::from(*word));
        value
            .or_else(|| self.other_register(number))
            .ok_or_else(|| format!("DWARF register {number} cannot be read").into())
    }

    fn load(&self, address: u64, size: u8) -> Result<u64, Reason> {
        self.memory.load(address, size)
    }

    fn text(
        &self,
        address: u64,
        limit: usize,
        terminated: bool,
    ) -> Result<(Vec<u8>, bool), Reason> {
        self.memory.text(address, limit, terminated)
    }

    fn stands_still(&self) -> bool {
        true
    }
}

pub fn caller_at(
    space: &AddressSpace,
    return_address: u64,
    callers: &mut Callers,
) -> Option<CallerId> {
    let address = return_address.wrapping_sub(1);
    space.module_at(address).map(|module| callers.id(&module.binary, module.link_address(address)))
}
