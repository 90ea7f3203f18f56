//! The readers that the runtime uses in place of libc.

use std::io::Write;
use std::os::fd::{IntoRawFd, OwnedFd};

use crate::{elf, sys, text};

#[test]
fn numbers_read_back_as_they_were_written() {
    for number in [0, 9, 10, 4_294_967_296, u64::MAX] {
        let mut digits = Vec::new();
        text::write_number(number, &mut |digit| digits.extend(digit));
        assert_eq!(digits, number.to_string().as_bytes());
        assert_eq!(text::number(&digits, 10) as u64, number);
    }
    assert_eq!([16, 10].map(|radix| text::number(b"7f-80", radix)), [0x7f, 7]);
}

/// Stored gmon files hold it, so it must never change.
#[test]
fn the_hash_is_fnv_1a() {
    assert_eq!(
        [&b"a"[..], b"foobar"].map(text::hash),
        [0xaf63_dc4c_8601_ec8c, 0x8594_4171_f739_67e8]
    );
}

#[test]
fn a_note_is_found_by_owner_and_kind_and_never_when_cut() {
    for alignment in [4, 8] {
        let mut notes = Vec::new();
        for (owner, kind, content) in [
            (&b"GNU\0"[..], 1, &b"theirs"[..]),
            (elf::NOTE_OWNER, 2, b"x"),
            (elf::NOTE_OWNER, 1, b"ours"),
        ] {
            let head = [owner.len() as u32, content.len() as u32, kind].map(u32::to_ne_bytes);
            for part in [&[head.as_flattened(), owner].concat()[..], content] {
                notes.resize(notes.len().next_multiple_of(alignment), 0);
                notes.extend(part);
            }
        }
        let find = |length| elf::find_note(&notes[..length], alignment, elf::NOTE_OWNER, 1);
        assert_eq!(find(notes.len()), Some(&b"ours"[..]));
        assert_eq!((0..notes.len()).find_map(find), None);
    }
}

#[test]
fn a_line_is_found_past_one_that_is_longer_than_the_buffer() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    write!(writer, "{}Name: inside\nName: value\n", "x".repeat(1010)).unwrap();
    drop(writer);
    let file = sys::File(OwnedFd::from(reader).into_raw_fd() as usize);
    assert_eq!(file.line_after(b"Name: ", &mut [0; 16]), Some(&b"value"[..]));
}
