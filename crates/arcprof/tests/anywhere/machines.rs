//! Machines that are set up in unusual ways, as namespaces make them seem.

use super::rig::*;
use crate::support::*;

/// The script, run where the file at `path` seems to hold `value`.
fn pretending(path: &str, value: &str, script: &str) -> String {
    format!("echo {value} > value; unshare -m sh -ec 'mount --bind value {path}; {script}'")
}

#[test]
fn a_time_namespace_shifts_no_sample() {
    if !is_root()
        || !available(std::path::Path::new("/proc/self/ns/time").exists(), "time namespaces")
    {
        return;
    }
    let sandbox = built("stacks", "");
    for offset in [100_000, -10] {
        sandbox.run(&format!("unshare -T --monotonic={offset} -f arcprof record -- ./stacks leaf"));
        assert_seconds(&sandbox.report(""), "parent", 0.15);
        let timeline = sandbox.json("arcprof export --format firefox -o -");
        let times = timeline["threads"][0]["samples"]["time"].as_array().unwrap();
        assert!(times[0].as_f64().unwrap() < 5000.0, "{}", times[0]);
    }
}

#[test]
fn a_low_limit_of_the_kernel_lowers_the_default_rate() {
    if !is_root() {
        return;
    }
    let sandbox = built("stacks", "");
    let limited = |script| pretending("/proc/sys/kernel/perf_event_max_sample_rate", "500", script);
    sandbox.fails(&limited("arcprof record -- ./stacks leaf"), 0, &["max_sample_rate", "250 Hz"]);
    assert_seconds(&sandbox.report(""), "parent", 0.15);
    sandbox.fails(&limited("arcprof record -F 999 -- true"), 1, &["at most 500", "lower -F"]);
    sandbox.run(&limited("arcprof record -F 500 -- true"));
}

#[test]
fn an_offline_cpu_gets_no_buffer() {
    if is_root() {
        let script = r#"arcprof record -- sh -c "grep -c perf_event /proc/\$PPID/maps""#;
        let outcome =
            Sandbox::new().run(&pretending("/sys/devices/system/cpu/online", "0", script));
        assert_eq!(outcome.stdout, "1\n");
    }
}
