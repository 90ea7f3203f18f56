//! Both samplers, their stacks, and what is done with their profiles.

use super::{LATEST, built, read};
use crate::support::{Machine, Stacks, assert_near, has_tools};

/// Lets an ordinary user have perf events, which spares arcprof the kernel's symbols.
const ALLOW: &str = "sysctl -q kernel.perf_event_paranoid=2";

#[test]
fn stacks_are_whole_through_leaves_stubs_the_vdso_handlers_and_signed_returns() {
    let script = "gcc -O2 -g -pthread -mbranch-protection=standard -fno-builtin -DSECONDS=0.04 $SRC/anywhere/stacks.c -o stacks";
    let Some(sandbox) = built(LATEST, script) else { return };
    let cases = "sh -ec 'for case in signal fat plt vdso; do ./stacks $case; done'";
    sandbox.execute(&format!(
        "{ALLOW}; as-user arcprof record -q -F 3000 -e cpu-clock -o perf -- {cases}
        as-user arcprof record -q -F 2000 --no-perf -o ptrace -- {cases}"
    ));
    for profile in ["perf", "ptrace"] {
        let stacks = Stacks::chosen(&sandbox, profile);
        stacks.assert_whole("main;interrupted;raise;", "handler;parent;leaf");
        stacks.assert_whole("main;fat;parent;leaf", "fat;parent;leaf");
        stacks.assert_whole(";parent;leaf", ";leaf");
        stacks.assert_whole("main;stub_user;toascii@plt", "toascii@plt");
        stacks.assert_whole(";clock_gettime;__kernel_clock_gettime", "__kernel_clock_gettime");
    }
}

#[test]
fn deep_stacks_are_read_from_the_stopped_thread() {
    let script = "gcc -O2 -g -pthread -fomit-frame-pointer $SRC/anywhere/outgrown.c -o outgrown";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    sandbox.execute(&format!("{ALLOW}; as-user arcprof record -q -- ./outgrown shared"));
    let stacks = Stacks::of(&sandbox);
    for job in ["a", "b"] {
        let frames = format!("main;jobs;job_{job};{}leaf_{job}", "descend;".repeat(101));
        let leaf = format!("leaf_{job}");
        let right = stacks.weight(|stack| stack.contains(&frames));
        let cut = stacks.weight(|stack| stack.starts_with("[cut stack]") && stack.contains(&leaf));
        assert_eq!(right + cut, stacks.weight(|stack| stack.contains(&leaf)), "{stacks:?}");
        assert!(right > 0 && cut <= right / 5, "{leaf}: {right} are whole and {cut} cut");
    }
}

#[test]
fn gos_stacks_lead_through_its_switches_to_the_goroutine() {
    let script = "CC=aarch64-linux-gnu-gcc CGO_ENABLED=1 CGO_CFLAGS=\"-O2 -I$SRC/anywhere\" go build $SRC/anywhere/switches.go";
    let Some(sandbox) = has_tools(&["go"]).then(|| built(Machine::ARM64, script)).flatten() else {
        return;
    };
    // It is soon stopped for its samples, so this takes in what the ptrace sampler does.
    sandbox.execute(&format!("{ALLOW}; as-user arcprof record -q -- ./switches less"));
    let stacks = Stacks::of(&sandbox);
    for (callers, callee) in [
        (
            "main.main;main.middle;main._Cfunc_heavy.abi0;runtime.cgocall;runtime.asmcgocall",
            ";heavy",
        ),
        ("main.main;main.clock;time.Now;", "__kernel_clock_gettime"),
        ("runtime.gcBgMarkWorker;runtime.systemstack", "gcBgMarkWorker.func2"),
    ] {
        let whole = stacks.weight(|stack| stack.contains(callers) && stack.contains(callee));
        let all = stacks.weight(|stack| stack.contains(callee));
        assert!(whole > all / 2, "{callee}: {stacks:#?}");
    }
}

#[test]
fn running_and_waiting_are_kept_apart_and_undisturbed() {
    let script = "gcc -O2 -g -pthread $SRC/anywhere/waits.c -o waits
        gcc -O2 -g -DSHRINK=10 $SRC/anywhere/undisturbed.c -o undisturbed";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    let script =
        "as-user arcprof record -q --wall -F 300 -- sh -ec './waits >switches; ./undisturbed'";
    assert_eq!(sandbox.execute(script).stdout, "undisturbed\n");
    let (running, waiting) = (sandbox.report("--event cpu-clock"), sandbox.report("--event wait"));
    assert_near(running.row("worker")["total_seconds"].as_f64().unwrap(), 0.2, 0.05);
    for (name, seconds) in [("sleeper", 0.3), ("poller", 0.2)] {
        assert_near(waiting.row(name)["total_seconds"].as_f64().unwrap(), seconds, 0.05);
    }
    Stacks::chosen(&sandbox, "--event wait").assert_whole("main;sleeper;", "sleeper");
}

#[test]
fn a_running_process_is_sampled_with_its_threads_and_its_child() {
    let script = "gcc -O2 -g -pthread $SRC/anywhere/pair.c -o pair";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    sandbox.execute(&format!(
        "{ALLOW}; for sampler in -ecpu-clock --no-perf; do
            rm -f input ready; mkfifo input
            as-user ./pair <input >ready & exec 3>input
            until [ -s ready ]; do sleep 0.01; done
            as-user arcprof record $sampler -o ./$sampler -p $(cut -d ' ' -f 2 ready) 2>log$sampler 3>&- &
            until grep -qs Recording log$sampler; do sleep 0.05; done
            exec 3>&-; wait $!
        done"
    ));
    for profile in ["./-ecpu-clock", "./--no-perf"] {
        let report = sandbox.report(profile);
        for name in ["left", "right", "in_child"] {
            assert_near(report.row(name)["total_seconds"].as_f64().unwrap(), 0.1, 0.04);
        }
    }
}

#[test]
fn hardware_events_are_counted_and_sampled_and_every_command_reads_the_profile() {
    let script = "gcc -O2 -g $SRC/aarch64/chains.c -o chains; gcc -O2 -g -pg $SRC/aarch64/chains.c -o counted";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    sandbox.execute(&format!(
        "{ALLOW}; as-user arcprof record -q -e cycles -- ./chains 20
        for rounds in 1 2; do as-user arcprof stat -e instructions -x , -- ./chains $rounds 2>stat$rounds; done
        arcprof annotate leaf >annotated
        arcprof export --format folded -o folded
        arcprof view -o page.html
        arcprof merge arcprof.data arcprof.data -o twice.data
        arcprof diff arcprof.data twice.data >compared
        ./counted 3; arcprof gprof -b counted gmon.out >gprof; arcprof gmondump gmon.out >dump"
    ));
    let (report, twice) = (sandbox.report(""), sandbox.report("twice.data"));
    // The kernel starts with tiny periods, so the loader has more samples than its cycles earn.
    let cycles = report.0["summary"]["events"][0]["value"].as_f64().unwrap();
    let share = |name, field: &str| report.row(name)[field].as_f64().unwrap() / cycles;
    assert!(share("leaf", "self_value") > 0.6 && share("main", "total_value") > 0.9);
    assert_eq!(twice.summary("samples"), 2.0 * report.summary("samples"));

    // A round has 200,000 passes of a loop of 6 instructions, and 2,000 readings of the clock.
    let count = |name| {
        let text = read(&sandbox, name);
        let line = text.lines().find(|line| line.contains(",instructions")).unwrap();
        line.split(',').next().unwrap().parse::<f64>().unwrap()
    };
    assert_near(count("stat2") - count("stat1"), 1_400_000.0, 200_000.0);

    assert!(read(&sandbox, "annotated").contains("b.ne"));
    assert_eq!(read(&sandbox, "folded"), sandbox.run("arcprof export --format folded -o -").stdout);
    assert!(read(&sandbox, "page.html").starts_with("<!"));
    assert!(read(&sandbox, "compared").contains("leaf"));
    assert_eq!(read(&sandbox, "gprof"), sandbox.run("arcprof gprof -b counted gmon.out").stdout);
    assert_eq!(read(&sandbox, "dump"), sandbox.run("arcprof gmondump gmon.out").stdout);
}
