//! A kernel's BTF, and then that of one of its modules, through all that a probe does with them.
#![no_main]

use std::sync::Arc;

use arcprof_probe::btf::{Btf, rehearse};

/// The seeds have these names.
const SPECS: [&str; 5] = [
    "f%return $retval $params",
    "f *p p->n p->n:s64",
    "f p->next->list[1].n *p->next",
    "f p->text p->text:string p->text[2]:b3@1/8",
    "f%return *$retval p[-1]",
];

fn probe(bytes: &[u8], base: Option<Arc<Btf>>) -> Option<Arc<Btf>> {
    let btf = Arc::new(Btf::parse(bytes, base).ok()?);
    btf.is_per_cpu("n");
    SPECS.iter().for_each(|spec| _ = rehearse(&btf, &spec.parse().expect("it is well formed")));
    Some(btf)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(kernel) = probe(bytes, None) else { return };
    // The last header, which may be the kernel's again.
    let start = bytes.windows(3).rposition(|it| it == b"\x9f\xeb\x01").unwrap_or(0);
    probe(&bytes[start..], Some(kernel));
});
