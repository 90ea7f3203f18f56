//! What a profile says about its run: where and when, whose processes, and what is lacking.

mod support;

use std::time::SystemTime;

use serde_json::{Value, json};
use support::*;

fn with_program(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -g {flags} $SRC/perf/shares.c -o prog"));
    sandbox
}

/// Runs a script that writes `out`, and checks what that says about `prog 'é b'`.
fn assert_facts(sandbox: &Sandbox, script: &str) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = now();
    sandbox.run(&format!("rm -f out; {script}"));
    let report = sandbox.report("out --by process");
    assert!((before..now()).contains(&report.summary("started_unix_seconds")), "{script}");
    assert_eq!(report.0["summary"]["host"], sandbox.run("uname -n").stdout.trim());
    assert_eq!(report.row("prog")["command_line"], "./prog 'é b'", "{script}");
}

#[test]
fn a_run_has_its_start_its_host_and_the_command_line_of_each_process() {
    let sandbox = with_program("");
    for command in ["record", "record --no-perf", "step"] {
        assert_facts(
            &sandbox,
            &format!("arcprof {command} -o out -- sh -c './prog \"é b\"; true'"),
        );
    }
    let perf = "perf record -q -N --no-bpf-event -k monotonic -e cpu-clock -o out";
    if available(sandbox.try_run(&format!("{perf} true")).code == 0, "a perf that may record") {
        assert_facts(&sandbox, &format!("{perf} ./prog 'é b'"));
    }
}

fn caveats(sandbox: &Sandbox, arguments: &str, field: &str) -> Vec<Value> {
    let report = sandbox.report(arguments);
    report.0["summary"]["caveats"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn json_has_every_line_that_the_text_marks() {
    let sandbox = Sandbox::new();
    // Half a second, however fast the machine: more samples than none, and fewer than enough.
    let source = "#include <time.h>\nint main() { while (clock() < 500000) for (volatile int i = 0; i < 1000000; i++); }";
    sandbox.write("prog.c", source);
    sandbox.run("gcc -O2 -s prog.c -o prog; arcprof record --no-perf -F 50 -- ./prog");
    let text = sandbox.run("arcprof report --ignore nothing").stdout;
    let marked: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("! ")).collect();
    assert_eq!(caveats(&sandbox, "--ignore nothing", "message"), marked);
    let kinds = caveats(&sandbox, "--ignore nothing", "kind");
    for kind in ["few_samples", "no_symbols", "ptrace", "filtered"] {
        assert!(kinds.contains(&kind.into()), "{kinds:?}");
    }
}

#[test]
fn a_module_that_is_named_later_leaves_the_list_of_the_nameless() {
    let sandbox = with_program("");
    sandbox.run("arcprof record -- ./prog");
    let mut profile = read(&sandbox, "arcprof.data");
    let program = profile.modules.rows().iter().find(|it| it.name() == "prog").unwrap();
    let paths = vec![program.path.display().to_string(), "/lib/gone.so".into()];
    profile.run.caveats = vec![arcprof_profile::Caveat::NoNames { paths, reason: "lost".into() }];
    sandbox.write("arcprof.data", arcprof_profile::formats::native::write(&profile).unwrap());
    let warnings = |arguments| sandbox.report(arguments).0["summary"]["warnings"].clone();
    assert_eq!(warnings(""), json!(["Each of 2 modules (prog, gone.so) has no names: lost."]));
    assert_eq!(warnings("-x prog"), json!(["/lib/gone.so has no names: lost."]));
}

fn read(sandbox: &Sandbox, name: &str) -> arcprof_profile::Profile {
    arcprof_profile::formats::native::read(&std::fs::read(sandbox.path(name)).unwrap()).unwrap()
}

#[test]
fn the_lack_of_call_counts_has_its_true_remedy() {
    let sandbox = Sandbox::new();
    for (script, remedy) in [
        ("arcprof record -- true", "record with --calls"),
        ("arcprof record --no-calls -- true", "instead of --no-calls"),
        (
            "sleep 60 & trap 'kill $!' EXIT; arcprof record -p $! --duration 0.1",
            "record with --calls",
        ),
    ] {
        let text = sandbox.run(&format!("{script}; arcprof report")).stdout;
        assert!(text.contains(remedy), "{text}");
    }
}
