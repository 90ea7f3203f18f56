//! The output of `nm`, and the kernel's list of symbols.
#![no_main]

use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{SymbolTable, kallsyms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    SymbolTable::new(kallsyms::parse(&text)).find(ModuleAddress(0x1100));
    arcprof_fuzz::report_on_gmon(arcprof_fuzz::GMON, bytes);
});
