//! A tracepoint's description, and then, after a NUL, one of its records.
#![no_main]

use arcprof_linux::perf::Fields;
use arcprof_linux::tracepoint::EventFormat;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let rest = parts.next().unwrap_or_default();
    for field in EventFormat::parse(&text).into_iter().flat_map(|format| format.fields) {
        // A perf.data file may come from a machine of either order.
        for is_big_endian in [false, true] {
            field.value(Fields { rest, is_big_endian });
        }
    }
});
