//! The few instructions that translations are built from.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};

use super::threads::KEY_BIAS;

pub const CALL_NEAR: u8 = 0xe8;
pub const TRAP: u8 = arcprof_isa::x86_64::instruction::BREAKPOINT[0];
pub const JUMP: u8 = 0xe9;
pub const JUMP_SIZE: u64 = 5;
pub const SHORT_JUMP: u8 = 0xeb;
/// `lea rax, [rip + distance]`
pub const LOAD_ADDRESS: [u8; 3] = [0x48, 0x8d, 0x05];

/// The registers that added code borrows, by their numbers.
#[derive(Clone, Copy)]
pub enum Scratch {
    Rax = 0,
    Rcx = 1,
}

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

    #[inline]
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

    /// `lea register, [address]`
    pub fn set(&mut self, register: Scratch, address: u64) {
        let blank = self.with_blank(&[0x48, 0x8d, 0x05 | (register as u8) << 3]);
        self.fill(blank, address);
    }

    /// An instruction on the 64 bits at `gs:[offset]`. `field` is a register, or more of the opcode.
    fn on_slot(&mut self, opcode: u8, field: u8, offset: u32) {
        let [a, b, c, d] = offset.to_le_bytes();
        self.raw(&[0x65, 0x48, opcode, 0x04 | field << 3, 0x25, a, b, c, d]);
    }

    pub fn store(&mut self, register: Scratch, offset: u32) {
        self.on_slot(0x89, register as u8, offset);
    }

    pub fn load(&mut self, register: Scratch, offset: u32) {
        self.on_slot(0x8b, register as u8, offset);
    }

    pub fn store_zero(&mut self, offset: u32) {
        self.on_slot(0xc7, 0, offset);
        self.raw(&[0; 4]);
    }

    /// Changes every status flag but the carry.
    pub fn increment(&mut self, offset: u32) {
        self.on_slot(0xff, 0, offset);
    }

    pub fn pop_to(&mut self, offset: u32) {
        self.on_slot(0x8f, 0, offset);
    }

    pub fn jump_through(&mut self, offset: u32) {
        self.on_slot(0xff, 4, offset);
    }

    /// `movzx ecx, ax` and `mov rcx, gs:[table + 8 * rcx]`
    pub fn look_up_ax(&mut self, table: u32) {
        self.raw(&[0x0f, 0xb7, 0xc8, 0x65, 0x48, 0x8b, 0x0c, 0xcd]);
        self.raw(&table.to_le_bytes());
    }

    /// Skips the few instructions of `otherwise` if `rcx` is the key of `rax`. It changes `rcx`, and
    /// no flag: `lea rcx, [rcx + rax + KEY_BIAS]` and `jrcxz`.
    pub fn unless_key_matches(&mut self, otherwise: impl FnOnce(&mut Self)) {
        self.raw(&[0x48, 0x8d, 0x8c, 0x01]);
        self.raw(&KEY_BIAS.to_le_bytes());
        self.raw(&[0xe3, 0]);
        let start = self.bytes.len();
        otherwise(self);
        self.bytes[start - 1] = (self.bytes.len() - start) as u8;
    }

    /// `mov [rsp - 8], rax`
    pub fn store_rax_below_stack(&mut self) {
        self.raw(&[0x48, 0x89, 0x44, 0x24, 0xf8]);
    }

    /// Puts here the word that `reader` reads.
    pub fn word(&mut self, reader: Blank, word: u64) {
        self.fill(reader, self.here());
        self.raw(&word.to_le_bytes());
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
