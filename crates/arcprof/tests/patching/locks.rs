//! `record --locks`.

use crate::caveats;
use crate::support::*;

/// The program makes each wait at least 20 ms long. The rest is for the error of the clock's rate.
const SHORTEST_WAIT: f64 = 0.019;

/// Each pair of functions `PREFIXwait_NAME` and `PREFIXhold_NAME` has contended for the given lock.
#[track_caller]
fn check(sandbox: &Sandbox, prefix: &str, pairs: &[(&str, &str)]) {
    for (name, lock) in pairs {
        let seconds = |event, role| {
            let report = sandbox.report(&format!("--event {event} --where 'lock={lock}'"));
            report.row(&format!("{prefix}{role}_{name}"))["self_seconds"].as_f64().unwrap()
        };
        let (waited, held) = (seconds("lock-wait", "wait"), seconds("lock-held", "hold"));
        assert!(waited >= SHORTEST_WAIT, "{name}: {waited}");
        assert_near(held, waited, waited / 20.0);
    }
    let report = sandbox.report("--event lock-wait --by label:lock");
    assert!(
        report.rows().iter().all(|row| !row["name"].to_string().to_lowercase().contains("queue"))
    );
    assert_eq!(caveats(&report, "not_intercepted"), [""; 0]);
}

#[test]
fn a_wait_has_its_lock_its_waiter_and_its_holder() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -g -c $SRC/patching/locks.cc");
    for (link, options) in [("", "--wall"), ("-static", "")] {
        sandbox.run(&format!("g++ locks.o {link} -o locks"));
        let address = sandbox.run(&format!("arcprof record --locks {options} -- ./locks")).stdout;
        let shared = ["reader", "writer", "second_writer"].map(|name| (name, "config"));
        let others = [
            ("plain", "plain"),
            ("member", "table+0x28"),
            ("timed", "patient"),
            ("nameless", address.trim()),
        ];
        check(&sandbox, "", &[&shared[..], &others].concat());
        assert!(sandbox.report("--event lock-wait").find("idle").is_none());
    }
}

#[test]
fn so_has_one_for_a_lock_of_rust() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "rustc --edition 2024 -O -g $SRC/patching/locks.rs; arcprof record --locks -- ./locks",
    );
    let pairs =
        [("mutex", "locks::COUNT"), ("reader", "locks::CONFIG"), ("writer", "locks::CONFIG")];
    check(&sandbox, "locks::", &pairs);
}

#[test]
fn a_thread_that_is_cancelled_in_a_wait_cleans_up() {
    let sandbox = Sandbox::new();
    let musl = has_tools(&["musl-gcc"]).then_some("musl-gcc");
    for compiler in ["gcc -fexceptions", "gcc -fexceptions -static"].into_iter().chain(musl) {
        sandbox.run(&format!("{compiler} -O2 $SRC/patching/cancelled_wait.c -o prog"));
        sandbox.run("arcprof record --locks -- ./prog");
        let said = caveats(&sandbox.report("--event lock-wait"), "not_intercepted");
        let lacks_tables = said.iter().any(|it| it.contains("no unwind tables"));
        assert_eq!(lacks_tables, Some(compiler) == musl, "{said:?}");
    }
    sandbox.run("gcc $SRC/patching/cancel_stub.c -o stub; arcprof record --locks -- ./stub");
}
