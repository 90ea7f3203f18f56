//! Running one instruction at another address than its own.

use iced_x86::{
    Code, Encoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use libc::user_regs_struct as Registers;

use super::instruction::{decode, kind_of};
use super::ptrace::{TRAP_FLAG, by_dwarf_number};
use crate::instruction::InstructionKind;

/// Registers that can stand in for `rip`, with their DWARF numbers.
const SPARES: [(Register, u16); 4] =
    [(Register::RSI, 4), (Register::RDI, 5), (Register::RBP, 6), (Register::RBX, 3)];

/// Does the work of the instruction at `rip`, if it is so simple that it needs no step.
pub fn emulate(code: &[u8], registers: &mut Registers, read: impl Fn(u64) -> Option<u64>) -> bool {
    let instruction = decode(code, registers.rip);
    if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) {
        registers.rip = instruction.next_ip();
    } else if instruction.code() == Code::Retnq
        && let Some(caller) = read(registers.rsp)
    {
        (registers.rip, registers.rsp) = (caller, registers.rsp + 8);
    } else {
        return false;
    }
    true
}

pub struct Displaced {
    /// What is to be written at the other address.
    pub code: Vec<u8>,
    address: u64,
    instruction: Instruction,
    /// The register that stands in for `rip`, and its own value.
    borrowed: Option<(u16, u64)>,
}

impl Displaced {
    /// Moves the instruction at `rip`, and the thread with it.
    pub fn new(code: &[u8], address: u64, registers: &mut Registers) -> Self {
        let instruction = decode(code, std::mem::replace(&mut registers.rip, address));
        let (code, borrowed) = match relative_to_spare(instruction) {
            Some((code, number)) => {
                let spare = by_dwarf_number(registers, number).expect("a spare is a register");
                (code, Some((number, std::mem::replace(spare, instruction.next_ip()))))
            }
            None => (code[..instruction.len()].to_vec(), None),
        };
        Self { code, address, instruction, borrowed }
    }

    /// Whether it needs another step, for its next element.
    pub fn is_repeating(&self, registers: &Registers) -> bool {
        self.instruction.is_string_instruction() && registers.rip == self.address
    }

    /// Makes it look as if the instruction had run, or faulted, in its own place. Returns the word
    /// that belongs at the top of the stack, if it has put a wrong one there.
    pub fn finish(
        &self,
        registers: &mut Registers,
        has_faulted: bool,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        use FlowControl::{IndirectBranch, IndirectCall, Return};
        let Self { code, address, instruction, borrowed } = self;
        if let Some((number, value)) = *borrowed {
            *by_dwarf_number(registers, number)? = value;
        }
        registers.rip = match instruction.flow_control() {
            _ if has_faulted => instruction.ip(),
            Return | IndirectBranch | IndirectCall => registers.rip,
            _ if registers.rip == address + code.len() as u64 => instruction.next_ip(),
            _ => instruction.near_branch_target(),
        };
        match kind_of(instruction) {
            _ if has_faulted => None,
            InstructionKind::Call => Some(instruction.next_ip()),
            InstructionKind::PushFlags => Some(read(registers.rsp)? & !TRAP_FLAG),
            _ => None,
        }
    }
}

/// If it has an operand relative to `rip`: its bytes with another register in that place.
fn relative_to_spare(mut instruction: Instruction) -> Option<(Vec<u8>, u16)> {
    instruction.is_ip_rel_memory_operand().then_some(())?;
    let used = InstructionInfoFactory::new().info(&instruction).used_registers().to_vec();
    let is_free = |spare| used.iter().all(|it| it.register().full_register() != spare);
    let (register, number) = SPARES.into_iter().find(|&(spare, _)| is_free(spare))?;
    let distance = instruction.ip_rel_memory_address().wrapping_sub(instruction.next_ip());
    instruction.set_memory_displacement64(distance);
    instruction.set_memory_base(register);
    let mut encoder = Encoder::new(64);
    encoder.encode(&instruction, 0).ok()?;
    Some((encoder.take_buffer(), number))
}
