//! BTF, as a kernel's and as that of one of its modules.
#![no_main]

use std::sync::Arc;

use arcprof_probe::btf::Btf;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(kernel) = Btf::parse(bytes.to_vec(), None) else { return };
    kernel.declarations();
    Btf::parse(bytes.to_vec(), Some(Arc::new(kernel))).expect("it has been read").declarations();
});
