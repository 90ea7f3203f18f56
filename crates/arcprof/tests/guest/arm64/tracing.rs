//! A program behaves under each user of ptrace as it does alone.

use super::{LATEST, built, read};
use crate::support::Machine;

#[test]
fn transfers_handlers_and_leak_checks_are_undisturbed() {
    let script = "for name in transfers handled blocked_trap; do
            gcc -O1 -g -w -pthread $SRC/tracer/$name.c -o $name
        done
        gcc -O1 -g -w -static $SRC/tracer/sandboxed.c -o sandboxed
        gcc -O1 $SRC/aarch64/stop_world.c -o stop_world; gcc $SRC/aarch64/shell.c -o shell";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    let outcome = sandbox.execute(
        "as-user arcprof record -q --no-perf -F 100 -- ./transfers
        as-user arcprof record -q --no-perf -F 100 -- sh -ec './handled; ./stop_world'
        arcprof probe --backend ptrace mark -o probed -- ./shell './blocked_trap && ./sandboxed'",
    );
    assert_eq!(outcome.stdout, "ok\n".repeat(5));
    assert_eq!(read(&sandbox, "probed").lines().count(), 5 + 1);
}

#[test]
fn waits_time_out_although_several_stops_follow_each_of_them() {
    // The guest is so slow that more frequent signals would keep the thread stopped.
    let script = "gcc -O1 -w -DPAUSE_US=20000 $SRC/tracer/timeouts.c -o prog";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    let script = "as-user arcprof record -q --no-perf -F 100 -- ./prog";
    assert_eq!(sandbox.execute(script).stdout, "ok\n");
}

#[test]
fn an_injected_call_keeps_the_scalable_vectors() {
    let script =
        "gcc -O2 -march=armv8.2-a+sve -fomit-frame-pointer -pthread $SRC/aarch64/vectors.c -o prog";
    let Some(sandbox) = built(LATEST, script) else { return };
    let script = "sysctl -q kernel.perf_event_paranoid=2; as-user arcprof record -q -- ./prog";
    assert_eq!(sandbox.execute(script).stdout, "ok\n");
}

#[test]
fn single_steps_get_through_exclusive_loops_with_exact_counts() {
    let script = "gcc -nostdlib -static $SRC/aarch64/exclusive.S -o prog";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    sandbox.execute("arcprof step -q --single-step -- ./prog");
    let report = sandbox.report("");
    let counts = ["_start", "add_five", "swap_if_equal", "swap_pair", "add_byte"]
        .map(|name| report.row(name)["self_samples"].as_u64().unwrap());
    assert_eq!(counts, [14, 32, 13, 5, 5]);
}
