//! Collects the code of a region, as if it lay at the start of its module's own code. Each
//! architecture adds the methods that write its instructions.

/// What an instruction of ours stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is the program's, or only leads to it.
    Moved,
    /// It counts, with the stack as the program left it.
    Counting,
    /// It counts, with something of ours on the stack.
    CountingAside,
}

/// From `offset` in the region on, the code stands for the instruction at `address`.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub offset: u32,
    pub role: Role,
    pub address: u64,
}

#[derive(Default)]
pub struct Assembler {
    /// The address that the code is written for.
    pub base: u64,
    pub code: Vec<u8>,
    /// The offsets of the distances that lead into the module.
    pub outward: Vec<u32>,
    pub origins: Vec<Origin>,
    pub is_out_of_reach: bool,
}

impl Assembler {
    pub fn here(&self) -> u32 {
        self.code.len() as u32
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    pub fn align(&mut self, alignment: usize) {
        self.code.resize(self.code.len().next_multiple_of(alignment), 0xcc);
    }

    pub fn mark(&mut self, role: Role, address: u64) {
        self.origins.push(Origin { offset: self.here(), role, address });
    }
}
