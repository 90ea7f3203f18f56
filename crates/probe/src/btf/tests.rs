use std::sync::Arc;

use super::table::{MOST_TYPES, kind};
use super::types::MOST_PARTS_READ;
use super::*;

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

fn lines(btf: Btf, spec: &str) -> Result<Vec<String>, String> {
    rehearse(&btf.into(), &spec.parse().unwrap()).map_err(|error| error.to_string())
}

/// With a function `f` whose `count` parameters, all named `p`, are of the last of these types.
fn taking_last(mut entries: Vec<Vec<u32>>, count: u32) -> Btf {
    let last = entries.len() as u32;
    let head = [0, info(kind::PROTOTYPE, count), last];
    entries.push(head.into_iter().chain((0..count).flat_map(|_| [3, last])).collect());
    entries.push(vec![1, info(kind::FUNCTION, 0), last + 1]);
    let entries = Vec::from_iter(entries.iter().map(Vec::as_slice));
    Btf::parse(&file(&entries, "\0f\0p\0"), None).unwrap()
}

fn holding(id: u32, members: u32, size: u32) -> Vec<u32> {
    let head = [0, info(kind::UNION, members), size];
    head.into_iter().chain((0..members).flat_map(|_| [3, id, 0])).collect()
}

#[test]
fn a_module_goes_on_from_the_kernels_ids_and_names() {
    let base = Arc::new(Btf::parse(&kernel(), None).unwrap());
    let entries: [&[u32]; 4] = [
        &[5, info(kind::FORWARD, 0), 0],
        &[0, info(kind::POINTER, 0), 6],
        &[0, info(kind::PROTOTYPE, 3), 0, 13, 7, 7, 1, 0, 0],
        &[11, info(kind::FUNCTION, 0), 8],
    ];
    let module = Btf::parse(&file(&entries, "own\0"), Some(base)).unwrap();
    // The registers are 5 and 4, and then 0 and 1. The member is bits 2 to 4 of its address.
    let expected = [
        "p:probe/f f+0 own=%di:x64 n=%si:s32 m=+0(%di):b3@2/8",
        "struct s * own=0x5",
        "int n=4",
        "u32 m=1",
        "p:probe/f f+0 own=%x0:x64 n=%x1:s32 m=+0(%x0):b3@2/8",
        "struct s * own=0x0",
        "int n=1",
        "u32 m=0",
    ];
    assert_eq!(lines(module, "f $params m=own->n:u").unwrap(), expected);
}

#[test]
fn damage_is_refused_or_gives_types_that_end() {
    let whole = kernel();
    assert!((0..whole.len()).all(|length| Btf::parse(&whole[..length], None).is_err()));
    let mut accepted = 0;
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 2, 3, 4, 8, 255].map(|it| (at, it))) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        let is_read = |btf| lines(btf, "f%return $retval $params *p").is_ok();
        accepted += usize::from(Btf::parse(&damaged, None).is_ok_and(is_read));
    }
    assert!(accepted > 100);
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let refusal = |bytes: &[u8]| Btf::parse(bytes, None).err().unwrap().to_string();
    assert_eq!(refusal(&vec![0; LARGEST_BTF + 1]), "it is larger than 64 MiB");
    let pointers = [0, info(kind::POINTER, 0), 0].repeat(MOST_TYPES as usize + 1);
    assert_eq!(refusal(&file(&[&pointers], "\0")), "it has more than 1,048,575 types");
}

/// Walking any of these whole would take hours.
#[test]
fn types_that_unfold_without_end_are_not_walked() {
    let mut arrays = vec![holding(0, 0, 1)];
    let mut doubling = vec![vec![0, info(kind::INT, 0), 4, 32]];
    for _ in 0..22 {
        let last = arrays.len() as u32;
        arrays.extend([vec![0, info(kind::ARRAY, 0), 0, last, last, 16], holding(last + 1, 1, 1)]);
        doubling.push(holding(doubling.len() as u32, 2, 4));
    }
    for entries in [arrays, doubling] {
        let found = lines(taking_last(entries, 127), "f%return $retval $params").unwrap();
        assert!(found[1].ends_with("<it is not known where this function returns such a value>"));
        assert!(found[2].ends_with("p=<it is not known where such a value is passed>"));
    }
}

#[test]
fn a_pointer_to_itself_has_no_members() {
    let btf = taking_last(vec![vec![0, info(kind::POINTER, 0), 1]], 1);
    assert!(lines(btf, "f p->n").unwrap_err().ends_with("it leads only to more pointers"));
}

#[test]
fn only_so_many_members_are_read() {
    let mut entries = vec![vec![0, info(kind::INT, 0), 4, 32]];
    let count = MOST_PARTS_READ as u32 / 4;
    (1..=4).for_each(|id| entries.push(holding(id, count, 128)));
    let btf = Arc::new(taking_last(entries, 1));
    let refusal = rehearse(&btf, &"f p.p.p.p.p".parse().unwrap()).unwrap_err().to_string();
    assert!(refusal.ends_with("is not a struct, so it has no member `p`"), "{refusal}");
}
