//! A program behaves under each user of ptrace as it does alone.
#![cfg(target_arch = "x86_64")]

mod support;

use support::Sandbox;

const SAMPLER: &str = "arcprof record -q --no-perf -o out --";
const PROBE: &str = "arcprof probe --backend ptrace mark -o out --";
const STEP: &str = "arcprof step -q --function mark -o out --";
const SINGLE_STEP: &str = "arcprof step -q --single-step --function mark -o out --";
const WALL: &str = "arcprof record -q --wall --no-perf -o out --";

fn build(name: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O1 -g -w -pthread {flags} $SRC/tracer/{name}.c -o prog -ldl"));
    sandbox
}

#[track_caller]
fn is_ok_under(sandbox: &Sandbox, commands: &[&str]) {
    for command in [""].iter().chain(commands) {
        assert_eq!(
            sandbox.run(&format!("rm -f out; {command} ./prog")).stdout,
            "ok\n",
            "{command}"
        );
    }
}

#[test]
fn waits_time_out_while_ignored_signals_keep_coming() {
    is_ok_under(&build("timeouts", ""), &[SAMPLER, WALL, PROBE, STEP, SINGLE_STEP]);
}

#[test]
fn transfers_are_whole_while_ignored_signals_keep_coming() {
    is_ok_under(&build("transfers", ""), &[SAMPLER, WALL, PROBE, STEP, SINGLE_STEP]);
}

#[test]
fn a_handler_ends_a_wait_although_an_ignored_signal_comes_at_its_return() {
    is_ok_under(&build("handled", ""), &[SAMPLER, PROBE]);
}

#[test]
fn leak_sanitizer_finds_leaks_and_nothing_else() {
    for flags in ["-fsanitize=address", "-fsanitize=address -static-libasan", "-fsanitize=leak"] {
        let sandbox = build("leaks", flags);
        is_ok_under(&sandbox, &[SAMPLER, PROBE, STEP]);
        assert_eq!(sandbox.report("out").calls("mark"), Some(2));
        let code = sandbox.try_run("./prog leak").code;
        for command in [SAMPLER, PROBE, STEP] {
            let script = format!("rm out; {command} ./prog leak");
            sandbox.fails(&script, code, &["77 byte(s) leaked in 1 allocation"]);
        }
    }
}

#[test]
fn traps_leave_the_handling_of_sigtrap_as_it_was() {
    is_ok_under(&build("blocked_trap", ""), &[PROBE, "arcprof probe mark -o out --", STEP]);
}

#[test]
fn each_of_many_plugins_is_followed() {
    let sandbox = build("plugins", "");
    sandbox.run(
        "gcc -O1 -g -DPLUGIN -shared -fPIC $SRC/tracer/plugins.c -o plugin.so
         for i in $(seq 0 99); do cp plugin.so p$i.so; done",
    );
    let in_plugins = |field: &str| -> f64 {
        let report = sandbox.report("out");
        let rows = report.rows().iter().filter(|row| row["name"] == "mark");
        rows.map(|row| row[field].as_f64().unwrap()).sum()
    };
    is_ok_under(&sandbox, &[PROBE]);
    assert_eq!(sandbox.run("grep -c mark out").stdout, "100\n");
    is_ok_under(&sandbox, &[STEP]);
    assert_eq!(in_plugins("calls"), 100.0);
    is_ok_under(&sandbox, &[SAMPLER]);
    assert!(in_plugins("self_samples") > sandbox.report("out").summary("samples") / 2.0);
}

#[test]
fn no_system_call_is_injected_that_a_seccomp_filter_forbids() {
    let sandbox = build("sandboxed", "-static");
    is_ok_under(&sandbox, &[PROBE, SINGLE_STEP]);
    if support::is_root() {
        let unprivileged = format!("setpriv --bounding-set -sys_admin {PROBE}");
        is_ok_under(&sandbox, &[&unprivileged]);
    }
}

#[test]
fn the_program_outlives_a_sigkill_of_arcprof() {
    let sandbox = build("orphan", "");
    for command in [SAMPLER, PROBE, "arcprof probe mark -o out --", STEP] {
        // `cat` ends when the last process that has the pipe does.
        let script = format!(
            "rm -f out; ( (export VICTIM=$BASHPID; exec {command} ./prog) || true) 2>&1 | cat"
        );
        assert!(sandbox.run(&script).stdout.lines().any(|line| line == "ok"), "{command}");
    }
    assert!(sandbox.files("out").is_empty() && sandbox.files(".arcprof").is_empty());
}

#[test]
fn libraries_are_followed_with_the_runtime_at_the_loaders_hook() {
    let sandbox = build("plugins", "-pg");
    sandbox.run(
        "gcc -O1 -g -pg -DPLUGIN -shared -fPIC $SRC/tracer/plugins.c -o plugin.so
         for i in $(seq 0 99); do cp plugin.so p$i.so; done",
    );
    is_ok_under(&sandbox, &[&format!("{PROBE} env LD_PRELOAD=$(arcprof runtime shared)")]);
    assert_eq!(sandbox.run("grep -c mark out").stdout, "100\n");
}
