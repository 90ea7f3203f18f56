use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn histogram(range: Range<u64>, buckets: u32, hits: &[(u32, u64)]) -> Histogram {
    let hits = hits.iter().map(|&(bucket, count)| Hit { bucket, count }).collect();
    Histogram { range, buckets, rate: 100, unit: Histogram::SECONDS.into(), hits }
}

fn any_file() -> impl Strategy<Value = GmonFile> {
    let hits = prop::collection::btree_map(0..100u32, 1..65_536u64, 0..8);
    let triples =
        || prop::collection::vec((0x1000..0x2000u64, 0x1000..0x2000u64, 1..1u64 << 32), 0..5);
    let parts =
        (prop::sample::select(&Shape::ALL[..]), 0..4096u64, 2..6u32, hits, triples(), triples());
    parts.prop_map(|(shape, page, width, hits, arcs, blocks)| GmonFile {
        histograms: vec![histogram(
            page << 12..(page << 12) + (100 << width),
            100,
            &Vec::from_iter(hits),
        )],
        arcs: arcs
            .into_iter()
            .map(|(caller, callee, count)| RawArc { caller, callee, count })
            .collect(),
        block_records: blocks.len().min(1),
        blocks: blocks.into_iter().map(|(address, _, count)| Block { address, count }).collect(),
        ..GmonFile::new(Dialect::Gnu, shape, 1)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_shape_is_recognised_and_read_back(file in any_file()) {
        prop_assert_eq!(&GmonFile::read(&file.to_gnu().unwrap())?, &file);
        let file = GmonFile { blocks: Vec::new(), block_records: 0, ..file };
        for (is_old, dialect, version) in [(true, Dialect::OldBsd, 0), (false, Dialect::Bsd44, bsd::VERSION)] {
            let read = GmonFile::read(&file.to_bsd(is_old).unwrap())?;
            prop_assert_eq!(read, GmonFile { dialect, version, ..file.clone() });
        }
    }

    #[test]
    fn damage_is_located_within_the_file(file in any_file(), as_bsd: bool, changes: [(prop::sample::Index, u8); 2], end: prop::sample::Index) {
        let mut bytes = file.to_bsd(false).ok().filter(|_| as_bsd).unwrap_or(file.to_gnu().unwrap());
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes[..60]) = *byte);
        for bytes in [&bytes[..], &bytes[..end.index(bytes.len())]] {
            match GmonFile::read(bytes) {
                Err(damage) => prop_assert!(damage.offset <= bytes.len()),
                Ok(file) => for histogram in &file.histograms {
                    prop_assert!(histogram.hit_ranges(file.shape).all(|(range, _)| range.start >= histogram.range.start));
                },
            }
        }
    }

    #[test]
    fn buckets_are_where_profil_puts_them(length in (16..400_000u64).prop_map(|words| words * 4), offset: prop::sample::Index) {
        let buffer = (length / 2).next_multiple_of(8);
        let scale = (buffer as f32 / length as f32 * 65536.0) as u64;
        let address = offset.index(length as usize) as u64;
        let bucket = (address / 2 * scale / 65536) as u32;
        let histogram = histogram(0..length, buffer as u32 / 2, &[(bucket, 1)]);
        prop_assert!(histogram.hit_ranges(Shape::LITTLE_64).next().unwrap().0.contains(&address));
    }
}

fn gnu(version: u8, records: &[&[u8]]) -> Result<GmonFile, Damage> {
    GmonFile::read(&[b"gmon", &[version, 0, 0, 0][..], &[0; 12], &records.concat()].concat())
}

fn words<const N: usize>(words: [u64; N]) -> Vec<u8> {
    words.map(u64::to_le_bytes).concat()
}

#[test]
fn basic_blocks_in_all_three_layouts() {
    let arc = [&[1][..], &words([0x1010, 0x1100]), &[1, 0, 0, 0]].concat();
    let files = [
        gnu(1, &[&arc, &[2, 1, 0, 0, 0], &words([0x1100, 7])]),
        gnu(1, &[&arc, &[2], &words([1, 0x1100, 7])]),
        gnu(0, &[&arc, b"\x02\x01\0\0\0a.c\0", &words([7, 0x1100]), b"f\0a.c\0\x09\0\0\0"]),
    ];
    for file in files {
        assert_eq!(file.unwrap().blocks, [Block { address: 0x1100, count: 7 }]);
    }
}

fn bsd44(low: u64, length: u64, spare: u32, body: &[&[u8]]) -> GmonFile {
    let fields = [40 + body[0].len() as u32, bsd::VERSION, 100, spare, 0, 0].map(u32::to_le_bytes);
    GmonFile::read(&[words([low, low + length]), fields.concat(), body.concat()].concat()).unwrap()
}

#[test]
fn mingws_padding_is_dropped_and_cygwins_counts_are_kept() {
    let counts = |low, counts: &[u64]| -> Vec<u64> {
        let arcs: Vec<u8> = counts.iter().flat_map(|&count| words([low, low + 5, count])).collect();
        bsd44(low, 8, 0, &[&[0; 4], &arcs]).arcs.iter().map(|arc| arc.count).collect()
    };
    assert_eq!(counts(0x1_4000_1000, &[0xa7 << 32 | 1, 0xa7 << 32 | 2]), [1, 2]);
    assert_eq!(counts(0x1_0040_1000, &[5 << 32, 2]), [5 << 32, 2]);
    assert_eq!(counts(0x1_0040_1000, &[5 << 32]), [5 << 32]);
}

#[test]
fn a_freebsd_kernel_has_wide_counters() {
    let file = bsd44(0xffff_ffff_8000_0000, 32, -64i32 as u32, &[&words([0, 70_000])]);
    let hits: Vec<_> = file.histograms[0].hit_ranges(file.shape).collect();
    assert_eq!(hits, [(0xffff_ffff_8000_0010..0xffff_ffff_8000_0020, 70_000)]);
}

#[test]
fn the_build_hash_is_fnv_1a() {
    assert_eq!(
        [&b""[..], b"a", b"foobar"].map(build_hash),
        [0, 0xaf63_dc4c_8601_ec8c, 0x8594_4171_f739_67e8]
    );
}
