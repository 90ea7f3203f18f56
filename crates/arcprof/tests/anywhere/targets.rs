//! Lists of processes, single threads, periods, and commands that only say for how long.

use super::attach::Cgroup;
use super::rig::*;
use crate::support::*;

/// Wide enough for a starved machine, and still neither half nor twice as much.
#[track_caller]
fn assert_about(report: &Report, name: &str, seconds: f64) {
    assert_near(report.row(name)["total_seconds"].as_f64().unwrap(), seconds, seconds * 0.45);
}

fn record(sandbox: &Sandbox, arguments: &str) -> Background {
    let script = format!("exec arcprof record {arguments} 2>&1");
    Background::until(sandbox, &as_user(&script), "Recording")
}

#[test]
fn each_process_of_a_list_is_sampled_once_with_its_children_until_the_last_ends() {
    let sandbox = built("pair", "");
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let ((mut one, [a, _, child]), (mut other, [b, ..])) = (pair(&sandbox), pair(&sandbox));
        let mut recorder = record(&sandbox, &format!("{sampler} -p {child},{a},{b} -p {a}"));
        assert_eq!((one.finish(), other.finish(), recorder.finish()), (Some(5), Some(5), Some(0)));
        let report = sandbox.report("");
        ["left", "right", "in_child"].iter().for_each(|name| assert_about(&report, name, 0.2));
        assert_near(report.summary("cpu_seconds"), 0.6, 0.15);
        assert_about(&sandbox.report(&format!("--process {b}")), "left", 0.1);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn calls_are_counted_and_probed_in_each_process_of_a_list() {
    let sandbox = built("pair", "");
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let ((mut one, [a, ..]), (mut other, [b, ..])) = (pair(&sandbox), pair(&sandbox));
        let mut recorder =
            record(&sandbox, &format!("{sampler} --calls --probe left%return -p {a},{b}"));
        assert_eq!((other.finish(), one.finish(), recorder.finish()), (Some(5), Some(5), Some(0)));
        let report = sandbox.report("");
        assert_eq!(["left", "right", "in_child"].map(|name| report.calls(name)), [Some(2); 3]);
        assert_eq!(report.0["probes"][0]["calls"], 2);
        assert_eq!(sandbox.report(&format!("--process {a}")).0["probes"][0]["calls"], 1);
    }
    for backend in ["patch", "ptrace"].into_iter().filter(|_| may_trace_others()) {
        let ((mut one, [a, ..]), (mut other, [b, ..])) = (pair(&sandbox), pair(&sandbox));
        let script =
            format!("exec arcprof probe --backend {backend} -o hits -p {a},{b} right 2>&1");
        let mut prober = Background::until(&sandbox, &as_user(&script), "probing");
        assert_eq!((one.finish(), other.finish(), prober.finish()), (Some(5), Some(5), Some(0)));
        assert_eq!(sandbox.run("grep -c right hits").stdout, "2\n", "{backend}");
    }
}

#[test]
fn a_thread_is_sampled_without_the_others() {
    let sandbox = built("pair", "");
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let (mut process, [_, second, _]) = pair(&sandbox);
        let mut recorder = record(&sandbox, &format!("{sampler} -t {second}"));
        assert_eq!((process.finish(), recorder.finish()), (Some(5), Some(0)));
        let report = sandbox.report("");
        assert_about(&report, "right", 0.1);
        assert_eq!((report.find("left"), report.find("in_child")), (None, None));
        assert_near(report.summary("cpu_seconds"), 0.1, 0.05);
    }
    sandbox.fails("arcprof record -t 2000000000", 1, &["no thread 2000000000"]);
    sandbox.fails("arcprof record --calls -t 2000000000", 2, &["cannot be used with"]);
}

#[test]
fn a_command_beside_a_process_ends_the_recording_and_is_not_in_it() {
    let sandbox = built("pair family", "");
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let (mut process, [pid, ..]) = pair(&sandbox);
        let record = format!("arcprof record {sampler} -p {pid}");
        let outcome = sandbox.fails(&as_user(&format!("{record} -- ./family")), 7, &[]);
        assert_eq!(outcome.stdout, "done\n");
        let report = sandbox.report("");
        assert!(report.find("in_main").is_none() && report.summary("wall_seconds") > 0.4);
        let top = format!("arcprof top --batch {sampler} -p {pid} -- false");
        sandbox.fails(&as_user(&top), 1, &[]);
        sandbox.fails(&as_user(&format!("{record} -- ./missing")), 1, &["cannot run ./missing"]);

        // When the process ends first, the command is ended too.
        let script = format!(r#"exec {record} -q -- sh -c "echo started; exec sleep 1000""#);
        let mut recorder = Background::until(&sandbox, &as_user(&script), "started");
        assert_eq!((process.finish(), recorder.finish()), (Some(5), Some(0)));
        assert_about(&sandbox.report(""), "left", 0.1);
    }
}

#[test]
fn a_cgroup_is_sampled_and_counted_for_as_long_as_a_command_runs() {
    let cgroup = is_root().then(|| Cgroup::new("timed")).flatten();
    if !available(cgroup.is_some(), "a cgroup of its own") {
        return;
    }
    let (sandbox, folder) = (built("pair family", ""), cgroup.as_ref().unwrap().0.display());
    sandbox.write("script", format!("./family; echo $$ > {folder}/cgroup.procs; exec ./pair 3000"));
    sandbox.fails(&format!("arcprof record -g --cgroup {folder} -- sh script </dev/null"), 5, &[]);
    let report = sandbox.report("");
    assert_about(&report, "left", 0.1);
    assert!(report.find("in_main").is_none());

    let stat = format!("arcprof stat -x, -e faults --cgroup {folder} -- sh script </dev/null");
    let counts = sandbox.fails(&stat, 5, &[",faults,"]).stderr;
    assert_near(counts.split(',').next().unwrap().parse().unwrap(), 3200.0, 200.0);
}

#[test]
fn a_period_or_the_highest_rate_sets_how_often_samples_are_taken() {
    let sandbox = built("pair", "");
    let record = |flags: &str| {
        sandbox.fails(&format!("arcprof record {flags} ./pair 20000 </dev/null"), 5, &[]).stderr
    };
    assert!(record("-g --call-graph dwarf,16384 -c 4000000").contains("at 250 Hz"));
    assert_about(&sandbox.report(""), "left", 0.1);
    let highest = setting("perf_event_max_sample_rate").unwrap_or(i32::MAX).min(10_000);
    assert!(record("-F max").contains(&format!("at {highest} Hz")));
    sandbox.fails("arcprof record -c 100 true", 1, &["nanoseconds", "-e"]);

    if samplers().len() == 2 {
        record("-e faults -c 50");
        let report = sandbox.report("");
        let figure = |field: &str| report.row("touch")[field].as_f64().unwrap();
        assert_eq!(figure("self_value"), 50.0 * figure("self_samples"));
        assert_near(figure("self_value") + 50.0 * report.summary("lost_samples"), 20_000.0, 4000.0);
    }
}
