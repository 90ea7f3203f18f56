//! The output of `nm`, and the lists of symbols that the kernel and JIT compilers write.
#![no_main]

use arcprof_profile::ModuleAddress;
use arcprof_symbols::generated::{Format, Growth, Listing};
use arcprof_symbols::table::{SymbolTable, kallsyms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    SymbolTable::new(kallsyms::parse(&text)).find(ModuleAddress(0x1100));
    let mut listing = Listing::default();
    for format in [Format::PerfMap, Format::Jitdump] {
        listing
            .add(Growth { format, is_start: true, bytes: bytes.into(), written_ns: 10..20 }, true);
    }
    listing.at(0x1100, 15);
    arcprof_fuzz::report_on_gmon(arcprof_fuzz::GMON, bytes);
});
