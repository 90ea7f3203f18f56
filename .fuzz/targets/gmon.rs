//! gmon files of every dialect.
#![no_main]

use std::io::sink;

use arcprof_gmon::format::GmonFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match GmonFile::read(bytes) {
        Ok(file) => {
            assert!(arcprof_gmon::recognises(bytes));
            arcprof_gprof::dump(&mut sink(), "".as_ref(), &file, true).unwrap();
            arcprof_gprof::write_file_info(&mut sink(), "".as_ref(), &file).unwrap();
            arcprof_fuzz::report_on_gmon(bytes, arcprof_fuzz::LISTING);
        }
        Err(damage) => assert!(damage.offset <= bytes.len()),
    }
});
