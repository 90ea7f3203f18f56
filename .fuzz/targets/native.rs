//! The native file. A mutation never passes a checksum, so the input is also packed as a chunk.
#![no_main]

use arcprof_profile::formats::native;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let chunk = zstd::bulk::compress(bytes, 1).unwrap();
    let packed = |chunks: Vec<u8>| {
        [native::header((native::HEADER_SIZE + chunks.len()) as u64, true), chunks].concat()
    };
    for file in [bytes.to_vec(), packed(chunk.repeat(1 + bytes.len() % 2))] {
        _ = native::read(&file).map(arcprof_fuzz::report);
    }
});
