//! Seeded damage to executables, debug information and perf.data.
//!
//! `MUTANTS=FIRST..LAST` chooses other seeds, for a longer search or to repeat a failure.

use std::borrow::Cow;
use std::ops::Range;

use arcprof_symbols::Binary;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::CAPPED;
use crate::support::*;

const BUILDS: [&str; 4] = [
    "g++ -O2 -g",
    "clang++ -O2 -gdwarf-5 -fuse-ld=lld",
    "g++ -O0 -gdwarf-3 -no-pie",
    "g++ -O2 -g -gz -fdebug-types-section",
];

const SECTIONS: &str = ".debug_info .debug_info .debug_info .debug_info .debug_abbrev .debug_line \
    .debug_str .debug_aranges .debug_loc .debug_loclists .debug_ranges .debug_rnglists .debug_addr \
    .debug_str_offsets .symtab .strtab .dynsym .eh_frame .eh_frame_hdr .rela.plt .dynamic .text";

const ON_PROGRAM: [&str; 9] = [
    "report gmon.out --by line --force -x",
    "report perf.data --by inline --tree --force -x",
    "annotate work gmon.out --force -x",
    "export --format html -o page perf.data --force -x",
    "gprof --force -b -l -c -A -p -q",
    "probe -D 'work $params node->grid[1] *node' -D 'work%return $retval' -D 'spin* $vars' -x",
    "probe -V work:2 -V leaf -x",
    "probe -L work -x",
    "doctor",
];

const ON_RECORDING: [&str; 4] = [
    "report --force --tree",
    "annotate work --force",
    "gprof --force -b",
    "export --force --format firefox -o page",
];

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("MUTANTS") else { return 0..8 };
    let (first, last) = range.split_once("..").expect("MUTANTS=FIRST..LAST");
    first.parse().unwrap()..last.parse().unwrap()
}

/// Cuts the file short, or changes a few places in one or two of its `parts`.
fn mutant(whole: &[u8], parts: &[Range<usize>], seed: u64) -> Vec<u8> {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut below = |end: usize| random.random_range(0..end);
    let mut bytes = whole.to_vec();
    if below(30) == 0 {
        bytes.truncate(below(whole.len()));
        return bytes;
    }
    for _ in 0..=below(2) {
        let part = &parts[below(parts.len())];
        for _ in 0..1 << below(4) {
            let at = part.start + below(part.len());
            let elsewhere = part.start + below(part.len());
            let (at, new) = match below(6) {
                0 => (at, vec![bytes[at] ^ 1 << below(8)]),
                1 => (at, vec![below(256) as u8]),
                2 => (at, vec![[0, 0x7f, 0x80, 0xff][below(4)]; 1 << below(4)]),
                3 => (at & !7, ((u64::MAX - below(64) as u64) >> below(2)).to_le_bytes().into()),
                4 => (at, vec![bytes[at].wrapping_add(below(9) as u8).wrapping_sub(4)]),
                _ => (at, whole[elsewhere..].iter().take(4).copied().collect()),
            };
            bytes[at..].iter_mut().zip(new).for_each(|(old, new)| *old = new);
        }
    }
    bytes
}

/// The ELF header with the program headers, the section headers, and the sections that are read.
fn parts_of(binary: &Binary) -> Vec<Range<usize>> {
    let bytes = binary.bytes();
    let table = usize::from_le_bytes(*bytes[40..].first_chunk().unwrap());
    let section = |name| match binary.section(name)?.1 {
        Cow::Borrowed(part) => {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            Some(start..start + part.len())
        }
        // Compressed sections are most of the file's last third.
        Cow::Owned(_) => Some(bytes.len() * 2 / 3..table),
    };
    let headers = [0..800, table..bytes.len(), table..bytes.len()];
    SECTIONS.split_whitespace().filter_map(section).chain(headers).collect()
}

/// Each command must succeed, or fail with a message.
fn survives(sandbox: &Sandbox, commands: &[&str], bytes: &[u8], seed: u64) {
    sandbox.write("damaged", bytes);
    for command in commands {
        let script = format!("{CAPPED} arcprof {command} damaged");
        let outcome = sandbox.command(&script).output().unwrap();
        let stderr = String::from_utf8_lossy(&outcome.stderr);
        let is_explained = outcome.status.code() == Some(1) && stderr.starts_with("arcprof: ");
        assert!(
            outcome.status.success() || is_explained && !stderr.contains("panicked at"),
            "MUTANTS={seed}..{}, `{command}`: {}: {stderr}",
            seed + 1,
            outcome.status
        );
    }
}

fn built(compiler: &str, perf_options: &str) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -pg $SRC/hardening/rich.cc -o prog && ./prog"));
    let record = format!(
        "GMON_OUT_PREFIX=unused perf record -q -N --no-bpf-event -F 999 -e cpu-clock -o perf.data {perf_options} ./prog"
    );
    available(sandbox.try_run(&record).code == 0, "a perf that may record").then_some(sandbox)
}

#[test]
fn damaged_programs_give_errors_or_reports() {
    for (index, compiler) in (0..).zip(BUILDS) {
        let Some(sandbox) = built(compiler, "--call-graph dwarf,1024") else { return };
        // Or the mutants would never get far.
        for command in ON_PROGRAM.iter().filter(|_| index == 0) {
            sandbox.run(&format!("{CAPPED} arcprof {command} prog"));
        }
        let binary = Binary::open(&sandbox.path("prog")).unwrap();
        for seed in seeds().filter(|seed| seed % BUILDS.len() as u64 == index) {
            survives(
                &sandbox,
                &ON_PROGRAM,
                &mutant(binary.bytes(), &parts_of(&binary), seed),
                seed,
            );
        }
    }
}

#[test]
fn damaged_perf_data_gives_errors_or_reports() {
    let forms = ["--call-graph dwarf,512", "-g -z", "-g -o - >perf.data", "-e '{faults,cs}:S' -g"];
    for (index, form) in (0..).zip(forms) {
        let Some(sandbox) = built(BUILDS[0], form) else { return };
        assert!(sandbox.report("perf.data").total("work") > 0.0, "{form}");
        let whole = std::fs::read(sandbox.path("perf.data")).unwrap();
        let parts = [0..600, 0..whole.len().min(4000), 0..whole.len(), 0..whole.len()];
        for seed in seeds().filter(|seed| seed % forms.len() as u64 == index) {
            survives(&sandbox, &ON_RECORDING, &mutant(&whole, &parts, seed), seed);
        }
    }
}

#[test]
fn code_that_lies_outside_its_file_is_refused() {
    let sandbox = crate::with_gmon("");
    let mut bytes = std::fs::read(sandbox.path("prog")).unwrap();
    let is_code = |header: &&mut [u8]| header.starts_with(&[1, 0, 0, 0, 5]);
    bytes[64..].chunks_mut(56).find(is_code).unwrap()[32..40].fill(0x11);
    sandbox.write("prog", bytes);
    let script = format!("{CAPPED} arcprof gprof --force -c prog");
    sandbox.fails(&script, 1, &["prog is not a whole executable", "past the end"]);
}
