//! The native file. A mutation never passes a checksum, so the input is also taken as the messages
//! of chunks, and packed as such.
#![no_main]

use arcprof_profile::formats::native;

const SEPARATOR: &[u8] = b"<next chunk>";

fn packed(mut messages: &[u8], is_finished: bool) -> Vec<u8> {
    let mut chunks = Vec::new();
    while !messages.is_empty() {
        let end = messages.windows(SEPARATOR.len()).position(|it| it == SEPARATOR);
        let (message, rest) = messages.split_at(end.unwrap_or(messages.len()));
        chunks.extend(zstd::bulk::compress(message, 1).unwrap());
        messages = rest.get(SEPARATOR.len()..).unwrap_or_default();
    }
    [native::header((native::HEADER_SIZE + chunks.len()) as u64, is_finished), chunks].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = native::read(bytes)
        .or_else(|_| native::read(&packed(bytes, !bytes.len().is_multiple_of(4))));
    _ = read.map(arcprof_fuzz::report);
});
