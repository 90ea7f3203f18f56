//! The instructions that record a hit.

use arcprof_isa::x86_64::registers::{BY_DWARF_NUMBER, SP};

use super::assembler::CALL;
use super::counting::RED_ZONE;
use crate::assembler::{Assembler, Role};
use crate::fetch::Word;
use crate::routines;

impl Assembler {
    /// Records a hit, and changes no register, flag or word of the red zone. `frame` is a register
    /// other than rax, and what to add to it.
    pub fn hit(&mut self, address: u64, program: u32, words: &[Word], frame: Option<(u16, i32)>) {
        const PUSH_RAX: u8 = 0x50;
        self.mark(Role::CountingAside, address);
        self.move_stack(-RED_ZONE);
        // push rax; lahf; seto al; push rax
        self.raw(&[PUSH_RAX, 0x9f, 0x0f, 0x90, 0xc0, PUSH_RAX]);
        let mut pushed = RED_ZONE + 16;
        for &word in words.iter().rev() {
            match word {
                Word::Register(0) => self.on_stack(&[0x48, 0x8b], 0, pushed - RED_ZONE - 8),
                Word::Register(number) => self.load_address(Some((number, 0)), pushed),
                Word::Vector { .. } => {}
                Word::ThreadPointer => self.raw(&[0xf3, 0x48, 0x0f, 0xae, 0xc0]),
                Word::Address(address) => self.outward(&[0x48, 0x8d, 0x05], address),
                Word::Here => self.outward(&[0x48, 0x8d, 0x05], address),
                Word::Frame => self.load_address(frame, pushed),
            }
            self.raw(&[PUSH_RAX]);
            pushed += 8;
            if let Word::Vector { number, is_upper } = word {
                // movlps or movhps [rsp], xmm
                self.raw(if number < 8 { &[] } else { &[0x44] });
                self.on_stack(&[0x0f, if is_upper { 0x17 } else { 0x13 }], number & 7, 0);
            }
        }
        self.push(program);
        self.load_address(frame, pushed + 8);
        self.inward(CALL, routines::START + routines::INDEX.hit);
        self.move_stack(8 * (words.len() as i32 + 1));
        // pop rax; add al, 127; sahf; pop rax
        self.raw(&[0x58, 0x04, 0x7f, 0x9e, 0x58]);
        self.move_stack(RED_ZONE);
    }

    /// Into rax, with `pushed` bytes of ours on the stack; 0 for none.
    fn load_address(&mut self, address: Option<(u16, i32)>, pushed: i32) {
        let Some((register, offset)) = address else { return self.raw(&[0x31, 0xc0]) };
        let number = BY_DWARF_NUMBER[usize::from(register)].number() as u8;
        self.raw(&[0x48 | number >> 3, 0x8d, 0x84, 0x20 | number & 7]);
        self.raw(&(offset + if register == SP { pushed } else { 0 }).to_le_bytes());
    }
}
