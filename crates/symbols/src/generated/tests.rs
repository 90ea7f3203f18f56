use super::*;

fn grow(listing: &mut Listing, format: Format, bytes: &[u8], written_ns: Range<u64>) {
    listing.add(Growth { format, is_start: false, bytes: bytes.to_vec(), written_ns }, true);
}

fn names(listing: &Listing, address: u64, time_ns: u64) -> Vec<&str> {
    let (meaning, times) = listing.at(address, time_ns);
    assert!(times.contains(&time_ns));
    for edge in [times.start, times.end - 1] {
        assert_eq!(listing.at(address, edge).0, meaning);
    }
    match meaning {
        Meaning::Unlisted => Vec::new(),
        Meaning::Code(entry) => vec![&entry.name],
        Meaning::OneOf(entries) => entries.iter().map(|entry| &*entry.name).collect(),
    }
}

#[test]
fn names_keep_their_spaces_and_other_lines_are_passed_over() {
    let mut listing = Listing::default();
    let text = b"0x10 0x8 JS:*run app.js:3\r\n\nnot a line\n30 0 empty\n100 fffff big\r20  a\tla";
    grow(&mut listing, Format::PerfMap, text, 0..1);
    assert_eq!(names(&listing, 0x20, 5), [""; 0]);
    grow(&mut listing, Format::PerfMap, b"st", 1..2);
    listing.close(3);
    let found = [0x17, 0x18, 0x29, 0x30, 0x1000fe].map(|at| names(&listing, at, 5).concat());
    assert_eq!(found, ["JS:*run app.js:3", "", "last", "", "big"]);
}

#[test]
fn replaced_code_is_named_by_time_and_doubt_is_shown() {
    let mut listing = Listing::default();
    grow(&mut listing, Format::PerfMap, b"10 10 old\n", 100..110);
    grow(&mut listing, Format::PerfMap, b"18 10 new\n40 8 a\n40 8 b\n50 8 c\n50 8 c\n", 200..210);
    let at = |address, time_ns| names(&listing, address, time_ns).join("|");
    assert_eq!([50, 150, 205, 250].map(|time| at(0x19, time)), ["old", "old", "old|new", "new"]);
    assert_eq!([at(0x40, 150), at(0x40, 250), at(0x50, 150)], ["a|b", "b", "c"]);
}

fn record(kind: u32, time_ns: u64, words: &[u64], name: &str) -> Vec<u8> {
    let size = (16 + 8 * words.len() + name.len()) as u32;
    let words = [time_ns].into_iter().chain(words.iter().copied()).flat_map(u64::to_ne_bytes);
    [kind, size].into_iter().flat_map(u32::to_ne_bytes).chain(words).chain(name.bytes()).collect()
}

#[test]
fn a_dump_is_read_in_any_pieces_and_tells_exact_times() {
    let header = [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(u32::to_ne_bytes).concat();
    let dump = [
        header,
        record(0, 100, &[0, 0x40, 0x40, 8, 1], "first\0code"),
        record(2, 150, &[0, 0], ""),
        record(0, 200, &[0, 0x40, 0x40, 8, 2], "second\0code"),
        record(1, 300, &[0, 0x80, 0x40, 0x80, 8, 1], ""),
    ];
    for piece in [1, 7, 1000] {
        let mut listing = Listing::default();
        dump.concat()
            .chunks(piece)
            .for_each(|it| grow(&mut listing, Format::Jitdump, it, 900..999));
        let at = |address, time_ns| names(&listing, address, time_ns).concat();
        assert_eq!([at(0x40, 199), at(0x47, 200), at(0x80, 400)], ["first", "second", "first"]);
        assert_eq!(listing.complete_until_ns(), 300);
        grow(&mut listing, Format::Jitdump, &[0; 16], 999..1000);
        assert_eq!(listing.complete_until_ns(), u64::MAX);
    }
}
