//! The patches and the copies that are planned for an ELF file of this machine's architecture.
#![no_main]

use arcprof_fuzz::plans;
use arcprof_symbols::Binary;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|bytes: &[u8]| plans::check(bytes));

// Nothing changes its place, since a file whose parts have moved has nothing left to plan.
fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let Some(code) = code_in(&bytes[..size]) else { return fuzzer_mutate(bytes, size, most) };
    let part = match seed % 8 {
        0 => plans::CHOICES,
        1 | 2 => 0..size,
        _ => code,
    };
    let start = part.start + (seed / 8) as usize % part.len();
    let length = (part.end - start).min(32);
    fuzzer_mutate(&mut bytes[start..][..length], length, length);
    size
});

fn code_in(bytes: &[u8]) -> Option<std::ops::Range<usize>> {
    let binary = Binary::from_bytes("prog".as_ref(), bytes.to_vec()).ok()?;
    let (address, code) = binary.section(".text")?;
    let start = binary.offset_of(arcprof_profile::ModuleAddress(address))?.0 as usize;
    Some(start..start.checked_add(code.len()).filter(|&end| end <= bytes.len())?)
}
