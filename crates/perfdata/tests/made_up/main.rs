//! Files whose contents are known by construction, in forms that the installed perf cannot write.

mod aarch64;
mod writer;

use std::rc::Rc;

use arcprof_perfdata::Sources;
use arcprof_profile::{Caveat, FunctionKind, Profile};
use proptest::prelude::*;
use writer::*;

const LITTLE: Writer = Writer { is_big_endian: false, stacks: Stacks::Chain };

fn read_from(bytes: &[u8], sources: Sources) -> anyhow::Result<Profile> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    arcprof_perfdata::read(file.path(), &Rc::new(sources))
}

fn read_with(bytes: &[u8], kallsyms: Option<&str>) -> anyhow::Result<Profile> {
    read_from(bytes, Sources::new(Vec::new(), Default::default(), kallsyms.map(Into::into), false))
}

fn read(bytes: &[u8]) -> Profile {
    read_with(bytes, None).unwrap()
}

/// Each stack, outermost first, by function or else by module, and its weight.
fn stacks(profile: &Profile) -> Vec<String> {
    let name = |location| {
        let function = profile.function_at(location);
        match profile.module_of(function) {
            Some(module) if function.kind == FunctionKind::Unnamed => module.name().into_owned(),
            _ => function.name.clone(),
        }
    };
    let samples = profile.samples.rows().iter().map(|sample| {
        let mut frames: Vec<_> = profile.walk(sample.stack).map(name).collect();
        frames.reverse();
        format!("{} {}", frames.join(";"), sample.amount.weight)
    });
    samples.collect()
}

/// The first sample is written a round before its mapping, and `new` replaces `old` between two.
fn records(writer: Writer) -> Vec<u8> {
    [
        writer.mapping(USER, 1, [0x1000, 0x1000, 0], "/none/main"),
        writer.sample(USER, 20, 3, &[0x5010, 0x1010]),
        writer.sample(USER, 40, 5, &[0x5010, 0x1010]),
        writer.round(),
        writer.mapping(USER, 10, [0x5000, 0x1000, 0], "/none/old"),
        writer.mapping(USER, 30, [0x5000, 0x1000, 0], "/none/new"),
        writer.round(),
    ]
    .concat()
}

const STACKS: [&str; 2] = ["main;old 3", "main;new 5"];

#[test]
fn every_form_and_byte_order_gives_the_same_profile() {
    for is_big_endian in [false, true] {
        let writer = Writer { is_big_endian, ..LITTLE };
        let plain = records(writer);
        for records in [writer.compressed(81, &plain, 7), writer.compressed(83, &plain, 13), plain]
        {
            for profile in [read(&writer.pipe(&records)), read(&writer.file(&records))] {
                assert_eq!(stacks(&profile), STACKS);
                assert_eq!(profile.metrics.rows()[0].name, "instructions:upH");
            }
        }
    }
}

#[test]
fn a_compressed_record_may_hold_more_than_a_buffer() {
    let many = LITTLE.sample(USER, 1, 1, &[1]).repeat(50_000);
    let profile = read(&LITTLE.file(&LITTLE.compressed(81, &many, 1 << 20)));
    assert_eq!(stacks(&profile), ["[cut stack];[unknown] 50000"]);
}

#[test]
fn a_processors_call_stack_is_a_stack() {
    let writer = Writer { stacks: Stacks::Branches, ..LITTLE };
    assert_eq!(stacks(&read(&writer.file(&records(writer)))), STACKS);
}

#[test]
fn a_chain_is_cut_where_it_leaves_the_code() {
    let sample = LITTLE.sample(USER, 50, 1, &[0x5010, 0x1010, 0xdead, 0x1020]);
    let profile = read(&LITTLE.file(&[records(LITTLE), sample].concat()));
    assert_eq!(stacks(&profile)[2], "[cut stack];main;new 1");
}

#[test]
fn unknown_records_and_traces_are_skipped_and_counted() {
    let trace = [LITTLE.record(71, 0, &LITTLE.words(&[24, 0, 0, 0, 0])), vec![9; 24]].concat();
    let unknown = [LITTLE.record(50, 0, &[1; 16]), LITTLE.record(999, 0, &[]).repeat(2)].concat();
    let lost = LITTLE.timed(2, 0, &LITTLE.words(&[0, 11]), 5);
    let profile = read(&LITTLE.file(&[trace, unknown, lost, records(LITTLE)].concat()));
    assert_eq!(stacks(&profile), STACKS);
    assert_eq!(profile.run.lost_samples, 11);
    let caveats = &profile.run.caveats;
    assert!(caveats.contains(&Caveat::UnknownRecords { records: 3, kinds: "50, 999".into() }));
    assert!(caveats.contains(&Caveat::HardwareTrace { blocks: 1 }));
}

#[test]
fn a_kallsyms_of_another_boot_names_the_kernel_but_not_its_modules() {
    let records = [
        LITTLE.mapping(KERNEL, 0, [0x10_0000, 0x1000, 0x10_0000], "[kernel.kallsyms]_text"),
        LITTLE.mapping(KERNEL, 0, [0x90_0000, 0x1000, 0], "/lib/modules/snd-hda.ko.xz"),
        LITTLE.sample(KERNEL, 1, 1, &[0x90_0020, 0x10_0210]),
    ];
    let named = |kallsyms| stacks(&read_with(&LITTLE.file(&records.concat()), kallsyms).unwrap());
    assert_eq!(named(None), ["[kernel.kallsyms];[snd_hda] 1"]);
    assert_eq!(
        named(Some("100000 T _text\n100200 t core\n900010 t play\t[snd_hda]\n")),
        ["core;play 1"]
    );
    assert_eq!(
        named(Some("300000 T _text\n300200 t core\n900010 t play\t[snd_hda]\n")),
        ["core;[snd_hda] 1"]
    );
}

#[test]
fn a_module_is_named_by_its_file_and_a_bpf_program_until_it_is_freed() {
    let folder = tempfile::tempdir().unwrap();
    let (source, file) = (folder.path().join("demo.s"), folder.path().join("snd-hda.ko"));
    let code = ".section .gnu.linkonce.this_module,\"aw\"\n.text\nfirst: .skip 9\n\
        .section .init.text,\"ax\"\nstart: .skip 99\n.section .exit.text,\"ax\"\n.balign 32\nlast: .skip 8\n";
    std::fs::write(&source, code).unwrap();
    assert!(
        std::process::Command::new("as")
            .arg(source)
            .arg("-o")
            .arg(&file)
            .status()
            .unwrap()
            .success()
    );
    let program = |flags: u64, time| {
        let body =
            [LITTLE.words(&[0xa0_0000, flags << 48 | 1 << 32 | 0x100]), b"filter\0\0".into()];
        LITTLE.timed(17, KERNEL, &body.concat(), time)
    };
    let records = [
        LITTLE.mapping(KERNEL, 0, [0x90_0000, 0x1000, 0], "/lib/modules/snd-hda.ko.xz"),
        program(0, 1),
        LITTLE.sample(KERNEL, 2, 1, &[0xa0_0010, 0x90_0024, 0x90_0004]),
        program(1, 3),
        LITTLE.sample(KERNEL, 4, 2, &[0xa0_0010, 0x90_0004]),
    ];
    let given = vec![arcprof_symbols::Binary::open(&file).unwrap().into()];
    let sources = Sources::new(given, Default::default(), None, false);
    let profile = read_from(&LITTLE.file(&records.concat()), sources).unwrap();
    assert_eq!(stacks(&profile), ["first;last;filter 1", "first;[unknown] 2"]);
}

#[test]
fn no_cut_passes_unnoticed() {
    let file = LITTLE.file(&records(LITTLE));
    for length in 8..file.len() {
        let error = read_with(&file[..length], None).unwrap_err().to_string();
        assert!(error.contains("cut short"), "{length}: {error}");
    }
    let pipe = LITTLE.pipe(&records(LITTLE));
    let caveats = read(&pipe[..pipe.len() - 3]).run.caveats;
    assert!(caveats.contains(&Caveat::PartialRecord { bytes: 5 }));
}

#[test]
fn the_file_of_a_killed_perf_is_read_to_its_end() {
    let mut file = LITTLE.file(&records(LITTLE));
    file.truncate(file.len() - 24 - 3);
    file[48..56].fill(0);
    let profile = read(&file);
    assert_eq!(stacks(&profile), STACKS);
    assert!(profile.run.caveats.contains(&Caveat::PerfUnfinished));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_is_an_error_or_adds_no_samples(
        is_pipe: bool,
        changes in prop::collection::vec((8..500usize, prop_oneof![Just(0), Just(0xff), any::<u8>()]), 1..5),
    ) {
        let mut bytes = if is_pipe { Writer::pipe } else { Writer::file }(LITTLE, &records(LITTLE));
        let length = bytes.len();
        changes.into_iter().for_each(|(at, byte)| bytes[at % length] = byte);
        if let Ok(profile) = read_with(&bytes, None) {
            prop_assert!(profile.samples.len() <= STACKS.len());
        }
    }
}
