//! pprof and folded stacks as input.

use arcprof_profile::Unit;

use crate::fixture::*;
use crate::support::{Sandbox, has_tools};

#[test]
fn pprof_gives_the_same_report_again() {
    let sandbox = with_gmon();
    KNOWN.save(&sandbox, "time.data");
    Recipe { unit: Unit::Instructions, ..KNOWN }.save(&sandbox, "steps.data");
    for input in ["time.data", "time.data --by thread", "steps.data", "gmon.out -x prog"] {
        let (input, by) = input.split_at(input.find(" --by").unwrap_or(input.len()));
        sandbox.run(&format!(
            "arcprof export --format pprof -o p.gz {input} && gunzip -c p.gz > plain"
        ));
        let original = sandbox.report(&format!("{input}{by}")).0;
        for again in ["p.gz", "plain"].map(|file| sandbox.report(&format!("{file}{by}")).0) {
            assert_eq!(again["functions"], original["functions"], "{input}");
            assert_eq!(
                again["arcs"].as_array().unwrap().len(),
                original["arcs"].as_array().unwrap().len()
            );
            for field in ["unit", "samples", "sampled_seconds", "warnings", "command"] {
                assert_eq!(again["summary"][field], original["summary"][field], "{input}: {field}");
            }
        }
    }
}

#[test]
fn a_profile_that_go_wrote_matches_what_go_reads() {
    if !has_tools(&["go"]) {
        return;
    }
    let sandbox = Sandbox::new();
    // The compiler is a Go program that can profile itself.
    let top = sandbox.run(
        "unset XDG_CACHE_HOME; (echo 'package p'; seq -f 'func F%g(a []int) (s int) { for _, v := range a { s += v }; return }' 800) > p.go
        go tool compile -p p -cpuprofile cpu.gz p.go && go tool pprof -top -noinlines -unit=ms -symbolize=none cpu.gz",
    );
    let report = sandbox.report("cpu.gz");
    assert!(
        top.stdout.contains(&format!("of {:.0}ms total", report.summary("sampled_seconds") * 1e3)),
        "{}",
        top.stdout
    );
    let hottest: Vec<_> = top
        .stdout
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .nth(1)
        .unwrap()
        .split_whitespace()
        .collect();
    let row = report.row(&hottest[5..].join(" "));
    let milliseconds = ["self_seconds", "total_seconds"]
        .map(|field| format!("{:.0}ms", row[field].as_f64().unwrap() * 1e3));
    assert_eq!(milliseconds, [hottest[0], hottest[3]]);
}

#[test]
fn folded_stacks_come_back_with_their_names() {
    let sandbox = known();
    sandbox.run("arcprof export --format folded --inline -o 'my stacks é'");
    let report = sandbox.report("'my stacks é'");
    assert_eq!(
        (report.summary("samples"), report.own("work"), report.total("work")),
        (1000.0, 0.6, 0.7)
    );
    assert_eq!(report.own(&hostile_printed()), 0.05);
    assert_eq!(sandbox.report("'my stacks é' --by inline").own("step"), 0.1);
}

#[test]
fn gzipped_folded_stacks_are_read_like_plain_ones() {
    let sandbox = known();
    sandbox.run(
        "arcprof export --format folded -o plain; gzip < plain > packed; cat packed packed > twice",
    );
    assert_eq!(sandbox.report("packed").0, sandbox.report("plain").0);
    assert_eq!(sandbox.json("cat twice | arcprof report --json -")["summary"]["samples"], 2000);
    sandbox.fails("head -c -3 packed > cut; arcprof report cut", 1, &["cut short"]);
}

#[test]
fn bad_files_are_refused_by_name() {
    let sandbox = known();
    sandbox.run("arcprof export --format pprof -o p.gz; head -c 200 p.gz > cut.gz; echo hello | gzip > text.gz; gunzip p.gz; head -c -9 p > cut");
    sandbox.write("bad.folded", "a;b 1\na;c many\n");
    for (file, cause) in [
        ("cut.gz", "cut short"),
        ("text.gz", "no pprof"),
        ("cut", "damaged"),
        ("bad.folded", "line 2"),
    ] {
        sandbox.fails(&format!("arcprof report {file}"), 1, &[file, cause]);
    }
}

#[test]
fn no_changed_byte_of_a_pprof_file_panics() {
    let sandbox = known();
    sandbox.run("arcprof export --format pprof -o p.gz && gunzip p.gz");
    let whole = std::fs::read(sandbox.path("p")).unwrap();
    let mut refused = 0;
    for (at, flip) in (0..whole.len()).flat_map(|at| [(at, 0x01), (at, 0xc4)]) {
        let mut changed = whole.clone();
        changed[at] ^= flip;
        refused += usize::from(arcprof_formats::pprof::read(&changed).is_err());
    }
    assert!(refused > whole.len() / 4, "{refused}");
}
