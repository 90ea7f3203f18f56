//! Probe specifications.
#![no_main]

use arcprof_probe::Spec;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for error in [text.parse(), Spec::line_range(text)].into_iter().filter_map(Result::err) {
        assert!(error.to_string().ends_with('^'));
    }
});
