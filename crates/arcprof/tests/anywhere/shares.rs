//! Shares are those that programs measure of themselves, and are of all the CPU time.

use super::rig::*;
use crate::support::*;

const PINNED: &str =
    "taskset -c $(grep Cpus_allowed_list /proc/self/status | grep -oE \"[0-9]+\" | head -1)";

/// The rounds must give some 3,000 samples, for chance to stay well below five points.
fn check_rounds(samplers: &[&str], pins: &[&str], arguments: &str) {
    let sandbox = built("rounds", "");
    for (sampler, pin) in samplers.iter().flat_map(|it| pins.iter().map(move |pin| (it, pin))) {
        let script = format!("{pin} arcprof record {sampler} -- ./rounds {arguments}");
        let measured = sandbox.run(&as_user(&script)).stdout;
        assert_true_shares(&sandbox.report(""), &measured, &script);
    }
}

#[test]
fn the_start_and_the_end_of_a_short_burst_count_alike() {
    check_rounds(&["--no-perf"], &[PINNED, ""], "bursts 5000");
}

#[test]
fn a_thread_for_each_request() {
    check_rounds(&samplers(), &[PINNED, ""], "threads 3000");
}

#[test]
fn a_recorder_that_is_preempted_favours_no_age_of_a_thread() {
    let [perf, _] = samplers()[..] else { return };
    let sandbox = built("rounds", "");
    sandbox.run("gcc -shared -fPIC $SRC/anywhere/preempted.c -o preempted.so");
    let script = format!("LD_PRELOAD=./preempted.so arcprof record {perf} ./rounds threads 3000");
    let measured = sandbox.run(&as_user(&script)).stdout;
    assert_true_shares(&sandbox.report(""), &measured, &script);
}

#[test]
fn a_process_for_each_request() {
    check_rounds(&samplers(), &[""], "processes 2000");
}

#[test]
fn a_plugin_that_is_written_over_keeps_the_names_of_each_build() {
    for flags in ["", "-DLARGE -Wl,--build-id=none"] {
        let sandbox = with_twins(flags);
        for sampler in samplers() {
            let script = format!("arcprof record {sampler} -- ./twins 4 'cp -p $0.so plugin.so'");
            let measured = sandbox.run(&format!("touch -r first.so other.so; {script}")).stdout;
            assert_true_shares(&sandbox.report(""), &measured, &format!("{flags} {sampler}"));
        }
    }
}

#[test]
fn kernel_time_that_may_not_be_sampled_stays_with_its_process() {
    let is_forbidden = setting("perf_event_paranoid") == Some(2);
    if !available(is_forbidden, "kernel.perf_event_paranoid=2") || !may_trace_others() {
        return;
    }
    let sandbox = built("stacks", "");
    sandbox.write("script", "echo ready; cat; dd if=/dev/urandom of=/dev/null bs=1M count=200 status=none; ./stacks leaf");
    let attached = |sampler| {
        let mut process = Background::until(&sandbox, &as_user("exec bash script"), "ready");
        let mut recorder = attach(&sandbox, sampler, &process);
        assert_eq!((process.finish(), recorder.finish()), (Some(0), Some(0)));
        sandbox.report("")
    };

    let report = attached("");
    let seconds = |row: &serde_json::Value| row["total_seconds"].as_f64().unwrap();
    let (cpu, missing) = (report.summary("cpu_seconds"), seconds(report.row("[not sampled]")));
    assert_near((report.summary("sampled_seconds") + missing) / cpu, 1.0, 0.02);
    let owners = sandbox.report("--by thread --focus 'not sampled'");
    assert_near(seconds(owners.row("dd")) / missing, 1.0, 0.15);
    let text = sandbox.run("arcprof report").stdout;
    assert!(text.contains("--focus 'not sampled'") && text.contains("CAP_PERFMON"), "{text}");
    assert!(text.contains("--no-perf") && !text.contains("longer run"), "{text}");

    let report = attached("--no-perf");
    let in_dd = seconds(sandbox.report("--by process").row("dd"));
    assert_near(seconds(report.row("read")) / in_dd, 1.0, 0.1);
}

#[test]
fn few_samples_are_put_down_to_their_true_cause() {
    let sandbox = Sandbox::new();
    sandbox.fails("arcprof record -- true", 0, &["longer run"]);
    let idle = sandbox.fails("arcprof record -- sleep 0.5", 0, &["--wall"]);
    assert!(!idle.stderr.contains("longer run"), "{idle:?}");
    sandbox.fails("arcprof record --wall -- sleep 0.5", 0, &["Waiting: ", "nanosleep"]);
    assert!(sandbox.report("--event wait").total("clock_nanosleep") > 0.0);
}
