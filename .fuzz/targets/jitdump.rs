//! The dump in which a JIT compiler lists its code.
#![no_main]

use arcprof_symbols::generated::Format;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Records need not be aligned. Whatever may be an address in one is asked for.
    let words = bytes.windows(8).skip(64).map(|it| u64::from_ne_bytes(it.try_into().unwrap()));
    let addresses = words.filter(|word| word & 0xff00 != 0 && word >> 56 == 0).chain([0, u64::MAX]);
    arcprof_fuzz::generated::read_and_ask(Format::Jitdump, bytes, addresses);
});
