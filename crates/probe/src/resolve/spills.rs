//! Optimised code may describe a parameter only by the slot into which its first instructions copy
//! it. Those instructions tell in which registers it came.

use arcprof_isa::aarch64::instruction::decode;
use arcprof_isa::aarch64::operands::operands;
use arcprof_isa::instruction::InstructionKind;
use arcprof_isa::x86_64::registers::BY_DWARF_NUMBER;
use arcprof_symbols::table::Symbol;
use iced_x86::{Code, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::arch::{Arch, aarch64};
use crate::code;
use crate::module::Module;
use crate::value::expr::Expr;
use crate::value::storage::{Piece, Storage};

/// A register that still had its value from the entry was stored at `base + offset`.
struct Spill {
    base: u16,
    offset: i64,
    size: u64,
    source: u16,
}

/// Where the `size` bytes that will lie at `address` are when the function is entered.
pub fn source_of(module: &Module, entry: u64, address: &Expr, size: u64) -> Option<Storage> {
    let (&Expr::Register(base), start) = address.split_offset() else { return None };
    let symbol = module.symbol_at(entry).filter(|it| it.start.0 == entry)?;
    // Those before the first branch or call, once the frame has its final place.
    let spills = match module.arch {
        Arch::X86_64 => x86_spills(module, symbol),
        Arch::Aarch64 => aarch64_spills(module, symbol),
        Arch::Ppc64le => return None,
    };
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

fn x86_spills(module: &Module, symbol: &Symbol) -> Vec<Spill> {
    // No parameter comes in a register after r9.
    let numbered = &BY_DWARF_NUMBER[..10];
    let number = |register| numbered.iter().position(|&it| it == register).map(|it| it as u16);
    let (mut spills, mut changed, mut has_frame) = (Vec::<Spill>::new(), Vec::new(), false);
    let mut factory = InstructionInfoFactory::new();
    for it in code::x86(module, symbol).take_while(|it| it.flow_control() == FlowControl::Next) {
        let is_store = (it.mnemonic(), it.op0_kind(), it.op1_kind(), it.memory_index())
            == (Mnemonic::Mov, OpKind::Memory, OpKind::Register, Register::None);
        let whole = it.op1_register().full_register();
        let is_high_byte = (Register::AH..=Register::BH).contains(&it.op1_register());
        if is_store && !is_high_byte && !changed.contains(&whole) {
            spills.extend(number(whole).zip(number(it.memory_base())).map(|(source, base)| {
                Spill {
                    base,
                    offset: it.memory_displacement64() as i64,
                    size: it.op1_register().size() as u64,
                    source,
                }
            }));
        }
        for used in factory.info(&it).used_registers() {
            let register = used.register().full_register();
            if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                continue;
            }
            // From here on it is making room for a call's arguments.
            if register == Register::RSP && has_frame {
                return spills;
            }
            spills.retain(|spill| Some(spill.base) != number(register));
            changed.push(register);
        }
        has_frame |= matches!(it.code(), Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32)
            && it.op0_register() == Register::RSP;
    }
    spills
}

fn aarch64_spills(module: &Module, symbol: &Symbol) -> Vec<Spill> {
    let (mut spills, mut changed) = (Vec::<Spill>::new(), 0);
    for (address, word) in code::words(module, symbol) {
        let instruction = decode(word, address);
        let is_straight =
            instruction.target().is_none() && instruction.kind() == InstructionKind::Other;
        let Some(used) = operands(word).filter(|_| is_straight) else { break };
        let is_original = |spill: &Spill| spill.source < 8 && changed >> spill.source & 1 == 0;
        // The frame has its final place before anything is stored in it.
        if used.writes >> aarch64::SP & 1 == 1 && !spills.is_empty() {
            break;
        }
        spills.retain(|spill| used.writes >> spill.base & 1 == 0);
        spills.extend(aarch64_stores(word).into_iter().filter(is_original));
        changed |= used.writes;
    }
    spills
}

/// What `str`, `stur` or `stp` stores of the general registers.
fn aarch64_stores(word: u32) -> Vec<Spill> {
    let field = |low: u32| (word >> low & 31) as u16;
    let signed =
        |low: u32, width: u32| i64::from((word << (32 - low - width)) as i32 >> (32 - width));
    let spill =
        |source, offset, size: i64| Spill { base: field(5), offset, size: size as u64, source };
    let size = 1 << (word >> 30);
    if word & 0x3fc0_0000 == 0x3900_0000 {
        vec![spill(field(0), i64::from(word >> 10 & 0xfff) * size, size)]
    } else if word & 0x3fe0_0c00 == 0x3800_0000 {
        vec![spill(field(0), signed(12, 9), size)]
    } else if word & 0x7f40_0000 == 0x2900_0000 {
        let size = 4 << (word >> 31);
        // With `!`, the base has moved to the place.
        let offset = if word & 1 << 23 == 0 { signed(15, 7) * size } else { 0 };
        vec![spill(field(0), offset, size), spill(field(10), offset + size, size)]
    } else {
        Vec::new()
    }
}
