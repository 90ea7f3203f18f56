//! perf.data, as a file and as a pipe.
#![no_main]

use std::rc::Rc;

use arcprof_perfdata::Sources;

const KALLSYMS: &[u8] = include_bytes!("../seeds/nm_listing/kallsyms");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let sources = Sources::new(Vec::new(), Default::default(), Some(KALLSYMS.into()), true);
    let file = arcprof_fuzz::file_of(bytes);
    _ = arcprof_perfdata::read(file.path(), &Rc::new(sources)).map(arcprof_fuzz::report);
});
