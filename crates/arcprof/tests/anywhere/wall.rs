//! Waiting time.

use super::rig::*;

#[test]
fn running_and_waiting_are_both_shown_and_kept_apart() {
    // With frame pointers, a waiting thread must be stopped to be unwound.
    for flags in ["", "-fno-omit-frame-pointer"] {
        let sandbox = built("waits", flags);
        let recorded = sandbox.run(&as_user("arcprof record --wall -- ./waits"));
        let switches: u32 = recorded.stdout.trim().parse().unwrap();
        assert!(switches < 50, "a thread is stopped once for a wait, not {switches} times");

        let (running, waiting) =
            (sandbox.report("--event cpu-clock"), sandbox.report("--event wait"));
        assert_seconds(&running, "worker", 0.2);
        assert_seconds(&waiting, "sleeper", 0.3);
        assert_seconds(&waiting, "poller", 0.2);
        assert!(running.total("sleeper") < 0.1 && waiting.total("worker") < 0.1);
        // It also waits while the poller waits for a CPU.
        assert!(waiting.row("joiner")["total_seconds"].as_f64() > Some(0.15));
        assert!(waiting.summary("cut_stacks") < 10.0);

        let both = sandbox.report("");
        assert_seconds(&both, "worker", 0.2);
        assert_seconds(&both, "sleeper", 0.3);
        let part = |name, part: &str| &both.row(name)[part]["total_seconds"];
        assert_eq!(*part("sleeper", "waiting"), waiting.row("sleeper")["total_seconds"]);
        assert_eq!(*part("worker", "running"), running.row("worker")["total_seconds"]);

        for text in [
            recorded.stderr,
            sandbox.run("arcprof report").stdout,
            sandbox.run("arcprof report --tree").stdout,
        ] {
            let (running, waiting) = text.split_once("Waiting: ").unwrap();
            assert!(running.contains("Running: ") && running.contains("worker"), "{text}");
            assert!(waiting.contains("clock_nanosleep"), "{text}");
        }
    }
}
