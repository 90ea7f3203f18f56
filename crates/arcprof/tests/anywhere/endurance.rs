//! Recordings that are long, wide, or ended by force.

use nix::sys::signal::Signal;

use super::rig::*;

#[test]
fn a_killed_recorder_leaves_a_profile_and_the_program_runs_on() {
    for sampler in samplers() {
        let sandbox = built("stacks", "");
        let program = "./stacks leaf; cat; ./stacks memset; echo survived";
        let script = format!("TMPDIR=$PWD exec arcprof record {sampler} -- sh -c '{program}'");
        let mut recorder = Background::start(&sandbox, &script);
        wait_until("a checkpoint is written", || {
            sandbox.try_run("arcprof report").stdout.contains("parent")
        });
        recorder.signal(Signal::SIGKILL);
        assert_eq!(recorder.finish(), None);
        recorder.read_until("survived");
        let report = sandbox.report("");
        assert!(report.total("parent") > 0.7);
        assert!(
            report.0["summary"]["warnings"].to_string().contains("unfinished"),
            "{}",
            report.0["summary"]
        );
    }
}

#[test]
fn a_full_disk_is_reported_at_once_and_keeps_what_was_written() {
    let sandbox = built("stacks", "");
    let program = "read line; for i in $(seq 200); do [ -e enough ] || ./stacks deep 200; done; echo survived";
    let script = format!("exec arcprof record --no-calls -- sh -c './stacks leaf; {program}' 2>&1");
    let mut recorder = Background::start(&sandbox, &script);
    wait_until("a checkpoint is written", || {
        sandbox.try_run("arcprof report").stdout.contains("parent")
    });
    // The next chunk is cut off in its middle.
    sandbox.run(&format!(
        "prlimit -p {} --fsize=$(($(stat -c %s arcprof.data) + 20))",
        recorder.0.id()
    ));
    drop(recorder.0.stdin.take());
    recorder.read_until("raise `ulimit -f`");
    sandbox.write("enough", "");
    recorder.read_until("survived");
    assert_eq!(recorder.finish(), Some(1));
    assert!(sandbox.report("").total("parent") > 0.7);
}

#[test]
fn thousands_of_short_processes_are_recorded_completely() {
    let sandbox = built("brief", "-static");
    for sampler in samplers() {
        let script = format!(
            "ulimit -n 200; arcprof record {sampler} -- sh -c 'seq 1500 | xargs -n 1 -P 4 ./brief'"
        );
        sandbox.run(&script);
        let report = sandbox.report("");
        if sampler != "--no-perf" {
            assert_eq!(report.summary("lost_samples"), 0.0);
        }
        // A sample inside `exec` has lost its program, which is not a cut.
        let folded = sandbox.run("arcprof export --format folded -o -").stdout;
        let mut cut = folded.lines().filter(|line| line.starts_with("[cut stack]"));
        assert_eq!(cut.find(|line| line.contains("briefly") || line.contains("];entry")), None);
        assert!(report.summary("cut_stacks") < report.summary("samples") / 20.0);
        assert!(report.find("[unknown]").is_none() || report.own("[unknown]") < 0.01);
        assert!(report.own("briefly") > 0.25);
        assert!(sandbox.report("--by process").rows().len() > 1000, "{sampler}");
    }
}

#[test]
fn sixty_four_busy_threads_lose_no_sample() {
    let sandbox = built("crowd", "");
    for sampler in samplers() {
        // With one share of a CPU in 65, the ptrace sampler takes a fifth of its samples, so chance
        // would leave a shorter thread without any.
        let seconds = if sampler == "--no-perf" { 0.12 } else { 0.03 };
        sandbox.run(&as_user(&format!("arcprof record {sampler} -- ./crowd 64 {seconds}")));
        let report = sandbox.report("");
        // Only perf events count their losses; with either sampler, a loss leaves time unsampled.
        assert!(sampler == "--no-perf" || report.summary("lost_samples") == 0.0);
        assert_seconds(&report, "busy", 64.0 * seconds);
        let sampled = sandbox.report("--by thread --focus busy");
        assert_eq!(sampled.rows().iter().filter(|row| row["self_samples"] != 0).count(), 64);
    }
}
