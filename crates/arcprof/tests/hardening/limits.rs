//! The limits of docs/limits.md, compressed bombs included.

use std::os::unix::fs::FileExt;

use arcprof_profile::formats::native;
use arcprof_symbols::Binary;

use crate::support::*;
use crate::{CAPPED, with_gmon};

const MIB: usize = 1 << 20;

#[track_caller]
fn refuses(sandbox: &Sandbox, file: &str, cause: &str) {
    sandbox.fails(&format!("{CAPPED} arcprof report {file}"), 1, &[file, cause]);
}

/// A zstd frame of `start` and then `mib` MiB of one byte.
fn run_of(start: &[u8], byte: u8, mib: usize) -> Vec<u8> {
    let block = |size: usize, kind: usize| (size << 3 | kind).to_le_bytes()[..3].to_vec();
    let header = [&b"\x28\xb5\x2f\xfd\xc0\x38"[..], &(start.len() + mib * MIB).to_le_bytes()];
    let runs = [block(MIB / 8, 0b010), vec![byte]].concat().repeat(mib * 8);
    [header.concat(), block(start.len(), 0), start.into(), runs, block(0, 0b001)].concat()
}

/// The key and length of a field of Protocol Buffers. The length always takes five bytes.
fn field(tag: u8, length: usize) -> Vec<u8> {
    let digit = |place: usize| (length >> (7 * place)) as u8 & 0x7f | u8::from(place < 4) << 7;
    [tag << 3 | 2].into_iter().chain((0..5).map(digit)).collect()
}

fn save_native(sandbox: &Sandbox, name: &str, chunks: Vec<u8>) {
    let header = native::header((native::HEADER_SIZE + chunks.len()) as u64, true);
    sandbox.write(name, [header, chunks].concat());
}

#[test]
fn native_bombs_are_refused() {
    let sandbox = Sandbox::new();
    save_native(&sandbox, "one-chunk", run_of(&[], 0, 513));
    refuses(&sandbox, "one-chunk", "limit of 512 MiB");

    // Each chunk is a source file with a long name.
    let chunk = run_of(&field(4, 8 * MIB), b'a', 8);
    save_native(&sandbox, "many-chunks", chunk.repeat(1000));
    refuses(&sandbox, "many-chunks", "1000 times its size");

    // Each byte is the address of a location.
    let start = [field(6, 100 * MIB + 6), field(1, 100 * MIB)].concat();
    save_native(&sandbox, "many-numbers", run_of(&start, 0, 100));
    refuses(&sandbox, "many-numbers", "1000 times its size");

    // Each byte is a moment of the timeline, or a part of the name of a probe.
    for (name, table) in [("many-moments", 10), ("long-probe", 13)] {
        let start = [field(table, 40 * MIB + 6), field(1, 40 * MIB)].concat();
        save_native(&sandbox, name, run_of(&start, 0, 40));
        refuses(&sandbox, name, "1000 times its size");
    }

    // Each two bytes are an event.
    save_native(&sandbox, "many-events", run_of(&b"\x12\x00".repeat(8193), 0, 0));
    refuses(&sandbox, "many-events", "over 8192 events");

    // Each two bytes are a function.
    sandbox.write("functions", b"\x2a\x00".repeat(16 * MIB));
    if has_tools(&["zstd"]) {
        let chunk = sandbox.command("zstd -1 -c functions").output().unwrap().stdout;
        save_native(&sandbox, "many-rows", chunk);
        refuses(&sandbox, "many-rows", "1000 times its size");
    }
}

#[test]
fn filters_past_their_limits_are_refused_before_any_file_is_read() {
    let sandbox = Sandbox::new();
    for (filter, code, cause) in [
        ("$(seq -f --thread=%g 501) $(seq -f --where=a=%g 500)".into(), 1, "over 1,000 times"),
        (format!("--process {}", "a".repeat(257)), 1, "over 256 bytes"),
        (format!("--where a={}", "1".repeat(8191)), 2, "over 8 KiB"),
        ("--focus '(a{1000}){1000}'".into(), 2, "size limit"),
        ("--from 2 --to 1".into(), 2, "--to must be later"),
    ] {
        sandbox.fails(&format!("arcprof merge -o sum missing {filter}"), code, &[cause]);
    }
    assert!(sandbox.files(".arcprof-").is_empty());
}

#[test]
fn gzip_bombs_are_refused() {
    let sandbox = Sandbox::new();
    // gzip streams may follow each other, so the last one's size says nothing of the whole.
    let bomb = |name: &str, part: &[u8], times: usize| {
        sandbox.write("part", part);
        let packed = sandbox.command("gzip -9 -c part").output().unwrap().stdout;
        sandbox.write(name, packed.repeat(times));
    };
    bomb("many-samples", &b"\x12\x00".repeat(MIB / 2), 64);
    refuses(&sandbox, "many-samples", "1000 times its size");
    bomb("many-bytes", &[0; MIB], 300);
    refuses(&sandbox, "many-bytes", "1000 times its size");

    bomb("many-stacks", &b"a 1\n".repeat(MIB / 4), 600);
    refuses(&sandbox, "many-stacks", "1000 times its size");

    // Every sample has one value, and a label whose key is a long string.
    let strings = [field(1, 0), field(6, 0), field(6, MIB), vec![b'a'; MIB]].concat();
    sandbox
        .write("long-keys", [strings, b"\x12\x06\x10\x01\x1a\x02\x08\x01".repeat(9999)].concat());
    refuses(&sandbox, "long-keys", "1000 times its size");

    sandbox.run("printf '\\37\\213\\10\\377\\377\\377\\177' > stated.gz");
    refuses(&sandbox, "stated.gz", "limit of 1 GiB");
}

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &[0, 0], &(body.len() as u16 + 8).to_le_bytes(), body].concat()
}

/// The start of a perf.data pipe, whose one event has these attributes.
fn perf_pipe(attributes: &[u64; 8]) -> Vec<u8> {
    let event = record(64, attributes.map(u64::to_le_bytes).as_flattened());
    [&b"PERFILE2"[..], &16u64.to_le_bytes(), &event].concat()
}

#[test]
fn perf_records_too_far_out_of_order_are_warned_of() {
    const SIZE: u64 = 65_528;
    let sandbox = Sandbox::new();
    let (has_time, times_all) = (1 << 2, 1 << 18);
    let start = perf_pipe(&[0, 0, 1, has_time, 0, times_all, 0, 0]);
    let head = record(6, &[0; SIZE as usize - 8]);
    // Long records that end in their times, and then a sample from before them all.
    for (records, is_sorted) in [(100, true), (8300, false)] {
        sandbox.write("late", &start);
        let file = std::fs::File::options().write(true).open(sandbox.path("late")).unwrap();
        let at = |index: u64| start.len() as u64 + index * SIZE;
        for index in 0..records {
            file.write_all_at(&head[..8], at(index)).unwrap();
            file.write_all_at(&(index + 2).to_le_bytes(), at(index + 1) - 8).unwrap();
        }
        file.write_all_at(&record(9, &1u64.to_le_bytes()), at(records)).unwrap();
        let shown = sandbox.run(&format!("{CAPPED} arcprof report late")).stdout;
        assert_eq!(shown.contains("too far out of order"), !is_sorted, "{shown}");
    }
}

#[test]
fn perf_bombs_are_refused() {
    let sandbox = Sandbox::new();
    // Bytes of 8 are records of an unknown kind, of 2,056 bytes each.
    let packed = record(81, &run_of(&[], 8, 257)).repeat(1000);
    sandbox.write("bomb", [perf_pipe(&[0; 8]), packed].concat());
    refuses(&sandbox, "bomb", "8,192 times its size");

    let words =
        [u64::from_le_bytes(*b"PERFILE2"), 104, 1 << 29, 104, 1 << 29].map(u64::to_le_bytes);
    sandbox.write("headers", words.as_flattened());
    sandbox.run("truncate -s 1G headers");
    refuses(&sandbox, "headers", "limit of 256 MiB");
}

#[test]
fn a_debug_section_that_is_a_bomb_is_left_out() {
    let sandbox = with_gmon("");
    // Padding changes nothing, so only the size can be why lines are missing.
    for (format, mib, is_read) in [("zstd", 1, true), ("zstd", 80, false), ("zlib", 80, false)] {
        sandbox.run(&format!(
            "objcopy --dump-section .debug_line=lines prog && truncate -s {mib}M lines
            objcopy --update-section .debug_line=lines prog padded
            objcopy --compress-debug-sections={format} padded"
        ));
        let report = sandbox.report("gmon.out -x padded");
        let warnings = report.0["summary"]["warnings"].to_string();
        assert_eq!(report.calls("work"), Some(40));
        assert_eq!(report.row("work")["file"].is_string(), is_read, "{format}");
        assert_eq!(warnings.contains("too large to expand"), !is_read, "{warnings}");
    }
}

#[test]
fn mini_debug_info_that_is_a_bomb_is_left_out() {
    let sandbox = with_gmon("");
    for (mib, options, is_read) in
        [(1, "-0", true), (70, "-0", false), (1, "--lzma2=preset=0,dict=192M", false)]
    {
        sandbox.run(&format!(
            "objcopy --only-keep-debug prog mini && truncate -s {mib}M mini && xz -f {options} mini
            objcopy --strip-all --add-section .gnu_debugdata=mini.xz prog stripped"
        ));
        let report = sandbox.report("gmon.out -x stripped");
        assert_eq!(report.find("work").is_some(), is_read, "{mib} MiB, {options}");
    }
}

#[test]
fn stacks_may_be_deep_but_not_endless() {
    let sandbox = Sandbox::new();
    sandbox.write("deep", "f;".repeat((1 << 18) - 1) + "leaf 3\n");
    sandbox.run("arcprof merge -o stored deep && arcprof export --format pprof -o again stored");
    assert_eq!(sandbox.report("again").row("leaf")["self_samples"], 3);

    sandbox.write("deeper", "f;".repeat(1 << 18) + "leaf 3\n");
    refuses(&sandbox, "deeper", "in line 1, a stack has over 262144 frames");
    sandbox.write("inlined", format!("f{} 3\n", ";g_[i]".repeat(4097)));
    refuses(&sandbox, "inlined", "inlined over 4096 deep");

    // A sample type, a location, and a sample whose stack is that location over and over.
    let frames = [field(1, (1 << 18) + 1), vec![1; (1 << 18) + 1], b"\x10\x01".into()].concat();
    let tables = [field(1, 0), field(6, 0), b"\x22\x02\x08\x01".into(), field(2, frames.len())];
    sandbox.write("deeper.pb", [tables.concat(), frames].concat());
    refuses(&sandbox, "deeper.pb", "over 262144 frames");
}

#[test]
fn counts_that_would_overflow_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("largest", format!("a {}\nb 1\n", i64::MAX - 1));
    assert_eq!(sandbox.report("largest").0["summary"]["samples"], i64::MAX);
    sandbox.write("larger", format!("a {}\nb 1\n", i64::MAX));
    refuses(&sandbox, "larger", "2^63");
    sandbox.fails("arcprof merge -o sum largest largest largest", 1, &["the sum", "2^63"]);
    assert!(sandbox.files("sum").is_empty());
}

#[test]
fn a_huge_text_file_is_refused_unread() {
    let sandbox = Sandbox::new();
    sandbox.write("huge", "a;b 1\n".repeat(1000));
    sandbox.run("truncate -s 3G huge");
    refuses(&sandbox, "huge", "limit of 1 GiB");
}

#[test]
fn merge_writes_no_file_that_could_not_be_read() {
    let sandbox = Sandbox::new();
    sandbox.write("long-name", format!("main;{} 1\n", "a".repeat(135 * MIB)));
    let merge = format!("{CAPPED} arcprof merge -o stored long-name");
    sandbox.fails(&merge, 1, &["cannot write stored", "1000 times its size"]);
    assert!(sandbox.files("stored").is_empty());
}

#[test]
fn names_that_run_into_each_other_do_not_fill_memory() {
    let sandbox = with_gmon("");
    sandbox.run(
        "seq -f 'function_%g: ret' 60000 > many.s
        gcc -O1 -g -pg -Wa,--noexecstack calls.c many.s -o prog && ./prog",
    );
    let binary = Binary::open(&sandbox.path("prog")).unwrap();
    let (_, names) = binary.section(".strtab").unwrap();
    let start = names.as_ptr().addr() - binary.bytes().as_ptr().addr();
    let mut bytes = binary.bytes().to_vec();
    bytes[start..start + names.len() - 1].fill(b'a');
    sandbox.write("damaged", bytes);
    let report =
        sandbox.json(&format!("{CAPPED} arcprof report --json gmon.out --force -x damaged"));
    assert_eq!(Report(report).calls("work"), Some(40));
}
