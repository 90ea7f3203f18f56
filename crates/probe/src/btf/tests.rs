use std::sync::Arc;

use super::table::kind;
use super::*;
use crate::value::types::{Kind, Targets};

fn file(entries: &[&[u32]], names: &str) -> Vec<u8> {
    let types = entries.concat();
    let size = 4 * types.len() as u32;
    let header = [0x0001_eb9f, 24, 0, size, size, names.len() as u32];
    let words = header.iter().chain(&types).flat_map(|word| word.to_le_bytes());
    words.chain(names.bytes()).collect()
}

const fn info(kind: u32, count: u32) -> u32 {
    kind << 24 | count
}

/// `int f(struct s *p)`, with `struct s { int n:3; }`. It has 5 ids and 13 bytes of names.
fn kernel() -> Vec<u8> {
    let entries: [&[u32]; 5] = [
        &[1, info(kind::INT, 0), 4, 1 << 24 | 32],
        &[5, info(kind::STRUCT, 1) | 1 << 31, 4, 7, 1, 3 << 24 | 2],
        &[0, info(kind::POINTER, 0), 2],
        &[0, info(kind::PROTOTYPE, 1), 1, 9, 3],
        &[11, info(kind::FUNCTION, 0), 4],
    ];
    file(&entries, "\0int\0s\0n\0p\0f\0")
}

#[test]
fn a_module_goes_on_from_the_kernels_ids_and_names() {
    let base = Arc::new(Btf::parse(kernel(), None).unwrap());
    assert_eq!(base.declarations(), ["int f(struct s * p)"]);
    let entries: [&[u32]; 4] = [
        &[5, info(kind::FORWARD, 0), 0],
        &[0, info(kind::POINTER, 0), 6],
        &[0, info(kind::PROTOTYPE, 3), 0, 15, 7, 7, 1, 0, 0],
        &[13, info(kind::FUNCTION, 0), 8],
    ];
    let module = Btf::parse(file(&entries, "g\0own\0"), Some(base)).unwrap();
    assert_eq!(module.declarations(), ["void g(struct s * own, int n)"]);

    let types = BtfTypes::new(&module);
    assert!(types.prototype("f").is_none());
    let Kind::Pointer { target, .. } = types.prototype("g").unwrap().parameters[0].1.kind else {
        panic!("it is a pointer")
    };
    let Kind::Record(record) = &types.target(target).kind else { panic!("it is defined") };
    let member = &record.members[0];
    assert_eq!((&*member.name, member.offset, member.width), ("n", Some(2), 3));
}

#[test]
fn damage_is_refused_or_gives_types_that_end() {
    let whole = kernel();
    assert!((0..whole.len()).all(|length| Btf::parse(whole[..length].to_vec(), None).is_err()));
    let mut accepted = 0;
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 2, 3, 4, 8, 255].map(|it| (at, it))) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        accepted += Btf::parse(damaged, None).map_or(0, |btf| btf.declarations().len());
    }
    assert!(accepted > 100);
    let refusal = Btf::parse(vec![0; LARGEST_BTF + 1], None).err().unwrap();
    assert_eq!(refusal.to_string(), "it is larger than 64 MiB");
}
