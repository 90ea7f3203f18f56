//! The output of `nm`, and the lists of symbols that the kernel and JIT compilers write.
#![no_main]

use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{SymbolTable, kallsyms, perf_map};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    for symbols in [kallsyms::parse(&text), perf_map::parse(&text)] {
        SymbolTable::new(symbols).find(ModuleAddress(0x1100));
    }
    arcprof_fuzz::report_on_gmon(arcprof_fuzz::GMON, bytes);
});
