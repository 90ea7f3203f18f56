//! `arcprof diff --fail-above` on real runs: it never passes on the wrong evidence.
#![cfg(target_arch = "x86_64")]

mod support;

use serde_json::json;
use support::Sandbox;

const GATE: &str = "arcprof diff old new --fail-above 1";

fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O1 -fno-builtin $SRC/step/library_work.c -o prog");
    sandbox
}

/// Steps twice, with these arguments. The loader's count depends even on the order of the environment.
fn step(sandbox: &Sandbox, old: &str, new: &str) {
    let step = "env -i PATH=\"$PATH\" XDG_CACHE_HOME=$XDG_CACHE_HOME arcprof step";
    sandbox.run(&format!(
        "ulimit -c 0; rm -f old new; {step} -o old {old} || true; {step} -o new {new} || true"
    ));
}

#[track_caller]
fn refuses(sandbox: &Sandbox, words: &[&str]) {
    sandbox.fails(GATE, 1, &[&["cannot be compared"], words].concat());
}

#[test]
fn a_regression_in_a_library_fails_and_the_same_run_passes() {
    let sandbox = built();
    step(&sandbox, "./prog 00100", "./prog 60000");
    sandbox.fails(GATE, 1, &["grew by more than 1%"]);
    step(&sandbox, "./prog 00100", "./prog 00100");
    sandbox.run("arcprof diff old new --fail-above 0");
    // The executable alone is blind to it.
    step(&sandbox, "--module prog ./prog 00100", "--module ./prog ./prog 60000");
    sandbox.run("arcprof diff old new --fail-above 0");
}

#[test]
fn a_crash_or_another_ending_fails() {
    let sandbox = built();
    step(&sandbox, "./prog 9", "./prog 9 crash");
    refuses(&sandbox, &["new: the command was killed by SIGABRT"]);
    let ending = json!([{"kind": "signaled", "status": null, "signal": "SIGABRT", "runs": 1}]);
    assert_eq!(sandbox.report("new").0["summary"]["endings"], ending);
    assert!(sandbox.run("arcprof diff old new").stdout.contains("Not comparable"));
    sandbox.fails("arcprof diff new new --fail-above 1", 1, &["SIGABRT"]);
    sandbox.fails(
        "arcprof merge -o sum old new; arcprof diff sum sum --fail-above 1",
        1,
        &["SIGABRT"],
    );

    step(&sandbox, "./prog 9", "./prog 9 fail");
    refuses(&sandbox, &["status 0", "status 3"]);
    sandbox.run("arcprof diff new new --fail-above 0");
}

#[test]
fn a_pprof_export_keeps_the_evidence() {
    let sandbox = built();
    let export = "for name in old new; do arcprof export --format pprof -o $name.gz $name; done";
    let gate = format!("{export}; arcprof diff old.gz new.gz --fail-above 1");
    step(&sandbox, "./prog 9", "./prog 9");
    assert_eq!(sandbox.run(&gate).stderr.matches("not checked").count(), 0);
    sandbox.fails(
        "arcprof export --format folded -o folded new; arcprof diff folded folded --fail-above 1",
        0,
        &["not checked"],
    );
    sandbox.fails(
        "arcprof export --format pprof -o part.gz new --ignore strlen; arcprof diff old.gz part.gz --fail-above 1",
        1,
        &["--ignore strlen"],
    );
    for (new, reason) in [
        ("./prog 9 crash", "the command was killed by SIGABRT"),
        ("sh -c './prog 9 crash | cat'", "the process prog was killed by SIGABRT"),
        ("--function measure ./prog 9", "--function measure"),
    ] {
        step(&sandbox, "./prog 9", new);
        sandbox.fails(&gate, 1, &["cannot be compared", reason]);
    }
}

#[test]
fn a_failure_that_a_script_hides_fails() {
    let sandbox = built();
    step(&sandbox, "sh -c './prog 9 | cat'", "sh -c './prog 9 crash | cat'");
    refuses(&sandbox, &["the process prog was killed by SIGABRT"]);
    sandbox.run("arcprof step -o new sh -c './prog 9 fail | cat'");
    refuses(&sandbox, &["the process prog exited with status 3"]);
}

#[test]
fn another_scope_fails_and_another_name_for_it_does_not() {
    let sandbox = built();
    step(&sandbox, "./prog 9", "--function measure ./prog 9");
    refuses(&sandbox, &["a whole command", "--function measure"]);
    assert_eq!(sandbox.report("new").0["summary"]["scopes"][0]["functions"], json!(["measure"]));
    assert!(
        sandbox
            .run("arcprof merge -o sum old new; arcprof report sum")
            .stdout
            .contains("different scopes")
    );
    sandbox.run("arcprof merge -o new old --ignore strlen");
    refuses(&sandbox, &["--ignore strlen"]);
    sandbox.run("arcprof merge -o old old --ignore strlen; cp prog prog2");
    sandbox.run(GATE);
    step(
        &sandbox,
        "--module prog --module libc ./prog 9",
        "--module libc.so.6 --module prog2 ./prog2 9",
    );
    sandbox.run(GATE);
}

#[test]
fn a_named_function_that_is_missing_fails() {
    let sandbox = built();
    let scope = "--function measure --function finish";
    step(&sandbox, &format!("{scope} ./prog 9"), &format!("{scope} ./prog 9 unfinished"));
    refuses(&sandbox, &["`finish` ran in old and not in new"]);
    sandbox.run("gcc -O1 -Dfinish=renamed $SRC/step/library_work.c -o renamed");
    step(&sandbox, &format!("{scope} ./prog 9"), &format!("{scope} ./renamed 9"));
    refuses(&sandbox, &["`finish`, which was never loaded"]);

    step(&sandbox, "./prog 9", "./prog 9 unfinished");
    sandbox.run(GATE);
    sandbox.fails(&format!("{GATE} --focus finish"), 1, &["nothing in it matches --focus finish"]);
    sandbox.fails(&format!("{GATE} --focus 'measure|finish'"), 1, &["`finish` ran in old"]);
}

#[test]
fn an_ifunc_alone_fails_and_its_module_is_the_remedy() {
    let sandbox = built();
    sandbox.fails(
        "arcprof step -o old --module libc --function strlen ./prog 9; cp old new",
        0,
        &["ifunc", "--module libc.so.6"],
    );
    refuses(&sandbox, &["ifunc `strlen`"]);
    step(&sandbox, "--module libc.so.6 ./prog 00100", "--module libc.so.6 ./prog 60000");
    sandbox.fails(GATE, 1, &["grew by more than 1%"]);
}

#[test]
fn recordings_keep_their_ending_and_window() {
    let sandbox = built();
    sandbox.fails("ulimit -c 0; arcprof record -o new --duration 500 ./prog 9 crash", 134, &[]);
    let summary = &sandbox.report("new").0["summary"];
    assert_eq!(summary["endings"][0]["signal"], "SIGABRT");
    assert_eq!(summary["scopes"][0]["duration_seconds"], 500.0);
    sandbox.run("arcprof record -o old ./prog 9");
    refuses(&sandbox, &["SIGABRT", "--duration 500"]);
}
