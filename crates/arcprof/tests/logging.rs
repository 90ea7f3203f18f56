//! `ARCPROF_LOG=debug` tells each fallback and its cause.

mod support;

use support::*;

/// The lines that `script` logs, which must change nothing else that it prints.
fn logged(sandbox: &Sandbox, script: &str) -> Vec<String> {
    let (quiet, told) =
        (sandbox.run(script), sandbox.run(&format!("export ARCPROF_LOG=debug; {script}")));
    let (lines, rest): (Vec<_>, Vec<_>) =
        told.stderr.lines().partition(|line| line.starts_with("arcprof: debug: "));
    assert_eq!((told.stdout, rest), (quiet.stdout, quiet.stderr.lines().collect()));
    lines.into_iter().map(String::from).collect()
}

#[track_caller]
fn assert_told(lines: &[String], words: &[&str]) {
    let has_all = |line: &String| words.iter().all(|word| line.contains(word));
    assert!(lines.iter().any(has_all), "no line has {words:?}: {lines:#?}");
}

fn profiled() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("cp $SRC/export/calls.c .; gcc -O1 -g -pg calls.c -o prog; ./prog");
    sandbox
}

#[test]
fn each_reader_tells_what_it_passed_over() {
    let sandbox = profiled();
    sandbox.run("gcc -O0 -g -pg calls.c -o other; strip prog -o bare; mkdir debug; cp other debug/bare.debug");
    let lines = logged(&sandbox, "arcprof report gmon.out -x bare --debug-dir debug");
    assert_told(&lines, &["symbols", "passing over debug/bare.debug", "build of bare"]);
    assert_told(&lines, &["bare: it is stripped"]);

    let lines = logged(&sandbox, "cat gmon.out | arcprof report - -x other -x prog");
    assert_told(&lines, &["gmon", "does not belong to other"]);
    assert_told(&lines, &["pipe", "temporary file"]);

    let lines = logged(&sandbox, "rm -f calls.c; arcprof annotate work gmon.out -x prog");
    assert_told(&lines, &["annotate", "cannot read the source", "calls.c"]);
    let lines = logged(&sandbox, "arcprof report $ROOT/fuzz/seeds/perf_data/pipe");
    assert_told(&lines, &["perfdata", "vmlinux", "kallsyms"]);
    assert_told(&logged(&sandbox, "arcprof probe -x prog -D 'wor*'"), &["probe", "every unit"]);
}

#[test]
fn logged_names_stay_text() {
    let script = r"cp prog $'odd\e[2J\nname'; arcprof report gmon.out -x odd*";
    assert_told(&logged(&profiled(), script), &[r"odd\u{1b}[2J\nname: names and lines"]);
}

#[test]
fn an_unknown_level_is_refused() {
    Sandbox::new().fails("ARCPROF_LOG=loud arcprof doctor", 1, &["ARCPROF_LOG=loud", "`debug`"]);
}
