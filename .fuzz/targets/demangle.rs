//! Mangled symbols, and the matching of the names that they give.
#![no_main]

use arcprof_profile::names::Pattern;

libfuzzer_sys::fuzz_target!(|symbol: &str| {
    let name = arcprof_symbols::demangle(symbol);
    assert!(name.len() < (17 << 10) + symbol.len());
    Pattern::new("f").fit(&name, symbol);
});
