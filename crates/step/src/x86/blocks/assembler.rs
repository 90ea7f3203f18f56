//! The few instructions that translations are built from.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};

pub const JUMP: u8 = 0xe9;
pub const JUMP_SIZE: u64 = 5;
pub const SHORT_JUMP: u8 = 0xeb;
/// `lea rax, [rip + distance]`
pub const LOAD_ADDRESS: [u8; 3] = [0x48, 0x8d, 0x05];

/// A 32-bit distance that is yet to be filled in. It is the end of its instruction.
#[derive(Clone, Copy)]
pub struct Blank(usize);

pub struct Assembler {
    start: u64,
    pub bytes: Vec<u8>,
    /// Set if a distance did not fit in 32 bits.
    pub is_out_of_reach: bool,
}

impl Assembler {
    pub fn new(start: u64) -> Self {
        Self { start, bytes: Vec::new(), is_out_of_reach: false }
    }

    pub fn here(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// An instruction that ends in a distance.
    pub fn with_blank(&mut self, opcode: &[u8]) -> Blank {
        self.raw(opcode);
        self.raw(&[0; 4]);
        Blank(self.bytes.len())
    }

    pub fn fill(&mut self, Blank(end): Blank, target: u64) {
        self.set_distance(end - 4, end, target);
    }

    fn set_distance(&mut self, at: usize, from: usize, target: u64) {
        let distance = i32::try_from(target.wrapping_sub(self.start + from as u64) as i64);
        self.is_out_of_reach |= distance.is_err();
        self.bytes[at..at + 4].copy_from_slice(&distance.unwrap_or(0).to_le_bytes());
    }

    pub fn jump(&mut self, target: u64) {
        let blank = self.with_blank(&[JUMP]);
        self.fill(blank, target);
    }

    /// `lea rax, [address]`
    pub fn set_rax(&mut self, address: u64) {
        let blank = self.with_blank(&LOAD_ADDRESS);
        self.fill(blank, address);
    }

    /// An instruction on the 64 bits at `gs:[offset]`, with `rax` if it takes a register.
    fn on_slot(&mut self, opcode: u8, offset: u32) {
        self.raw(&[0x65, 0x48, opcode, 0x04, 0x25]);
        self.raw(&offset.to_le_bytes());
    }

    pub fn store_rax(&mut self, offset: u32) {
        self.on_slot(0x89, offset);
    }

    pub fn load_rax(&mut self, offset: u32) {
        self.on_slot(0x8b, offset);
    }

    pub fn store_zero(&mut self, offset: u32) {
        self.on_slot(0xc7, offset);
        self.raw(&[0; 4]);
    }

    /// Changes every status flag but the carry.
    pub fn increment(&mut self, offset: u32) {
        self.on_slot(0xff, offset);
    }

    /// `lea rax, [rax + 1]`, which changes no flag.
    pub fn increment_rax(&mut self) {
        self.raw(&[0x48, 0x8d, 0x40, 0x01]);
    }

    /// `push` of a word that lies in the code.
    pub fn push_blank(&mut self) -> Blank {
        self.with_blank(&[0xff, 0x35])
    }

    /// Pops the return address into `rax`.
    pub fn pop_rax(&mut self) {
        self.raw(&[0x58]);
    }

    /// `lea rsp, [rsp + bytes]`
    pub fn drop_from_stack(&mut self, bytes: u16) {
        self.raw(&[0x48, 0x8d, 0xa4, 0x24]);
        self.raw(&u32::from(bytes).to_le_bytes());
    }

    /// Copies an instruction that is relative to `rip`, so that it reaches the same data.
    pub fn copy_relative(&mut self, original: &[u8], displacement_offset: usize, data: u64) {
        let field = self.bytes.len() + displacement_offset;
        self.raw(original);
        self.set_distance(field, self.bytes.len(), data);
    }

    /// Moves the operand of an indirect call or jump into `rax`.
    pub fn load_operand(&mut self, branch: &Instruction, bias: u64) {
        let mut load = *branch;
        load.set_code(Code::Mov_r64_rm64);
        load.set_has_repne_prefix(false);
        load.set_op1_kind(branch.op0_kind());
        load.set_op1_register(branch.op0_register());
        load.set_op0_kind(OpKind::Register);
        load.set_op0_register(Register::RAX);
        if branch.is_ip_rel_memory_operand() {
            load.set_memory_displacement64(branch.ip_rel_memory_address().wrapping_add(bias));
        }
        let mut encoder = Encoder::new(64);
        self.is_out_of_reach |= encoder.encode(&load, self.here()).is_err();
        self.raw(&encoder.take_buffer());
    }
}
