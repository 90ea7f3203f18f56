//! Folded stacks.
#![no_main]

use arcprof_formats::folded;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    folded::recognises(bytes);
    _ = folded::read(bytes).map(arcprof_fuzz::report);
});
