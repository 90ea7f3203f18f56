//! Writes x86-64 instructions.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};

use crate::assembler::Assembler;

pub const JUMP: &[u8] = &[0xe9];
pub const CALL: &[u8] = &[0xe8];

/// The offset of a 32-bit distance that ends its instruction, and is yet to be filled in.
#[derive(Clone, Copy)]
pub struct Blank(u32);

impl Assembler {
    pub fn with_blank(&mut self, opcode: &[u8]) -> Blank {
        self.raw(opcode);
        self.raw(&[0; 4]);
        Blank(self.here() - 4)
    }

    pub fn fill(&mut self, Blank(field): Blank, offset: u32) {
        self.code[field as usize..][..4]
            .copy_from_slice(&offset.wrapping_sub(field + 4).to_le_bytes());
    }

    /// An instruction that ends in the distance to this offset in the region.
    pub fn inward(&mut self, opcode: &[u8], offset: u32) {
        let blank = self.with_blank(opcode);
        self.fill(blank, offset);
    }

    /// The same for an address in the module.
    pub fn outward(&mut self, opcode: &[u8], address: u64) {
        let Blank(field) = self.with_blank(opcode);
        self.lead_outward(field as usize, address);
    }

    /// Copies an instruction that is no direct branch. If it is relative to `rip`, its displacement
    /// lies at that offset in it.
    pub fn copy(&mut self, instruction: &Instruction, bytes: &[u8], displacement: usize) {
        let field = self.code.len() + displacement;
        self.raw(bytes);
        if instruction.is_ip_rel_memory_operand() {
            self.lead_outward(field, instruction.ip_rel_memory_address());
        }
    }

    /// Another instruction on the operand of an indirect branch, with `pushed` more bytes on the stack.
    pub fn with_operand(&mut self, branch: &Instruction, code: Code, pushed: i32) {
        let mut changed = *branch;
        changed.set_code(code);
        changed.set_has_repne_prefix(false);
        if branch.op0_kind() == OpKind::Memory && branch.memory_base() == Register::RSP {
            let displacement = branch.memory_displacement64().wrapping_add_signed(pushed.into());
            changed.set_memory_displacement64(displacement);
            changed.set_memory_displ_size(8);
        }
        let mut encoder = Encoder::new(64);
        if encoder.encode(&changed, branch.ip()).is_err() {
            self.is_out_of_reach = true;
            return;
        }
        let displacement = encoder.get_constant_offsets().displacement_offset();
        self.copy(branch, &encoder.take_buffer(), displacement);
    }

    /// Sets the distance at `field`, in the instruction that was just written.
    fn lead_outward(&mut self, field: usize, address: u64) {
        let distance =
            i32::try_from(address.wrapping_sub(self.base + self.code.len() as u64) as i64);
        self.is_out_of_reach |= distance.is_err();
        self.code[field..][..4].copy_from_slice(&distance.unwrap_or(0).to_le_bytes());
        self.outward.push(field as u32);
    }

    /// `lea rsp, [rsp + bytes]`
    pub fn move_stack(&mut self, bytes: i32) {
        if bytes != 0 {
            self.on_stack(&[0x48, 0x8d], 4, bytes);
        }
    }

    /// `push qword [rsp + offset]`
    pub fn push_from_stack(&mut self, offset: i32) {
        self.on_stack(&[0xff], 6, offset);
    }

    /// An instruction on `[rsp + offset]`. `field` is a register, or more of the opcode.
    pub fn on_stack(&mut self, opcode: &[u8], field: u8, offset: i32) {
        self.raw(opcode);
        match i8::try_from(offset) {
            Ok(0) => self.raw(&[0x04 | field << 3, 0x24]),
            Ok(short) => self.raw(&[0x44 | field << 3, 0x24, short as u8]),
            Err(_) => {
                self.raw(&[0x84 | field << 3, 0x24]);
                self.raw(&offset.to_le_bytes());
            }
        }
    }

    pub fn push(&mut self, number: u32) {
        match i8::try_from(number) {
            Ok(short) => self.raw(&[0x6a, short as u8]),
            Err(_) => {
                self.raw(&[0x68]);
                self.raw(&number.to_le_bytes());
            }
        }
    }
}

/// Lengthens the distance that starts `field`, unless it would not fit.
pub fn lengthen(field: &mut [u8; 4], by: i64) -> Option<()> {
    *field = i32::try_from(i64::from(i32::from_le_bytes(*field)) + by).ok()?.to_le_bytes();
    Some(())
}
