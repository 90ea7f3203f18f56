//! Where a thread has its own copy of a module's variable, on x86-64.

use gimli::{DW_OP_and, DW_OP_gt, DW_OP_lt, DW_OP_mul, DW_OP_plus, DwOp, ValueType};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};

use crate::arch::{Arch, x86};
use crate::module::Module;
use crate::value::expr::Expr;

const UNUSED: &str = "this thread has not used the library's thread-local variables yet";

/// A word of a library that the loader fills in for one of its thread-local variables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    /// With the variable's distance from the thread pointer.
    Distance,
    /// With the module's index in each thread's vector of blocks.
    ModuleId,
    /// With a function and a word: that distance, or else where the index is.
    Descriptor,
}

impl Module {
    /// `offset` is the variable's in the module's block.
    pub(crate) fn thread_local(&self, offset: Expr) -> Expr {
        let block = match (&offset, self.arch) {
            (&Expr::Constant(_), Arch::X86_64) if self.binary.is_program() => {
                self.block_of_program()
            }
            (&Expr::Constant(offset), Arch::X86_64) => self.block_of_library(offset),
            _ => return Expr::missing("thread-local variables are read only on x86-64"),
        };
        block.map_or(Expr::missing("no code uses it"), |block| apply(DW_OP_plus, block, offset))
    }

    fn block_of_program(&self) -> Option<Expr> {
        let size = self.binary.with_object(|object| {
            let object::File::Elf64(file) = object else { return None };
            let (order, mut headers) = (file.endian(), file.elf_program_headers().iter());
            let block = headers.find(|header| header.p_type(order) == elf::PT_TLS)?;
            block.p_memsz(order).checked_next_multiple_of(block.p_align(order).max(1))
        });
        Some(Expr::Register(x86::FS_BASE).plus(size?.wrapping_neg()))
    }

    /// As the library's own code finds it.
    fn block_of_library(&self, wanted: u64) -> Option<Expr> {
        let (_, slot, address, offset) = self.binary.with_object(|object| {
            let slots = object.dynamic_relocations()?.filter_map(|(address, relocation)| {
                let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
                let kinds = [
                    (elf::R_X86_64_TPOFF64, Slot::Distance),
                    (elf::R_X86_64_DTPMOD64, Slot::ModuleId),
                    (elf::R_X86_64_TLSDESC, Slot::Descriptor),
                ];
                let (_, slot) = kinds.into_iter().find(|&(kind, _)| kind == r_type)?;
                let addend = relocation.addend() as u64;
                // A symbol may be bound to another module's variable, so only the wanted one's counts.
                let RelocationTarget::Symbol(index) = relocation.target() else {
                    return Some((1, slot, address, addend));
                };
                let symbol = object
                    .dynamic_symbol_table()?
                    .symbol_by_index(index)
                    .ok()
                    .filter(|it| !it.is_undefined())?;
                let rank = if symbol.address() == wanted { 0 } else { 2 };
                Some((rank, slot, address, symbol.address().wrapping_add(addend)))
            });
            slots.min()
        })?;
        let word = |index: u64| Expr::Address(address + 8 * index).load(8);
        let fixed = |distance| {
            apply(DW_OP_plus, Expr::Register(x86::FS_BASE), distance).plus(offset.wrapping_neg())
        };
        Some(match slot {
            Slot::Distance => fixed(word(0)),
            Slot::ModuleId => self.block_by_index(word(0)),
            Slot::Descriptor => {
                let is_fixed = apply(DW_OP_lt, word(1), Expr::Constant(0));
                Expr::Select(
                    [is_fixed, fixed(word(1)), self.block_by_index(word(1).load(8))].into(),
                )
            }
        })
    }

    /// The second word at the thread pointer leads to the vector. glibc's has pairs of words, with its
    /// length before it, and gets a block only when that is first used.
    fn block_by_index(&self, index: Expr) -> Expr {
        let vector = Expr::Register(x86::FS_BASE).plus(8).load(8);
        let entry = |size| {
            apply(DW_OP_plus, vector.clone(), apply(DW_OP_mul, index.clone(), Expr::Constant(size)))
                .load(8)
        };
        let names = self.binary.section(".dynstr").map(|(_, names)| names).unwrap_or_default();
        if memchr::memmem::find(&names, b"GLIBC_").is_none()
            && memchr::memmem::find(&names, b"libc.so").is_some()
        {
            return entry(8);
        }
        let length = vector.clone().plus(16u64.wrapping_neg()).load(8);
        let is_listed = apply(DW_OP_gt, length.plus(1), index.clone());
        let is_there = apply(DW_OP_and, is_listed, apply(DW_OP_gt, entry(16), Expr::Constant(0)));
        Expr::Select([is_there, entry(16), Expr::missing(UNUSED)].into())
    }
}

fn apply(operation: DwOp, left: Expr, right: Expr) -> Expr {
    Expr::apply(operation, ValueType::Generic, left, right)
}
