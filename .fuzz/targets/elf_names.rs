//! The names in an ELF file: its symbols, dynamic tables and stubs.
#![no_main]

use std::sync::Arc;

use arcprof_symbols::{Binary, ModuleSymbols};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(binary) = Binary::from_bytes("prog".as_ref(), bytes.to_vec()) else { return };
    ModuleSymbols::without_lines(Arc::new(binary), None);
});
