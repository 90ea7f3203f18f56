//! Machine code as text.

mod decoded;
mod risc;
mod x86;

use arcprof_symbols::Binary;
use object::{Architecture, Object};

pub use decoded::{Decoded, Role, Syntax};

/// Covers every byte of `code`, which is from `binary` or else from this machine.
pub fn disassemble(
    binary: Option<&Binary>,
    code: &[u8],
    address: u64,
    syntax: Syntax,
) -> Result<Vec<Decoded>, String> {
    let own =
        if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };
    let architecture = binary.map_or(own, Binary::architecture);
    let is_little_endian = binary.is_none_or(|it| it.with_object(|it| it.is_little_endian()));
    decode(architecture, is_little_endian, code, address, syntax)
        .ok_or_else(|| format!("arcprof cannot disassemble {architecture:?} code"))
}

fn decode(
    architecture: Architecture,
    is_little_endian: bool,
    code: &[u8],
    address: u64,
    syntax: Syntax,
) -> Option<Vec<Decoded>> {
    match architecture {
        Architecture::I386 => Some(x86::decode(32, code, address, syntax)),
        Architecture::X86_64 | Architecture::X86_64_X32 => {
            Some(x86::decode(64, code, address, syntax))
        }
        _ => risc::decode(architecture, is_little_endian, code, address),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::Architecture::*;
    use super::*;

    #[test]
    fn branches_give_their_targets() {
        for (architecture, is_little_endian, code, role, target) in [
            (X86_64, true, &[0xe8, 0x0b, 0, 0, 0][..], Role::Call, Some(0x1010)),
            (X86_64, true, &[0xe2, 0xfe], Role::Jump, Some(0x1000)),
            (X86_64, true, &[0xff, 0xd0], Role::Call, None),
            (I386, true, &[0x75, 0x02], Role::Jump, Some(0x1004)),
            (Aarch64, true, &[0x04, 0, 0, 0x94], Role::Call, Some(0x1010)),
            (Aarch64, true, &[0xe0, 0xff, 0x0f, 0x37], Role::Jump, Some(0xffc)),
            (Aarch64, true, &[0x00, 0x7d, 0x20, 0xd4], Role::Other, None),
            (PowerPc64, true, &[0x11, 0, 0, 0x48], Role::Call, Some(0x1010)),
            (PowerPc64, false, &[0x40, 0x82, 0xff, 0xfc], Role::Jump, Some(0xffc)),
            (PowerPc64, false, &[0x4e, 0x80, 0x04, 0x21], Role::Call, None),
            (Riscv64, true, &[0xef, 0, 0, 0x01], Role::Call, Some(0x1010)),
            (Riscv64, true, &[0xfd, 0xfd], Role::Jump, Some(0xffe)),
            (Riscv64, true, &[0x82, 0x97], Role::Call, None),
        ] {
            let decoded =
                decode(architecture, is_little_endian, code, 0x1000, Syntax::Att).unwrap();
            assert_eq!(
                (decoded.len(), decoded[0].role, decoded[0].target),
                (1, role, target),
                "{decoded:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_bytes_are_covered_exactly(
            architecture in prop::sample::select(&[X86_64, I386, Aarch64, PowerPc64, Riscv64][..]),
            code in prop::collection::vec(any::<u8>(), 0..80),
        ) {
            let mut next = 0x1000;
            for decoded in decode(architecture, true, &code, next, Syntax::Att).unwrap() {
                prop_assert!(decoded.address == next && decoded.size > 0);
                next += u64::from(decoded.size);
            }
            prop_assert_eq!(next, 0x1000 + code.len() as u64);
        }
    }
}
