//! Optimised code may describe a parameter only by the slot into which its first instructions copy
//! it. Those instructions tell in which registers it came.

use iced_x86::{Code, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::arch::Arch;
use crate::code;
use crate::module::Module;
use crate::value::expr::Expr;
use crate::value::storage::{Piece, Storage};

/// The first of DWARF's registers, in its order.
const NUMBERED: [Register; 10] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9]
};

/// A register that still had its value from the entry was stored at `base + offset`.
struct Spill {
    base: Register,
    offset: i64,
    size: u64,
    source: u16,
}

/// Where the `size` bytes that will lie at `address` are when the function is entered.
pub fn source_of(module: &Module, entry: u64, address: &Expr, size: u64) -> Option<Storage> {
    let (&Expr::Register(base), start) = address.split_offset() else { return None };
    let (base, spills) = (*NUMBERED.get(usize::from(base))?, spills(module, entry)?);
    let (mut pieces, mut covered) = (Vec::new(), 0);
    while covered < size {
        let offset = start.wrapping_add(covered as i64);
        let spill = spills.iter().find(|it| (it.base, it.offset) == (base, offset))?;
        pieces.push(Piece {
            place: Storage::Register(spill.source),
            width: spill.size * 8,
            skip: 0,
        });
        covered += spill.size;
    }
    (covered == size && size > 0).then_some(Storage::Pieces(pieces))
}

/// Those before the first branch or call, once the frame has its final place.
fn spills(module: &Module, entry: u64) -> Option<Vec<Spill>> {
    let symbol = module.symbol_at(entry).filter(|it| it.start.0 == entry)?;
    (module.arch == Arch::X86_64).then_some(())?;
    let (mut spills, mut changed, mut has_frame) = (Vec::<Spill>::new(), Vec::new(), false);
    let mut factory = InstructionInfoFactory::new();
    for it in code::x86(module, symbol).take_while(|it| it.flow_control() == FlowControl::Next) {
        let is_store = (it.mnemonic(), it.op0_kind(), it.op1_kind(), it.memory_index())
            == (Mnemonic::Mov, OpKind::Memory, OpKind::Register, Register::None);
        let whole = it.op1_register().full_register();
        let is_high_byte = (Register::AH..=Register::BH).contains(&it.op1_register());
        if is_store && !is_high_byte && !changed.contains(&whole) {
            spills.extend(NUMBERED.iter().position(|&it| it == whole).map(|source| Spill {
                base: it.memory_base(),
                offset: it.memory_displacement64() as i64,
                size: it.op1_register().size() as u64,
                source: source as u16,
            }));
        }
        for used in factory.info(&it).used_registers() {
            let register = used.register().full_register();
            if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                continue;
            }
            // From here on it is making room for a call's arguments.
            if register == Register::RSP && has_frame {
                return Some(spills);
            }
            spills.retain(|spill| spill.base != register);
            changed.push(register);
        }
        has_frame |= matches!(it.code(), Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32)
            && it.op0_register() == Register::RSP;
    }
    Some(spills)
}
