//! An address space: its memory, its modules, and the breakpoints that we put in it.

use std::io;
use std::rc::Rc;

use arcprof_linux::procfs::{Memory, Region};
use arcprof_linux::ptrace::Tracee;
use arcprof_tracer::{Loader, Mappings};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};

const INT3: u8 = 0xcc;
const LONGEST_INSTRUCTION: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Loaded {
    pub image: usize,
    pub bias: u64,
}

#[derive(Clone, Default)]
pub struct Breakpoint {
    pub code: [u8; LONGEST_INSTRUCTION],
    pub instruction: Instruction,
    /// A trap of the catalog, and the bias of its module.
    pub trap: Option<(usize, u64)>,
    /// The loader passes here whenever its list of libraries changes.
    pub is_loader: bool,
    /// The program starts here, once its libraries are loaded.
    pub is_start: bool,
}

pub struct Space {
    pub memory: Rc<Memory>,
    /// The program's entry point. It has run for good, so instructions can be stepped there.
    pub entry: u64,
    pub loaded: FxHashSet<Loaded>,
    pub loader: Option<Loader>,
    pub breakpoints: FxHashMap<u64, Breakpoint>,
}

impl Space {
    pub fn open(tid: Tracee) -> io::Result<Self> {
        let memory = Memory::for_writing(tid.0)?;
        let vector = std::fs::read(format!("/proc/{tid}/auxv"))?;
        let words: Vec<u64> =
            vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let value = |key| {
            words.as_chunks().0.iter().find(|[it, _]| *it == key).map_or(0, |[_, value]| *value)
        };
        let (loaded, loader, breakpoints) = Default::default();
        Ok(Self {
            memory: memory.into(),
            entry: value(libc::AT_ENTRY),
            loaded,
            loader,
            breakpoints,
        })
    }

    /// The space of a child that was forked from this one.
    pub fn copy_for(&self, child: Tracee) -> io::Result<Self> {
        let (loaded, breakpoints) = (self.loaded.clone(), self.breakpoints.clone());
        let loader = self.loader.as_ref().map(Loader::forked);
        let mut copy = Self { loaded, loader, breakpoints, ..Self::open(child)? };
        // The memory was copied before we heard of the fork, so it may lack the latest breakpoints.
        for (&address, it) in
            self.breakpoints.iter().filter(|(_, it)| it.trap.is_some() || it.is_loader)
        {
            if copy.memory.read(address, &mut [0]) == &it.code[..1] {
                _ = copy.set(address);
            }
        }
        Ok(copy)
    }

    /// The breakpoint at `address`, or why there can be none.
    pub fn set(&mut self, address: u64) -> Result<&mut Breakpoint, &'static str> {
        const UNWRITABLE: &str = "its code cannot be changed";
        // Read even if it is known: a JIT compiler may have rewritten it, or a fork have copied the
        // memory just before the breakpoint was set.
        let mut code = [0; LONGEST_INSTRUCTION];
        let is_set = *self.memory.read(address, &mut code).first().ok_or(UNWRITABLE)? == INT3;
        for (byte, at) in code.iter_mut().zip(address..).filter(|(byte, _)| **byte == INT3) {
            *byte = self.breakpoints.get(&at).map_or(INT3, |known| known.code[0]);
        }
        let instruction = Decoder::with_ip(64, &code, address, DecoderOptions::NONE).decode();
        let enters_kernel = instruction.mnemonic() == Mnemonic::Syscall
            || instruction.flow_control() == FlowControl::Interrupt;
        if enters_kernel || instruction.is_invalid() {
            return Err("the instruction there is a system call, a breakpoint or not known");
        }
        if !is_set {
            self.memory.write(address, &[INT3]).or(Err(UNWRITABLE))?;
        }
        let breakpoint = self.breakpoints.entry(address).or_default();
        (breakpoint.code, breakpoint.instruction) = (code, instruction);
        Ok(breakpoint)
    }

    /// What has changed, now that a thread is at a loader's hook.
    pub fn changes(&mut self, tid: Tracee, hook: u64) -> Mappings {
        match self.loader.as_mut().filter(|loader| loader.hook == hook) {
            Some(loader) => loader.changes(tid, &self.memory),
            None => Mappings::All(Region::all_of(tid.0)),
        }
    }

    /// Forgets the breakpoints that went with their library.
    pub fn forget_unmapped(&mut self, regions: &[Region]) {
        self.breakpoints.retain(|address, _| {
            // A JIT compiler's pages are not executable while it writes to them.
            regions.iter().any(|region| region.addresses.contains(address))
                || self.memory.read(*address, &mut [0]) == [INT3]
        });
    }

    /// Puts the code back. The list stays, for threads that have hit one and not yet told us.
    pub fn restore(&self) {
        for (&address, breakpoint) in &self.breakpoints {
            if self.memory.read(address, &mut [0]) == [INT3] {
                _ = self.memory.write(address, &breakpoint.code[..1]);
            }
        }
    }
}
