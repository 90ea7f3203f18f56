//! A recording of another architecture, whose binary is given.

use std::process::Command;
use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

use super::*;

const TEXT: u64 = 0x11000;
/// Where the recording has `TEXT`.
const LOADED: u64 = 0x7000_1000;

fn build(name: &str) -> Arc<Binary> {
    let folder = tempfile::tempdir().unwrap();
    let (source, path) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/made_up/aarch64.s"), folder.path().join(name));
    let flags = [
        "--target=aarch64-linux-gnu",
        "-fuse-ld=lld",
        "-nostdlib",
        "-static",
        "-Wl,-Ttext=0x11000",
    ];
    assert!(
        Command::new("clang")
            .args(flags)
            .args([source, "-o"])
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    Binary::open(&path).unwrap().into()
}

fn read_given(binary: Arc<Binary>, bytes: &[u8]) -> Profile {
    let profile =
        read_from(bytes, Sources::new(vec![binary], Default::default(), None, false)).unwrap();
    assert!(matches!(profile.run.caveats[..], [.., Caveat::UncheckedBuild { .. }]));
    profile
}

#[test]
fn a_copied_stack_is_unwound() {
    let (binary, writer) = (build("prog"), Writer { stacks: Stacks::Copies, ..LITTLE });
    let offset = binary.offset_of(ModuleAddress(TEXT)).unwrap().0;
    let mut registers = [0; 33];
    registers[30..].copy_from_slice(&[LOADED + 0x18, 0x9000, LOADED + 0x20]);
    let records = [
        writer.mapping(USER, 0, [LOADED, 0x1000, offset], "/none/prog"),
        writer.sample_with_copy(registers, &[LOADED + 4, 0]),
    ];
    assert_eq!(
        stacks(&read_given(binary, &writer.file(&records.concat()))),
        ["_start;middle;leaf 1"]
    );
}

#[test]
fn a_vmlinux_names_a_kernel_that_was_moved() {
    let records = [
        LITTLE.mapping(KERNEL, 0, [LOADED, 0x1000, LOADED], "[kernel.kallsyms]_text"),
        LITTLE.sample(KERNEL, 1, 1, &[LOADED + 0x20, LOADED + 0x18]),
    ];
    assert_eq!(
        stacks(&read_given(build("vmlinux"), &LITTLE.file(&records.concat()))),
        ["middle;leaf 1"]
    );
}
