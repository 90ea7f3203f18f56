//! The aarch64 binary and its runtime, under qemu-user. `scripts/test-aarch64` runs these.

mod support;

use support::*;

const PRELUDE: &str = r#"
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    cc() { aarch64-linux-gnu-gcc -O2 -g -pthread "$@"; }
    arcprof() { qemu-aarch64 "$ARCPROF_AARCH64" "$@"; }
"#;

#[track_caller]
fn run(sandbox: &Sandbox, script: &str) -> Outcome {
    sandbox.run(&format!("{PRELUDE}{script}"))
}

#[track_caller]
fn report(sandbox: &Sandbox, arguments: &str) -> Report {
    Report(sandbox.json(&format!("{PRELUDE}arcprof report --json {arguments}")))
}

#[track_caller]
fn assert_exact_calls(sandbox: &Sandbox) {
    // glibc's runtime, had it stayed in charge, would have written 100 Hz.
    assert!(run(sandbox, "arcprof report gmon.out -x prog").stdout.contains("at 1000 Hz"));
    let report = report(sandbox, "gmon.out -x prog");
    for name in ["integers", "vectors", "indirect", "variadic"] {
        assert_eq!(report.arc("main", name), Some(3), "{name}");
    }
    assert_eq!(report.arc("worker", "tick"), Some(400_000));
    assert_eq!(report.arc("handler", "tick"), Some(10));
}

#[test]
#[ignore = "scripts/test-aarch64 runs it"]
fn the_preloaded_runtime_counts_exactly_and_harms_no_argument() {
    for flags in ["", "-no-pie", "-O0", "-mbranch-protection=standard"] {
        let sandbox = Sandbox::new();
        run(
            &sandbox,
            &format!(
                "cc -pg {flags} $SRC/aarch64/calls.c -o prog
            qemu-aarch64 -E LD_PRELOAD=$(arcprof runtime shared) ./prog"
            ),
        );
        assert_exact_calls(&sandbox);
    }
}

#[test]
#[ignore = "scripts/test-aarch64 runs it"]
fn the_linked_runtime_counts_exactly() {
    for flags in ["", "-static"] {
        let sandbox = Sandbox::new();
        run(
            &sandbox,
            &format!(
                "cc -pg -c $SRC/aarch64/calls.c
            cc {flags} calls.o $(arcprof runtime object) -o prog
            qemu-aarch64 ./prog"
            ),
        );
        assert_exact_calls(&sandbox);
    }
}

#[test]
#[ignore = "scripts/test-aarch64 runs it"]
fn a_library_profiles_itself_even_if_its_host_is_killed() {
    for (ending, profile) in [("", "gmon.out.*.libwork.so"), ("killed || true", "gmon.out.*.live")]
    {
        let sandbox = Sandbox::new();
        run(
            &sandbox,
            &format!(
                "cc -pg -fPIC -c $SRC/aarch64/library.c
            cc -shared library.o $(arcprof runtime object) -o libwork.so
            cc $SRC/aarch64/host.c -o host
            qemu-aarch64 ./host {ending}"
            ),
        );
        let report = report(&sandbox, &format!("{profile} -x libwork.so"));
        assert_eq!(
            (report.arc("work", "light"), report.arc("work", "heavy")),
            (Some(15), Some(15))
        );
        assert_near(report.own("heavy") / (report.own("heavy") + report.own("light")), 0.75, 0.15);
        assert!(report.summary("sampled_seconds") > 0.3);
    }
}

#[test]
#[ignore = "scripts/test-aarch64 runs it"]
fn record_explains_that_the_emulator_has_no_sampler() {
    let sandbox = Sandbox::new();
    sandbox.fails(&format!("{PRELUDE}arcprof record -- touch ran"), 1, &["no way to sample"]);
    assert!(sandbox.files("ran").is_empty());
}
