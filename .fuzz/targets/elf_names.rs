//! The names in an ELF file: its symbols, dynamic tables and stubs, and Go's table.
#![no_main]

use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::go::GoTable;
use arcprof_symbols::{Binary, ModuleSymbols};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(binary) = Binary::from_bytes("prog".as_ref(), bytes.to_vec()) else { return };
    if let Some(table) = GoTable::read(&binary) {
        for function in table.functions(&binary).take(16) {
            function.writes_stack_pointer();
            let extent = function.extent();
            for address in (extent.start.0..extent.end.0).take(32).map(ModuleAddress) {
                function.frame_size(address);
                table.frames(&binary, address);
            }
        }
    }
    ModuleSymbols::without_lines(Arc::new(binary), None);
});
