//! The ptrace sampler.

use super::rig::*;
use crate::support::*;

#[test]
fn a_container_without_perf_events_gets_every_thread_and_one_line_of_advice() {
    let sandbox = built("confine family", "");
    let outcome =
        sandbox.fails(&as_user("./confine perf arcprof record -- ./family"), 7, &["CAP_PERFMON"]);
    assert_eq!(outcome.stdout, "done\n");
    assert_eq!(outcome.stderr.lines().filter(|line| line.contains("ptrace")).count(), 1);
    assert_whole_family(&sandbox.report(""));
    assert_seconds(&sandbox.report("--by thread"), "veteran", 0.2);
    assert!(sandbox.run("arcprof report").stdout.contains("Sampling with ptrace"));
}

#[test]
fn what_cannot_be_sampled_does_not_start() {
    let sandbox = built("confine", "");
    let record = |arguments: &str| as_user(&format!("./confine {arguments} -- touch ran"));
    sandbox.fails(&record("both arcprof record"), 1, &["CAP_PERFMON", "CAP_SYS_PTRACE"]);
    sandbox.fails(&record("both arcprof record --wall"), 1, &["ptrace was refused"]);
    sandbox.fails(&record("perf arcprof record -e cpu-clock"), 1, &["perf_event_open was refused"]);
    sandbox.fails("arcprof record --no-perf -e cycles -- touch ran", 2, &["cannot be used with"]);
    sandbox.fails("arcprof record --duration 0 -- touch ran", 2, &["more than 0"]);
    sandbox.fails("arcprof record --delay soon -- touch ran", 2, &["seconds"]);
    sandbox.fails("arcprof record", 2, &["COMMAND"]);
    assert!(sandbox.files("ran").is_empty() && sandbox.files("arcprof.data").is_empty());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn system_calls_signals_and_job_control_behave_as_untraced() {
    let sandbox = built("undisturbed", "-fno-omit-frame-pointer");
    for mode in ["--no-perf", "--wall"] {
        let outcome =
            sandbox.run(&as_user(&format!("arcprof record -F 5000 {mode} -- ./undisturbed")));
        assert_eq!(outcome.stdout, "undisturbed\n");
        assert!(sandbox.report("").total("long_transfers") > 0.02);
    }
}

#[test]
fn a_crash_keeps_its_status_and_its_profile() {
    let sandbox = built("stacks", "");
    sandbox.fails(
        "arcprof record --no-perf -- sh -c './stacks leaf; kill -SEGV $$'",
        139,
        &["SIGSEGV"],
    );
    assert_seconds(&sandbox.report(""), "parent", 0.15);
}

#[test]
fn libraries_that_share_an_address_keep_their_own_time() {
    let sandbox = with_twins("");
    let measured = sandbox.run("arcprof record --no-perf -- ./twins 40").stdout;
    assert_true_shares(&sandbox.report(""), &measured, "");
}

#[test]
fn a_daemon_that_outlives_the_command_is_always_noticed() {
    let sandbox = Sandbox::new();
    for _ in 0..15 {
        sandbox.fails(
            "arcprof record --no-perf -- sh -c 'sleep 5 &' >log 2>&1; cat log >&2",
            0,
            &["still running"],
        );
    }
}

#[test]
fn a_child_whose_exit_is_lost_is_not_taken_for_a_daemon() {
    if samplers().len() == 2 {
        let sandbox = built("lost_exit", "");
        sandbox.run(&as_user("arcprof record -q -F 5000 -- ./lost_exit"));
        let report = sandbox.run("arcprof report").stdout;
        assert!(report.contains("! Lost samples") && !report.contains("still running"), "{report}");
    }
}

#[test]
fn calls_count_once_although_the_first_sample_comes_late() {
    let sandbox = built("phases", "-pg");
    sandbox.fails("arcprof record --no-perf -F 40 -- ./phases", 4, &[]);
    let report = sandbox.report("");
    assert_eq!(
        ["early", "middle", "late"].map(|name| report.calls(name)),
        [100, 200, 300].map(Some)
    );
}

#[test]
fn a_static_program_is_sampled() {
    let sandbox = built("stacks", "-static");
    sandbox.run(&as_user("arcprof record --no-perf -- ./stacks leaf"));
    assert!(sandbox.report("").total("main") > 0.8);
}

#[test]
fn sqlite_has_the_same_profile_under_both_samplers() {
    let Some(workloads) = workloads() else { return };
    let sandbox = Sandbox::new();
    let sqlite = workloads.join("plain/sqlite");
    let reports = samplers().into_iter().map(|sampler| {
        sandbox.run(&format!("arcprof record {sampler} -- '{}' 500000", sqlite.display()));
        sandbox.report("")
    });
    let reports: Vec<_> = reports.collect();
    let (perf, traced) = (&reports[0], &reports[reports.len() - 1]);
    assert!(traced.total("main") > 0.9);
    let own_code = perf.rows().iter().filter(|row| row["module"] != "[kernel]");
    for name in own_code.take(5).map(|row| row["name"].as_str().unwrap()) {
        assert_near(traced.own(name), perf.own(name), 0.1);
    }
}
