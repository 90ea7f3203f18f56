//! pprof's files, gzipped or not.
#![no_main]

use arcprof_formats::pprof;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pprof::recognises(bytes);
    _ = pprof::read(bytes).map(arcprof_fuzz::report);
});
