//! The runtime's live file.
#![no_main]

use arcprof_profile::formats::live;
use arcprof_record::calls::{Candidates, profile_of_live_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(file) = live::read(bytes) else { return };
    let candidates = Candidates { given: &[], nearby: &[], force: true };
    _ = profile_of_live_file(&file, &candidates, &Default::default()).map(arcprof_fuzz::report);
});
