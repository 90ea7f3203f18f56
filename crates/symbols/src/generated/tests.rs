use super::history::LONGEST_NAME;
use super::*;

fn grow(listing: &mut Listing, format: Format, bytes: &[u8], written_ns: Range<u64>) {
    let (path, bytes) = ("list".into(), Some(bytes.to_vec()));
    listing.add(Growth { path, format, is_start: false, bytes, written_ns }, true);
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

fn header() -> Vec<u8> {
    [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(u32::to_ne_bytes).concat()
}

fn record(kind: u32, time_ns: u64, words: &[u64], name: &str) -> Vec<u8> {
    let size = (16 + 8 * words.len() + name.len()) as u32;
    let words = [time_ns].into_iter().chain(words.iter().copied()).flat_map(u64::to_ne_bytes);
    [kind, size].into_iter().flat_map(u32::to_ne_bytes).chain(words).chain(name.bytes()).collect()
}

#[test]
fn a_dump_is_read_in_any_pieces_and_tells_exact_times() {
    let dump = [
        header(),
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
    }
}

#[test]
fn no_name_outlasts_damage_to_a_dump() {
    let load = |time_ns, at, name| record(0, time_ns, &[0, at, at, 8, at], name);
    let whole = [header(), load(100, 0x40, "old\0"), load(200, 0x80, "other\0")].concat();
    for size in [0, 15, (256 << 20) + 1u32] {
        let mut listing = Listing::default();
        let prefix = [0, size, 0, 0].map(u32::to_ne_bytes).concat();
        let dump = [&whole[..], &prefix, &load(300, 0x40, "new\0")].concat();
        grow(&mut listing, Format::Jitdump, &dump, 900..999);
        let at = |time_ns| names(&listing, 0x40, time_ns).concat();
        assert_eq!([150, 350, 2000].map(at), ["old", "", ""]);
        assert_eq!(listing.complete_until_ns(), u64::MAX);
        assert!(listing.fault.unwrap().contains(&format!("list end at byte {}", whole.len())));
    }
}

#[test]
fn code_whose_name_is_too_long_has_none_and_what_follows_is_read() {
    let long = "x".repeat(LONGEST_NAME + 1) + "\0";
    let load = |at, name: &str| record(0, 0, &[0, at, at, 8, at], name);
    let dump = [[header(), load(0x40, "old\0")], [load(0x40, &long), load(0x80, "next\0")]];
    let map = ["40 8 old\n".into(), format!("40 8 {long}\n80 8 next\n").into_bytes()];
    for (format, [first, second]) in
        [(Format::Jitdump, dump.map(|it| it.concat())), (Format::PerfMap, map)]
    {
        let mut listing = Listing::default();
        grow(&mut listing, format, &first, 1..2);
        second.chunks(999).for_each(|piece| grow(&mut listing, format, piece, 5..6));
        let found = [(0x40, 3), (0x40, 7), (0x80, 7)].map(|(at, time)| names(&listing, at, time));
        assert_eq!(found.map(|it| it.concat()), ["old", "", "next"]);
    }
}

#[test]
fn a_map_stands_in_only_while_the_dump_has_no_name() {
    let mut listing = Listing::default();
    grow(&mut listing, Format::PerfMap, b"40 8 mapped\n", 1..2);
    let load = |time_ns, name| record(0, time_ns, &[0, 0x40, 0x40, 8, 1], name);
    let dump = [header(), load(10, "\0"), load(20, "dumped\0")].concat();
    grow(&mut listing, Format::Jitdump, &dump, 30..40);
    assert_eq!([15, 25].map(|time| names(&listing, 0x40, time).concat()), ["mapped", "dumped"]);
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 20,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_index_finds_what_a_look_at_every_entry_finds(
        ranges in proptest::collection::vec((0..40u64, 1..24u64), 1..200),
    ) {
        let mut listing = Listing::default();
        for (&(start, size), time) in ranges.iter().zip(0..) {
            let line = format!("{start:x} {size:x} {time}\n");
            grow(&mut listing, Format::PerfMap, line.as_bytes(), time..time);
        }
        for (address, time) in (0..64).flat_map(|at| (0..200).step_by(23).map(move |it| (at, it))) {
            let holds = |&index: &usize| (0..ranges[index].1).contains(&u64::wrapping_sub(address, ranges[index].0));
            let mut holders = (0..ranges.len()).filter(holds);
            let right = holders.clone().rfind(|&index| index <= time).or(holders.next());
            let right = right.map(|index| index.to_string()).unwrap_or_default();
            assert_eq!(names(&listing, address, time as u64).concat(), right);
        }
    }
}
