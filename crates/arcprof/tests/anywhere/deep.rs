//! Stacks that the kernel's copy does not hold are whole by default, and the program is unharmed.
#![cfg(target_arch = "x86_64")]

use nix::sys::signal::Signal;

use super::rig::*;
use crate::support::*;

fn outgrown() -> Option<Sandbox> {
    (samplers().len() == 2).then(|| built("outgrown", ""))
}

/// Nearly all that is sampled in `leaf` has a whole stack with these frames, and the rest is cut.
#[track_caller]
fn assert_below(stacks: &Stacks, frames: &str, leaf: &str) {
    let right = stacks.weight(|stack| stack.contains(frames) && stack.contains(leaf));
    let cut = stacks.weight(|stack| stack.starts_with("[cut stack]") && stack.contains(leaf));
    assert_eq!(right + cut, stacks.weight(|stack| stack.contains(leaf)), "{leaf}: {stacks:?}");
    assert!(right > 0 && cut <= right / 20, "{leaf}: {right} are whole and {cut} cut");
}

#[test]
fn callers_that_share_a_recursion_are_never_confused() {
    let Some(sandbox) = outgrown() else { return };
    for case in ["shared", "blocked"] {
        sandbox.run(&as_user(&format!("arcprof record -- ./outgrown {case}")));
        let stacks = Stacks::of(&sandbox);
        for job in ["a", "b"] {
            let frames = format!("main;jobs;job_{job};{}leaf", "descend;".repeat(101));
            assert_below(&stacks, &frames, &format!("leaf_{job}"));
        }
        assert_seconds(&sandbox.report(""), "jobs", 0.4);
    }
}

#[test]
fn untouched_buffers_and_other_stacks_are_passed() {
    let Some(sandbox) = outgrown() else { return };
    sandbox.run(&as_user("arcprof record -- ./outgrown untouched"));
    assert_below(&Stacks::of(&sandbox), "start_thread;untouched;", "leaf_a");
    sandbox.run(&as_user("arcprof record -- ./outgrown altstack"));
    assert_below(&Stacks::of(&sandbox), "main;interrupted;", "handler;leaf_a");
}

#[test]
fn threads_that_live_for_less_than_a_period_get_their_shares() {
    let Some(sandbox) = outgrown() else { return };
    sandbox.run(&as_user("arcprof record -- ./outgrown threads"));
    assert_below(&Stacks::of(&sandbox), "start_thread;brief;job_b;", "leaf_b");
    let report = sandbox.report("");
    assert_near(report.total("job_a") / report.total("brief"), 0.25, 0.15);
}

#[test]
fn samples_in_the_kernel_get_their_callers_too() {
    let Some(sandbox) = outgrown().filter(|_| is_root()) else { return };
    sandbox.run("arcprof record -- ./outgrown kernel");
    assert_below(&Stacks::of(&sandbox), "main;descend;", "descend;reader");
    assert!(sandbox.report("--by module --focus reader").own("[kernel]") > 0.3);
}

#[test]
fn a_program_with_shallow_stacks_is_not_traced() {
    if samplers().len() == 2 {
        built("outgrown", "-static").run(&as_user("arcprof record -- ./outgrown shallow"));
    }
}

#[test]
fn system_calls_signals_and_job_control_behave_as_untraced() {
    if samplers().len() == 2 {
        let sandbox = built("undisturbed", "");
        sandbox.run("gcc -O2 -DAROUND_MAIN -c -x c $SRC/anywhere/outgrow.h -o outgrow.o");
        sandbox.run("gcc -O2 -pthread $SRC/anywhere/undisturbed.c outgrow.o -o undisturbed");
        let script = "arcprof record -F 5000 -o $UID.data -- ./undisturbed";
        for script in [script.to_owned(), as_user(script)] {
            assert_eq!(sandbox.run(&script).stdout, "undisturbed\n");
        }
    }
}

#[test]
fn children_and_new_programs_are_free_and_keep_their_privileges() {
    let Some(sandbox) = outgrown() else { return };
    let status = "arcprof record -- ./outgrown exec /bin/grep TracerPid /proc/self/status";
    assert_eq!(sandbox.run(&as_user(status)).stdout, "TracerPid:\t0\n");
    sandbox.fails(&as_user("arcprof record -- ./outgrown exec /bin/sh -c \"exit 7\""), 7, &[]);
    if is_root() {
        sandbox.run("cp /usr/bin/id .; chown 1 id; chmod 4755 id");
        let alone = sandbox.run(&as_user("./id -u")).stdout;
        assert_eq!(sandbox.run(&as_user("arcprof record ./outgrown exec ./id -u")).stdout, alone);
    }
}

#[test]
fn an_exec_while_its_threads_are_being_seized_goes_through() {
    let Some(sandbox) = outgrown() else { return };
    sandbox.run("timeout -s KILL 100 arcprof record -- ./outgrown race 400");
    assert!(sandbox.report("").total("race") > 0.1);
}

#[test]
fn calls_are_counted_across_an_exec() {
    let Some(sandbox) = outgrown() else { return };
    sandbox.run(&as_user("arcprof record --calls -- ./outgrown exec ./outgrown shared"));
    let report = sandbox.report("");
    assert_eq!([report.calls("outgrow"), report.calls("jobs")], [Some(2), Some(1)]);
    assert_eq!(report.calls("descend"), report.calls("job_a").map(|calls| 202 * calls));
}

#[test]
fn a_process_survives_however_the_recorder_ends() {
    let Some(sandbox) = outgrown().filter(|_| may_trace_others()) else { return };
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut server = Background::until(&sandbox, &as_user("exec ./outgrown server"), "ready");
        let mut recorder = attach(&sandbox, "", &server);
        server.read_until("stopped");
        recorder.signal(signal);
        recorder.finish();
        drop(server.0.stdin.take());
        server.read_until("survived");
        assert_eq!(server.finish(), Some(0));
    }
}

#[test]
fn a_stack_that_cannot_be_read_is_marked_and_counted_and_gains_no_frame() {
    if samplers().len() == 2 {
        let sandbox = built("stacks confine", "");
        sandbox.run(&as_user("./confine ptrace arcprof record -- ./stacks fat"));
        let stacks = Stacks::of(&sandbox);
        let cut = stacks.weight(|stack| stack.starts_with("[cut stack];fat;parent"));
        assert!(cut > 0 && cut == stacks.weight(|stack| stack.contains("parent")), "{stacks:?}");
        assert!(sandbox.run("arcprof report").stdout.contains("ptrace was refused"));
    }
}
