//! Stacks are whole, or else marked as cut, under both samplers.

use super::rig::*;
use crate::support::*;

const FRAME_POINTERS: &str = "-fno-omit-frame-pointer";

/// The names along the call tree's heaviest path, outermost first.
fn hottest_stack(sandbox: &Sandbox, sampler: &str, case: &str) -> Vec<String> {
    hottest_stack_of(sandbox, sampler, &format!("./stacks {case}"))
}

fn hottest_stack_of(sandbox: &Sandbox, sampler: &str, command: &str) -> Vec<String> {
    sandbox.run(&as_user(&format!("arcprof record {sampler} -- {command}")));
    let report = sandbox.report("--tree");
    let least = report.summary("samples") * 0.6;
    let nodes = report.0["tree"].as_array().unwrap().iter();
    let heavy = nodes.filter(|node| node["total_samples"].as_f64().unwrap() > least);
    heavy.map(|node| node["name"].as_str().unwrap().to_owned()).collect()
}

/// The stack is whole, and holds these frames one after another.
#[track_caller]
fn assert_whole(stack: &[String], frames: &[&str]) {
    assert_eq!(stack[0], "_start", "{stack:?}");
    assert!(stack.windows(frames.len()).any(|part| part == frames), "{stack:?}");
}

#[test]
fn through_leaves_libraries_the_vdso_and_signal_handlers() {
    for flags in ["", FRAME_POINTERS] {
        let sandbox = built("stacks", flags);
        for sampler in samplers() {
            let stack = |case| hottest_stack(&sandbox, sampler, case);
            assert_whole(&stack("leaf"), &["main", "parent", "leaf"]);
            assert_whole(&stack("memset"), &["main", "filler"]);
            assert_whole(&stack("vdso"), &["main", "clock_reader", "clock_gettime"]);
            assert!(sandbox.report("--by module").own("[vdso]") > 0.3);
            let handled = stack("signal");
            assert_whole(&handled, &["main", "interrupted"]);
            assert_whole(&handled, &["handler", "parent", "leaf"]);
        }
    }
}

#[test]
fn recursion_keeps_every_frame() {
    let sandbox = built("stacks", FRAME_POINTERS);
    for sampler in samplers() {
        for depth in [300, 1000] {
            let frames = [vec!["main"], vec!["deep"; depth + 1], vec!["parent", "leaf"]].concat();
            assert_whole(&hottest_stack(&sandbox, sampler, &format!("deep {depth}")), &frames);
        }
    }
}

#[test]
fn ptrace_needs_no_frame_pointers_however_large_the_stack() {
    let sandbox = built("stacks", "");
    let stack = |case| hottest_stack(&sandbox, "--no-perf", case);
    assert_whole(&stack("fat"), &["main", "fat", "parent", "leaf"]);
    assert_whole(&stack("altstack"), &["main", "interrupted"]);
    assert_eq!(stack("deep 10000").iter().filter(|name| *name == "deep").count(), 10_001);
}

#[test]
fn frame_pointers_lead_beyond_the_copy() {
    let sandbox = built("stacks", FRAME_POINTERS);
    assert_whole(
        &hottest_stack(&sandbox, samplers()[0], "fat"),
        &["main", "fat", "parent", "leaf"],
    );
    let in_thread = hottest_stack(&sandbox, samplers()[0], "fat-thread");
    assert_eq!(in_thread[2..], ["fat", "parent", "leaf"]);
    assert!(sandbox.report("").summary("cut_stacks") < 20.0);
}

#[test]
fn a_fiber_begins_where_it_was_made() {
    let sandbox = built("fiber", "");
    for sampler in samplers() {
        assert_eq!(hottest_stack_of(&sandbox, sampler, "./fiber")[1..], ["body", "heavy"]);
        assert!(sandbox.report("").summary("cut_stacks") < 10.0);
    }
}

#[test]
fn a_file_without_section_headers_is_unwound() {
    let sandbox = built("stacks", "-rdynamic");
    // Their offset, and their number with the index of their names.
    sandbox.run(
        "for at in 40 60; do printf '\\0\\0\\0\\0' | dd of=stacks bs=1 seek=$at conv=notrunc; done",
    );
    for sampler in samplers() {
        assert_whole(&hottest_stack(&sandbox, sampler, "leaf"), &["main", "parent", "leaf"]);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn musls_signal_handlers_lead_to_what_they_interrupt() {
    if has_tools(&["musl-gcc"]) {
        let sandbox = built("", "");
        sandbox.run("musl-gcc -O2 -static $SRC/anywhere/stacks.c -o stacks");
        let stack = hottest_stack(&sandbox, samplers()[0], "signal");
        let handler = stack.iter().position(|name| name == "handler").unwrap();
        assert_eq!(stack[handler - 2..handler], ["__restore_sigs", "__restore_rt"], "{stack:?}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn gos_stacks_lead_through_its_switches_to_the_goroutine() {
    if !has_tools(&["go"]) {
        return;
    }
    let sandbox = built("", "");
    sandbox.run("CC=gcc CGO_ENABLED=1 CGO_CFLAGS=\"-O2 -I$SRC/anywhere\" GOCACHE=$ROOT/target/tmp/go go build $SRC/anywhere/switches.go");
    for sampler in samplers() {
        sandbox.run(&as_user(&format!("arcprof record {sampler} -- ./switches")));
        let stacks = Stacks::of(&sandbox);
        for (callers, callee) in [
            (
                "main.main;main.middle;main._Cfunc_heavy.abi0;runtime.cgocall;runtime.asmcgocall",
                ";heavy",
            ),
            ("main.main;main.clock;time.Now;", "time.now"),
            ("runtime.gcBgMarkWorker;runtime.systemstack", "gcBgMarkWorker.func2"),
        ] {
            let whole = stacks.weight(|stack| stack.contains(callers) && stack.contains(callee));
            assert!(whole > stacks.weight(|it| it.contains(callee)) / 2, "{callee}: {stacks:#?}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_without_unwind_tables_is_passed_only_where_its_caller_is_certain() {
    let sandbox = built("bare", "");
    for sampler in samplers() {
        let stack = |case| hottest_stack_of(&sandbox, sampler, &format!("./bare {case}"));
        for case in ["leaf", "framed_leaf", "frameless_leaf"] {
            assert_whole(&stack(case), &["main", "driver", "framed", case]);
        }
        assert_eq!(stack("frameless"), ["[cut stack]", "frameless", "leaf"]);
        for case in ["shortcut_leaf", "littered_leaf"] {
            assert_eq!(stack(case), ["[cut stack]", case]);
        }
        assert!(!sandbox.run("arcprof report").stdout.contains("what the kernel copies"));
    }
}
