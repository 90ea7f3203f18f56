//! Probe specifications: parsed, and resolved in a kernel that has one function.
#![no_main]

use std::sync::{Arc, LazyLock};

use arcprof_probe::Spec;
use arcprof_probe::btf::{Btf, rehearse};

static TYPES: LazyLock<Arc<Btf>> = LazyLock::new(|| {
    Btf::parse(include_bytes!("../seeds/btf/kernel"), None).expect("the seed is sound").into()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    for parsed in [text.parse(), Spec::line_range(text)] {
        match parsed {
            Ok(spec) => _ = rehearse(&TYPES, &spec),
            Err(error) => assert!(error.to_string().ends_with('^')),
        }
    }
});
