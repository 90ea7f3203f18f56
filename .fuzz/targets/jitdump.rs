//! The dump in which a JIT compiler lists its code.
#![no_main]

use arcprof_symbols::generated::Format;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let word = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let next = |&start: &usize| Some(start + (word(start)? >> 32).max(16) as usize);
    // Where a record has the address of code that is loaded, and of code that is moved.
    let fields = std::iter::successors(Some(40), next).flat_map(|start| [start + 32, start + 40]);
    arcprof_fuzz::generated::read_and_ask(Format::Jitdump, bytes, fields.filter_map(word));
});
