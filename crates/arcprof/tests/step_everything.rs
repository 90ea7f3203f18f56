//! `arcprof step` with no options: ordinary programs behave as alone, and what is missed is said.
#![cfg(target_arch = "x86_64")]

mod support;

use serde_json::json;
use support::{Report, Sandbox, has_tools};

#[track_caller]
fn as_alone(sandbox: &Sandbox, command: &str) -> Report {
    let alone = sandbox.run(command).stdout;
    assert_eq!(sandbox.run(&format!("arcprof step -- {command}")).stdout, alone);
    sandbox.report("")
}

fn has_module(report: &Report, prefix: &str) -> bool {
    let counted = report.rows().iter().filter(|row| row["self_samples"] != 0);
    counted.filter_map(|row| row["module"].as_str()).any(|name| name.starts_with(prefix))
}

#[test]
fn every_module_is_counted() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 $SRC/step/exceptions.cc -o prog");
    let report = as_alone(&sandbox, "env ./prog");
    for module in ["env", "prog", "ld-linux", "libc.so", "libstdc++", "libgcc_s"] {
        assert!(has_module(&report, module), "{module}");
    }
    assert_eq!(report.calls("Guard::~Guard()"), Some(13));
    assert_eq!(report.0["summary"]["unmeasured"], json!([]));
}

#[test]
fn children_are_counted_however_they_are_started() {
    let sandbox = Sandbox::new();
    for linking in ["", "-static"] {
        sandbox.run(&format!("gcc -O2 {linking} $SRC/step/spawn.c -o spawn"));
        assert_eq!(as_alone(&sandbox, "./spawn").calls("work"), Some(4));
    }
}

#[test]
fn a_thread_that_blocks_signals_keeps_its_mask_and_the_handlers() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -pthread $SRC/step/blocked.c -o prog");
    let report = as_alone(&sandbox, "./prog");
    assert_eq!(report.calls("count"), Some(4));
    assert!(has_module(&report, "libm.so"));
    let callers =
        report.0["arcs"].as_array().unwrap().iter().filter(|arc| arc["callee"] == "count");
    let callers: Vec<_> = callers.map(|arc| &arc["caller"]).collect();
    assert_eq!(callers, [&json!(null)], "the kernel calls a handler");
    assert_eq!(
        sandbox.run("arcprof step --function count ./prog").stdout,
        sandbox.run("./prog").stdout
    );
}

#[test]
fn restartable_sequences_are_restarted() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/step/rseq.c -o prog");
    assert_eq!(sandbox.run("./prog").stdout, "1\n");
    let report = as_alone(&sandbox, "./prog");
    assert_eq!(report.0["summary"]["unmeasured"], json!(["the rseq functions of prog"]));
    assert_eq!(report.calls("main"), Some(1));
}

#[test]
fn scripts_and_other_languages_run_as_alone() {
    if !has_tools(&["python3", "rustc"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let report = as_alone(&sandbox, "bash -c 'seq 1000 | sort -r | head -3'");
    assert!(["seq", "sort", "head"].iter().all(|name| has_module(&report, name)));
    sandbox.write(
        "script.py",
        "import hashlib, json, threading\n\
         work = lambda: print(hashlib.sha256(json.dumps([1] * 999).encode()).hexdigest())\n\
         threading.Thread(target=work).start()",
    );
    let python = sandbox.run("python3 -c 'import sys; print(sys.executable)'").stdout;
    as_alone(&sandbox, &format!("{} script.py", python.trim()));
    sandbox.run("rustc --edition 2021 $SRC/step/threads.rs");
    assert_eq!(as_alone(&sandbox, "./threads").calls("threads::main"), Some(1));
}

#[test]
fn node_finds_the_code_that_it_checks_unchanged() {
    if !has_tools(&["node"]) {
        return;
    }
    let report = as_alone(&Sandbox::new(), "node -p '6 * 7'");
    assert!(report.0["summary"]["unmeasured"].to_string().contains("V8's builtins"));
}

#[test]
fn code_that_cannot_be_counted_is_mentioned_only_if_it_ran() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -static $SRC/step/uncountable.c -o prog");
    for engine in ["", "--single-step"] {
        for (mode, expected) in
            [("clock", [true, false]), ("generate", [false, true]), ("map", [false; 2])]
        {
            let said = sandbox.run(&format!("arcprof step {engine} ./prog {mode}")).stderr;
            assert_eq!(
                ["vDSO", "JIT"].map(|word| said.contains(word)),
                expected,
                "{engine} {said}"
            );
        }
    }
}

#[test]
fn a_library_that_cannot_be_copied_still_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.c", "int value = 7; int get(void) { return value; }");
    sandbox.write("main.c", "int get(void); int main(void) { return get() - 7; }");
    sandbox.run(
        "gcc -O2 -shared -fno-pic -mcmodel=large -z notext lib.c -o libget.so
         gcc main.c -o prog -L. -lget -Wl,-rpath,$PWD",
    );
    sandbox.fails("arcprof step ./prog", 0, &["None of libget.so", "-fPIC", "--single-step"]);
    sandbox.fails("arcprof step --function get ./prog", 1, &["text relocations"]);
    for remedy in [
        "arcprof step --single-step --function get",
        "gcc -O2 -shared -fPIC lib.c -o libget.so; arcprof step",
    ] {
        sandbox.run(&format!("{remedy} ./prog"));
        assert_eq!(sandbox.report("").calls("get"), Some(1));
    }
}

#[test]
fn a_limit_on_address_space_has_a_remedy() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -static $SRC/step/flow.c -o flow");
    let limited = "--function is_odd sh -c 'ulimit -v 20000; exec ./flow'";
    sandbox.fails(&format!("arcprof step {limited}"), 1, &["ulimit -v", "--single-step"]);
    sandbox.run(&format!("arcprof step --single-step {limited}"));
    assert_eq!(sandbox.report("").calls("is_odd"), Some(11));
}
