//! Each test brings a message about, and then does what it says.

use crate::support::Sandbox;

#[track_caller]
fn says(sandbox: &Sandbox, command: &str, words: &str) -> bool {
    let outcome = sandbox.run(&format!("arcprof {command}"));
    (outcome.stdout + &outcome.stderr).contains(words)
}

#[test]
fn a_folder_of_debug_files_gives_names_and_lines() {
    for (strip, view, advice) in [
        ("strip", "", "Samples without symbols: prog"),
        ("strip -g", "--by line", "Samples without lines: prog"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "gcc -O1 -g -pg -Wl,--build-id $SRC/views/inlined.c -o prog; mkdir debug
            objcopy --only-keep-debug prog debug/prog.debug; {strip} prog
            ./prog; arcprof record -- ./prog; arcprof export --format pprof -o p.gz"
        ));
        for input in ["arcprof.data", "gmon.out -x prog", "p.gz"] {
            let report = format!("report {view} {input}");
            assert!(says(&sandbox, &report, advice), "{report}");
            assert!(says(&sandbox, &report, "ive --debug-dir a folder"), "{report}");
            assert!(!says(&sandbox, &format!("{report} --debug-dir debug"), advice), "{report}");
            assert!(sandbox.report(&format!("{input} --debug-dir debug")).own("host") > 0.0);
        }
    }
}

#[test]
fn a_build_with_pg_is_not_told_to_build_with_pg() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O1 -g -pg $SRC/views/inlined.c -o prog
        arcprof record -- ./prog; arcprof record --no-calls -o uncounted.data -- ./prog
        arcprof export --format folded -o folded",
    );
    for input in ["uncounted.data", "folded", "--ignore ."] {
        assert!(!says(&sandbox, &format!("report {input}"), "-pg"), "{input}");
    }
    assert!(!says(&sandbox, "gprof prog uncounted.data -b", "-pg"));
}

#[test]
fn a_gmon_file_says_what_it_cannot_do_and_what_can() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O1 -g -pg $SRC/views/inlined.c -o prog; ./prog");
    sandbox.fails("arcprof report gmon.out -x prog --tree --by line", 1, &["leave --by out"]);
    assert!(says(&sandbox, "report gmon.out -x prog --tree", "~100.0%"));
    let export = |format| format!("export gmon.out -x prog --inline -o - --format {format}");
    assert!(says(&sandbox, &export("folded"), "host;always_[i] "));
    assert!(says(&sandbox, &export("folded"), "dot and callgrind estimate totals"));
    assert!(says(&sandbox, &export("dot"), "total ~"));
    assert!(says(&sandbox, &export("dot"), "--inline is not used"));

    sandbox.run("nm prog > names");
    let by_line = "report gmon.out --by line";
    assert!(says(&sandbox, &format!("{by_line} --symbols names"), "from the binary with -x"));
    for options in ["-x prog", "-x prog --symbols names"] {
        assert!(says(&sandbox, &format!("{by_line} {options}"), "inlined.c:"), "{options}");
    }
}

#[test]
fn gprof_says_how_to_name_code_that_has_moved() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O1 -g -Wl,--build-id $SRC/views/offsets.c -o moved
        python3 $SRC/views/nameless_pprof.py moved p.pb 0",
    );
    assert!(says(&sandbox, "gprof -b p.pb", "`arcprof merge -x BINARY`"));
    sandbox.run("arcprof merge -x moved -o named.data p.pb");
    assert!(says(&sandbox, "gprof -b named.data", " spin\n"));
    assert!(says(&sandbox, "gprof -b moved p.pb", " spin\n"));
}

#[test]
fn annotate_finds_what_has_moved_as_it_advises() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "mkdir old; cp $SRC/views/inlined.c old; gcc -O1 -g $PWD/old/inlined.c -o old/prog
        arcprof record -- old/prog; mv old new",
    );
    assert!(says(&sandbox, "annotate host", "name a copy with -x"));
    assert!(says(&sandbox, "annotate host", "--source-map OLD=NEW"));
    let found = sandbox.run("arcprof annotate host -x new/prog --source-map $PWD/old=new");
    assert!(found.stdout.contains("always();") && !found.stderr.contains("missing"), "{found:?}");
    assert!(found.stdout.contains("Instruction"));
}
