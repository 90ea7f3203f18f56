//! Generated code has the name that its compiler had given it at the time.
#![cfg(target_arch = "x86_64")]

use super::rig::*;
use crate::support::*;

/// Removes the lists that `compiler` has printed.
fn record(sandbox: &Sandbox, command: &str) -> Stacks {
    sandbox.run(&format!("arcprof record {command} >lists; xargs rm -f <lists"));
    Stacks::of(sandbox)
}

/// Code is never named wrongly, and mostly without doubt.
#[track_caller]
fn assert_phases(stacks: &Stacks, context: &str) {
    for (phase, right, wrong) in [("one", "first", "second"), ("two", "second", "first")] {
        let of = |name| stacks.weight(|it| it.contains(&format!("main;phase_{phase};{name}")));
        assert!(of(wrong) == 0 && of(right) > of("") / 2, "{context}: {stacks:?}");
    }
}

#[test]
fn replaced_code_and_late_lists_are_named_rightly() {
    let sandbox = built("compiler", "");
    for how in ["map", "late map", "fork map", "dump", "buffered dump"] {
        assert_phases(&record(&sandbox, &format!("-- ./compiler '{how}'")), how);
    }
    assert_phases(&record(&sandbox, "--no-perf -- ./compiler dump"), "ptrace");
}

#[test]
fn names_that_cannot_be_told_apart_are_both_given() {
    let stacks = record(&built("compiler", ""), "-- ./compiler 'buffered map'");
    let of = |name: &str| stacks.weight(|stack| stack.ends_with(name));
    assert!(of("phase_one;[first or second]") > 0, "{stacks:?}");
    assert_eq!(of("phase_one;second") + of("phase_two;first"), 0);
}

#[test]
fn trampolines_without_frame_pointers_are_passed() {
    let sandbox = built("compiler", "");
    for sampler in samplers() {
        let stacks = record(&sandbox, &format!("{sampler} -- ./compiler trampoline"));
        let whole =
            stacks.weight(|it| it.starts_with("_start") && it.contains("main;first;evaluate"));
        assert!(whole > stacks.weight(|_| true) / 2, "{stacks:?}");
    }
}

#[test]
fn a_container_gives_its_lists_and_debug_files_although_it_has_ended() {
    let sandbox = built("compiler", "-static");
    if !available(sandbox.try_run("unshare -rmpf true").code == 0, "namespaces") {
        return;
    }
    sandbox.run("objcopy --only-keep-debug compiler hidden; strip compiler");
    sandbox.write(
        "enter",
        r#"id=$(readelf -n compiler | awk '/Build ID/ { print $3 }')
        mount -t tmpfs none /usr/lib/debug
        mkdir -p /usr/lib/debug/.build-id/${id:0:2}
        cp hidden /usr/lib/debug/.build-id/${id:0:2}/${id:2}.debug
        cp compiler /usr/lib/debug
        mount -t tmpfs none /tmp
        exec /usr/lib/debug/compiler 'late map' >/dev/null"#,
    );
    assert_phases(&record(&sandbox, "-- unshare -rmpf bash -e enter"), "");
}

#[test]
fn node_is_named_with_either_flag_and_the_report_tells_of_them() {
    if !has_tools(&["node"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.js",
        "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        while (process.cpuUsage().user < 500000) fib(25);
        console.log(`/tmp/perf-${process.pid}.map`);",
    );
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let stacks = record(&sandbox, &format!("-- node {flag} app.js"));
        let named = stacks.weight(|it| it.starts_with("_start") && it.contains("fib "));
        assert!(named > stacks.weight(|_| true) / 4, "{flag}: {stacks:?}");
    }
    record(&sandbox, "-- node app.js");
    assert!(sandbox.run("arcprof report").stdout.contains("--perf-basic-prof"));
}
