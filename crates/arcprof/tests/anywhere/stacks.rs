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
fn a_stack_beyond_the_copy_is_marked_and_counted_and_gains_no_frame() {
    let [perf, _] = samplers()[..] else { return };
    let sandbox = built("stacks", "-fomit-frame-pointer");
    assert_eq!(hottest_stack(&sandbox, perf, "fat"), ["[cut stack]", "fat", "parent", "leaf"]);
    let report = sandbox.report("");
    assert_near(
        report.summary("cut_stacks") / report.summary("samples"),
        report.total("fat"),
        0.03,
    );
    assert!(sandbox.run("arcprof report").stdout.contains("--no-perf"));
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
