//! The breakpoints in one address space, and the code that they cover.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use arcprof_isa::native::instruction::{
    BREAKPOINT, LONGEST, can_be_displaced, is_in_exclusive_sequence,
};
use arcprof_linux::procfs::Memory;

pub struct Breakpoints {
    memory: Rc<Memory>,
    /// The original code, by its address: of one breakpoint, or of a run of them.
    covered: RefCell<BTreeMap<u64, Vec<u8>>>,
}

impl Breakpoints {
    pub(crate) fn new(memory: Rc<Memory>) -> Self {
        Self { memory, covered: RefCell::default() }
    }

    /// Takes on those of the space that this one was forked from.
    pub(crate) fn inherit(&self, parent: &Self) {
        self.covered.replace(parent.covered.borrow().clone());
        for (&address, original) in self.covered.borrow().iter() {
            // The memory was copied before we heard of the fork, so it may lack the latest ones.
            if self.memory.array::<{ BREAKPOINT.len() }>(address).is_ok_and(|it| it == **original) {
                _ = self.memory.write(address, &BREAKPOINT);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.covered.borrow().is_empty()
    }

    pub fn contains(&self, address: u64) -> bool {
        let covered = self.covered.borrow();
        let last = covered.range(..=address).next_back();
        last.is_some_and(|(start, original)| address - start < original.len() as u64)
    }

    /// Sets one that threads are stepped past while it stays, or tells why there can be none.
    pub fn insert(&self, address: u64) -> Result<(), &'static str> {
        // One that is known may be gone, since a JIT compiler may have written over it.
        if self.contains(address) && self.is_in_memory(address) {
            return Ok(());
        }
        if is_in_exclusive_sequence(address, |at, length| self.original_code(at, length)) {
            return Err("it is in an atomic sequence, which a breakpoint would make fail for ever");
        }
        if !can_be_displaced(&self.original_instruction(address)) {
            return Err("the instruction there is a system call, a breakpoint or not known");
        }
        self.cover(address..address + BREAKPOINT.len() as u64).or(Err("its code cannot be changed"))
    }

    /// Fills code that has none yet with breakpoints, which must be removed at the first hit.
    pub fn cover(&self, Range { start, end }: Range<u64>) -> io::Result<()> {
        let mut original = vec![0; (end - start) as usize];
        let length = self.memory.read(start, &mut original).len();
        original.truncate(length);
        self.memory.write(start, &BREAKPOINT.repeat(length.max(1).div_ceil(BREAKPOINT.len())))?;
        self.covered.borrow_mut().insert(start, original);
        Ok(())
    }

    /// Enough of the program's own code for one instruction.
    pub(crate) fn original_instruction(&self, address: u64) -> Vec<u8> {
        self.original_code(address, LONGEST)
    }

    fn original_code(&self, address: u64, length: usize) -> Vec<u8> {
        let mut code = self.memory.read(address, &mut vec![0; length]).to_vec();
        for (start, original) in self.covered.borrow().range(address..address + code.len() as u64) {
            let here = &mut code[(start - address) as usize..];
            if here.starts_with(&BREAKPOINT) {
                here.iter_mut().zip(original).for_each(|(byte, original)| *byte = *original);
            }
        }
        code
    }

    fn is_in_memory(&self, address: u64) -> bool {
        self.memory.array(address).is_ok_and(|code| code == BREAKPOINT)
    }

    /// Forgets those that went with a library.
    pub(crate) fn forget_unmapped(&self, code: Range<u64>) {
        let mut covered = self.covered.borrow_mut();
        covered.extract_if(code, |&address, _| !self.is_in_memory(address)).for_each(drop);
    }

    /// Puts the code back. The list stays, for threads that have hit one and not yet told us.
    pub(crate) fn restore_code(&self) -> io::Result<()> {
        let covered = self.covered.borrow();
        let left = covered.iter().filter(|(address, _)| self.is_in_memory(**address));
        let results = left.map(|(&address, original)| self.memory.write(address, original));
        results.collect::<Vec<_>>().into_iter().collect()
    }

    /// Lets `change` see and rewrite the code without them; it is told where they go back. No thread
    /// may run meanwhile.
    pub fn lifted<T>(&self, change: impl FnOnce(&[u64]) -> T) -> io::Result<T> {
        let spans = |(&start, code): (&u64, &Vec<u8>)| start..start + code.len() as u64;
        let mut set = Vec::from_iter(self.covered.borrow().iter().map(spans));
        set.retain(|span| self.is_in_memory(span.start));
        self.restore_code()?;
        let result = change(&Vec::from_iter(set.iter().map(|span| span.start)));
        set.into_iter().try_for_each(|span| self.cover(span)).map(|()| result)
    }

    /// No other thread may have hit one.
    pub fn remove_all(&self) -> io::Result<()> {
        self.restore_code().map(|()| self.covered.borrow_mut().clear())
    }
}
