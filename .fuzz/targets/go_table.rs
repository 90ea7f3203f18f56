//! Go's table, in an ELF file: its names, lines and inlined calls, and stacks that are unwound by it.
#![no_main]

use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::go::GoTable;
use arcprof_symbols::unwind::{
    Abi, Code, CodeMap, Register, Registers, StackCopy, UnwindTable, unwind,
};
use arcprof_symbols::{Binary, ModuleSymbols, RuntimeAddress};

const STACK: u64 = 0x7000_0000;
const FRAME_POINTER: Register = Register(6);

struct Program(UnwindTable);

impl CodeMap for Program {
    fn code_at(&self, RuntimeAddress(address): RuntimeAddress) -> Option<Code<'_>> {
        Some(Code::Module(&self.0, ModuleAddress(address)))
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(binary) = Binary::from_bytes("prog".as_ref(), bytes.to_vec()).map(Arc::new) else {
        return;
    };
    let Some(table) = GoTable::read(&binary) else { return };
    ModuleSymbols::without_lines(binary.clone(), None);
    let program = Program(UnwindTable::new(binary.clone(), Default::default()));
    for function in table.functions(&binary).take(16) {
        let (start, end) = (function.extent().start.0, function.extent().end.0);
        let returns = Vec::from_iter((0..8).flat_map(|it| end.wrapping_sub(it).to_le_bytes()));
        let stack = StackCopy { start: STACK, bytes: &returns, frame_chain: &[end, start] };
        for address in (start..end).step_by((end - start).div_ceil(16).max(1) as usize) {
            table.frames(&binary, ModuleAddress(address));
            let mut registers = Registers::with_sp(&Abi::X86_64, RuntimeAddress(address), STACK);
            registers.set(FRAME_POINTER, Some(STACK + 16));
            unwind(registers, &stack, &program, &mut Vec::new());
        }
    }
});
