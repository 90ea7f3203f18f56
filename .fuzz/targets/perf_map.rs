//! The text in which a JIT compiler lists its code.
#![no_main]

use arcprof_symbols::generated::Format;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let numbers = text.split([' ', '\n', 'x']).filter_map(|it| u64::from_str_radix(it, 16).ok());
    arcprof_fuzz::generated::read_and_ask(Format::PerfMap, bytes, numbers);
});
