//! Where a thread has its own copy of a module's variable.

use gimli::{DW_OP_and, DW_OP_gt, DW_OP_lt, DW_OP_mul, DW_OP_plus, DwOp, ValueType};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};

use crate::arch::{Arch, aarch64, x86};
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
            (_, Arch::Ppc64le) => {
                return Expr::missing("thread-local variables are not read on ppc64le");
            }
            (&Expr::Constant(_), _) if self.binary.is_program() => self.block_of_program(),
            (&Expr::Constant(offset), _) => self.block_of_library(offset),
            _ => return Expr::missing("its offset among the thread-local variables is not known"),
        };
        block.map_or(Expr::missing("no code uses it"), |block| apply(DW_OP_plus, block, offset))
    }

    /// By the symbol tables, unless several variables have that name.
    pub(crate) fn thread_local_named(&self, name: &str) -> Option<Expr> {
        let offset = self.binary.with_object(|object| {
            let is_it = |it: &object::Symbol| {
                it.kind() == object::SymbolKind::Tls && !it.is_undefined() && it.name() == Ok(name)
            };
            let symbols = object.symbols().chain(object.dynamic_symbols());
            let mut offsets = symbols.filter(is_it).map(|symbol| symbol.address());
            offsets.next().filter(|&first| offsets.all(|other| other == first))
        });
        Some(self.thread_local(Expr::Constant(offset?)))
    }

    fn thread_pointer(&self) -> Expr {
        Expr::Register(if self.arch == Arch::X86_64 {
            x86::FS_BASE
        } else {
            aarch64::THREAD_POINTER
        })
    }

    /// On x86-64 it ends at the thread pointer. On aarch64 it follows the two words there.
    fn block_of_program(&self) -> Option<Expr> {
        let distance = self.binary.with_object(|object| {
            let object::File::Elf64(file) = object else { return None };
            let (order, mut headers) = (file.endian(), file.elf_program_headers().iter());
            let block = headers.find(|header| header.p_type(order) == elf::PT_TLS)?;
            let aligned = |size: u64| size.checked_next_multiple_of(block.p_align(order).max(1));
            match self.arch {
                Arch::X86_64 => aligned(block.p_memsz(order)).map(u64::wrapping_neg),
                _ => aligned(16),
            }
        });
        Some(self.thread_pointer().plus(distance?))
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
                    (elf::R_AARCH64_TLS_TPREL, Slot::Distance),
                    (elf::R_AARCH64_TLS_DTPMOD, Slot::ModuleId),
                    (elf::R_AARCH64_TLSDESC, Slot::Descriptor),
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
            apply(DW_OP_plus, self.thread_pointer(), distance).plus(offset.wrapping_neg())
        };
        Some(match slot {
            Slot::Distance => fixed(word(0)),
            Slot::ModuleId => self.block_by_index(word(0)),
            Slot::Descriptor => {
                // A distance is negative on x86-64, and on aarch64 below any program's address.
                let lowest_address = if self.arch == Arch::X86_64 { 0 } else { 0x20_0000 };
                let is_fixed = apply(DW_OP_lt, word(1), Expr::Constant(lowest_address));
                Expr::Select(
                    [is_fixed, fixed(word(1)), self.block_by_index(word(1).load(8))].into(),
                )
            }
        })
    }

    /// A word near the thread pointer leads to the vector. glibc's has pairs of words, with its
    /// length before it, and gets a block only when that is first used.
    fn block_by_index(&self, index: Expr) -> Expr {
        let names = self.binary.section(".dynstr").map(|(_, names)| names).unwrap_or_default();
        let has = |name: &[u8]| memchr::memmem::find(&names, name).is_some();
        let is_musl = !has(b"GLIBC_") && has(b"libc.so");
        let offset: i64 = match self.arch {
            Arch::X86_64 => 8,
            _ if is_musl => -8,
            _ => 0,
        };
        let vector = self.thread_pointer().plus(offset as u64).load(8);
        let entry = |size| {
            apply(DW_OP_plus, vector.clone(), apply(DW_OP_mul, index.clone(), Expr::Constant(size)))
                .load(8)
        };
        if is_musl {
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
