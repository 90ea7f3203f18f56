use crate::caveats;
use crate::support::*;

#[test]
fn unwinding_works_and_the_program_sees_no_tracer_signal_or_descriptor() {
    let sandbox = Sandbox::new();
    for flags in ["-O0", "-O2", "-O2 -static", "-O1 -fsanitize=address,undefined"] {
        let plain = sandbox
            .run(&format!("g++ {flags} -pthread $SRC/patching/unwinding.cc -o prog; ./prog"));
        assert!(plain.stdout.starts_with("100 101 100 ") && plain.stdout.contains("TracerPid:\t0"));
        for scope in ["--calls", "--calls-in '*'"] {
            let patched = sandbox.run(&format!("arcprof record {scope} -- ./prog"));
            assert_eq!(patched.stdout, plain.stdout, "{flags} {scope}");
            let report = sandbox.report("");
            let names = ["thrower", "jumper", "yielder", "in_handler", "handler", "depth"];
            assert_eq!(names.map(|name| report.calls(name)), [Some(100); 6], "{flags} {scope}");
        }
    }
}

#[test]
fn a_seccomp_filter_is_never_broken_and_what_it_hides_is_said() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -fPIC -shared -DNAME=a $SRC/patching/reloaded.c -o a.so
         gcc -O2 $SRC/patching/confined.c -o prog",
    );
    for sampler in crate::SAMPLERS {
        for (forbidden, calls, gaps) in
            [(libc::SYS_mount, 3, false), (libc::SYS_gettid, 2, true), (libc::SYS_flock, 2, true)]
        {
            sandbox.run(&format!("arcprof record --calls {sampler} -- ./prog {forbidden}"));
            let report = sandbox.report("");
            let found = (report.calls("work"), !caveats(&report, "not_patched").is_empty());
            assert_eq!(found, (Some(calls), gaps), "{sampler} {forbidden}");
        }
    }
}

#[test]
fn a_program_that_needs_the_gs_register_gets_it() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/patching/owns_gs.c -o prog");
    for sampler in crate::SAMPLERS {
        sandbox.run(&format!("arcprof record --calls {sampler} -- ./prog"));
        let report = sandbox.report("");
        assert!(caveats(&report, "not_patched")[0].contains("GS"), "{sampler}");
    }
}

#[test]
fn a_program_that_cannot_be_patched_is_named_and_still_sampled() {
    let sandbox = Sandbox::new();
    sandbox.write("spin.c", "int main() { for (volatile int i = 0; i < 200000000; i++) {} }");
    sandbox.run("gcc -m32 spin.c -o narrow; gcc spin.c -o wide");
    for (script, cause) in [
        ("arcprof record --calls -- ./narrow", "32-bit"),
        ("ulimit -f 10000; arcprof record --calls -- ./wide", "ulimit -f"),
    ] {
        sandbox.run(script);
        let report = sandbox.report("");
        assert!(caveats(&report, "not_patched")[0].contains(cause), "{script}");
        assert!(report.own("main") > 0.5 && report.calls("main").is_none(), "{script}");
    }
}

#[test]
fn a_program_goes_on_loading_and_executing_when_the_recorder_is_killed() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(
        "mkfifo ready go done
         arcprof record --calls -- bash -c 'echo > ready; read < go; /bin/echo survived > done' &
         read < ready; kill -9 $!; wait $! || true; echo > go; cat done",
    );
    assert_eq!(run.stdout, "survived\n");
}

#[test]
fn an_ordinary_user_gets_counts_in_another_pid_namespace_too() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox
        .run("gcc -O2 -pthread $SRC/patching/family.c -o prog; cp $(which arcprof) .; chmod 777 .");
    for script in [
        "setpriv --reuid 65534 --regid 65534 --clear-groups ./arcprof record --calls -o user.data -- sh -c './prog again; ./prog again'; mv user.data arcprof.data",
        "arcprof record --calls -- unshare --pid --fork sh -c './prog again; ./prog again'",
    ] {
        sandbox.run(script);
        assert_eq!(sandbox.report("").calls("work"), Some(14), "{script}");
    }
}

#[test]
fn a_stopped_process_holds_up_none_of_its_forks() {
    Sandbox::new().run(
        "gcc -O2 -fPIC -shared -DNAME=a $SRC/patching/reloaded.c -o a.so
         gcc -O2 $SRC/patching/stopper.c -o prog; arcprof record --calls -- timeout -s KILL 120 ./prog",
    );
}

#[test]
fn a_program_may_lock_or_limit_its_memory() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/patching/limited.c -o prog; cp $(which arcprof) .; chmod 777 .");
    let user = "ulimit -l 8192; setpriv --reuid 65534 --regid 65534 --clear-groups";
    for (runner, sampler, way, calls) in
        [(user, "", "lock", 1), (user, "--no-perf", "lock", 1), (user, "", "limit", 2)]
    {
        sandbox.run(&format!("{runner} ./arcprof record --calls {sampler} -- ./prog {way}"));
        let report = sandbox.report("");
        assert_eq!(
            (report.calls("work"), caveats(&report, "not_patched").len()),
            (Some(calls), 2 - calls as usize),
            "{way}"
        );
    }
}

#[test]
fn a_stripped_cold_part_keeps_its_red_zone_and_a_recovered_load_its_address() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 $SRC/patching/fragile.c -o prog; strip prog -o bare
         arcprof record --calls -- ./bare; arcprof record --calls -- ./prog",
    );
    assert!(caveats(&sandbox.report(""), "functions_uncounted")[0].contains("safe_fetch"));
}

#[test]
fn no_patch_lies_on_a_hop_or_on_bytes_that_are_no_distance() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc $SRC/patching/cramped.S -o prog; ./prog; arcprof record --calls -- ./prog");
    let report = sandbox.report("");
    assert_eq!(["first", "second", "fourth"].map(|name| report.calls(name)), [Some(1); 3]);
    assert_eq!(report.arc("jumps_with_prefixes", "fourth"), Some(1));
    assert!(caveats(&report, "functions_uncounted")[0].contains("third"));
}

#[test]
fn no_patch_lies_where_a_pointer_in_data_leads() {
    let sandbox = Sandbox::new();
    for link in ["-pie", "-Wl,-z,pack-relative-relocs", "-no-pie"] {
        sandbox.run(&format!("gcc $SRC/patching/stored_label.c {link} -o prog"));
        let printed = sandbox.run("arcprof record -q --calls -- ./prog").stdout;
        assert_eq!(printed, "7\n", "{link}");
        assert_eq!(sandbox.report("").calls("count"), Some(1), "{link}");
    }
}

#[test]
fn a_program_whose_code_lies_far_apart_is_not_planned_for() {
    let sandbox = Sandbox::new();
    sandbox.write("far.c", "__attribute__((section(\".far\"))) void far(void) {} int main() {}");
    let build =
        "gcc -no-pie -fno-asynchronous-unwind-tables -Wl,--section-start=.far=0x700000000000";
    sandbox.run(&format!("{build} far.c -o prog; arcprof record --calls -- ./prog"));
    assert!(caveats(&sandbox.report(""), "not_patched")[0].contains("1 GiB"));
    assert!(sandbox.run("arcprof probe main -- ./prog").stdout.contains("main"));
    sandbox.fails("arcprof step -- ./prog", 0, &["prog", "1 GiB", "--single-step"]);
    // Single steps through the loader would take long.
    sandbox.write("start.c", "void _start(void) { asm(\"syscall\" :: \"a\"(60), \"D\"(0)); }");
    sandbox.run(&format!(
        "{build} -nostdlib far.c start.c -o bare; arcprof step --single-step --function _start ./bare"
    ));
}
