//! The vDSO of kernels whose exported functions only jump to their bodies.
#![cfg(target_arch = "x86_64")]

use std::process::Command;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};

const SOURCE: &str =
    "__attribute__((noinline)) static long body(long *p) { return p[0] * p[1] + p[2]; }
    long __vdso_clock_gettime(long *p) { return body(p); }
    long clock_gettime(long *) __attribute__((weak, alias(\"__vdso_clock_gettime\")));";

#[test]
fn a_body_without_a_symbol_belongs_to_the_function_that_jumps_to_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("vdso.c"), SOURCE).unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args("-O2 -fno-ipa-sra -s -shared -fPIC -nostdlib vdso.c -o vdso".split(' '));
    assert!(gcc.current_dir(&folder).status().unwrap().success());

    let bytes = std::fs::read(folder.path().join("vdso")).unwrap();
    let binary = Binary::from_bytes("[vdso]".as_ref(), bytes).unwrap();
    let (text, _) = binary.section(".text").unwrap();
    let symbols = ModuleSymbols::load(binary.into(), &DebugSearch::default());
    let function = symbols.table.find(ModuleAddress(text)).unwrap();
    assert_eq!(function.name, "clock_gettime");
    assert!(function.start.0 > text);
}
