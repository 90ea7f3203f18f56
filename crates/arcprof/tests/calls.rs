//! Exact calls under `arcprof record`.

mod support;

use support::*;

const RPATH: &str = "-L. -lw -Wl,-rpath,'$ORIGIN'";

#[test]
fn a_shared_library_has_its_time_and_calls_in_every_build() {
    let builds = ["gcc -O2", "gcc -O0", "gcc -O2 -mfentry", "clang -O2", "clang -O2 -mfentry"];
    for (compiler, position) in builds.iter().zip(["-pie", "-no-pie", "-pie", "-pie", "-no-pie"]) {
        if !has_tools(&[compiler.split(' ').next().unwrap()]) {
            continue;
        }
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "{compiler} -g -pg -fPIC -shared $SRC/record/library.c -o libw.so
             {compiler} -g -pg {position} $SRC/record/library_host.c {RPATH} -o prog
             arcprof record -- ./prog"
        ));
        let report = sandbox.report("");
        let calls = ["lib_hot", "lib_entry", "exe_work", "main"].map(|name| report.calls(name));
        assert_eq!(calls, [90, 9, 1, 1].map(Some), "{compiler}");
        assert_eq!(report.arc("main", "lib_entry"), Some(9));
        assert_eq!(report.row("lib_hot")["module"], "libw.so");
        assert_near(report.split("lib_hot", "exe_work"), 0.9, 0.08);
        assert_near(report.total("lib_entry"), report.total("lib_hot"), 0.05);
        assert!(report.own("lib_hot") > 0.6);
        assert_eq!(sandbox.files("gmon"), [""; 0]);
    }
}

#[test]
fn no_call_is_lost_under_threads() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -pg -pthread $SRC/record/threads.c -o prog; arcprof record -- ./prog");
    let report = sandbox.report("");
    assert_eq!((report.calls("tick"), report.calls("worker")), (Some(12_000_000), Some(4)));
    assert!(report.summary("runtime_samples") > 0.0);
}

#[test]
fn time_goes_to_the_caller_that_spent_it_even_through_a_tail_call() {
    for flags in ["-fno-optimize-sibling-calls", "-foptimize-sibling-calls"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "gcc -O2 -g -pg {flags} $SRC/record/caller_cost.c -o prog; arcprof record -- ./prog"
        ));
        let report = sandbox.report("");
        assert!(report.total("one_dear") > 0.75 && report.total("many_cheap") < 0.05, "{flags}");
        assert_eq!(report.row("one_dear")["total_is_estimate"], false);
        let arcs = ["many_cheap", "one_dear", "main"].map(|caller| report.arc(caller, "work"));
        assert_eq!(arcs, [Some(99), Some(1), None]);
    }
}

#[test]
fn clones_keep_their_names_and_cold_parts_join_their_functions() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -pg $SRC/record/clones.c -o prog; nm prog | grep split.cold; arcprof record -- ./prog");
    let report = sandbox.report("");
    assert_near(report.split("by_field.isra.0", "split"), 2.0 / 3.0, 0.15);
    assert_eq!(report.arc("main", "by_field.isra.0"), Some(10));
    assert_eq!((report.calls("split"), report.arc("split", "rare")), (Some(1), Some(1)));
    assert!(report.find("frame_dummy").is_none() && report.find("split.cold").is_none());
}

#[test]
fn arguments_pass_through_unharmed() {
    for compiler in ["gcc -O2", "gcc -O0", "gcc -O2 -mfentry", "clang -O2", "clang -O2 -mfentry"] {
        if !has_tools(&[compiler.split(' ').next().unwrap()]) {
            continue;
        }
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "{compiler} -g -pg $SRC/record/arguments.c -o prog; arcprof record -- ./prog"
        ));
        let report = sandbox.report("");
        assert_eq!(
            ["integers", "floats", "variadic"].map(|name| report.arc("main", name)),
            [Some(3); 3]
        );
        if compiler.starts_with("gcc") {
            assert_eq!(report.arc("with_static_chain", "nested.0"), Some(3), "{compiler}");
        }
    }
}

#[test]
fn arcs_have_no_limit_and_a_profiled_signal_handler_loses_none() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("gcc -O1 -pg $SRC/record/many_arcs.c -o prog; arcprof record -- ./prog");
    let (handled, report) = (run.stdout.trim().parse::<u64>().unwrap(), sandbox.report(""));
    assert_eq!(
        (report.calls("in_handler"), report.calls("callee_0000")),
        (Some(handled), Some(512 + handled))
    );
    let callees = report
        .rows()
        .iter()
        .filter_map(|row| row["name"].as_str().filter(|name| name.starts_with("callee_")));
    assert_eq!(
        callees.filter(|name| report.arc("from_every_site", name) == Some(512)).count(),
        256
    );
}

#[test]
fn libraries_that_take_turns_at_one_address_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "for name in a b; do gcc -O2 -g -pg -fPIC -shared -DWORK=work_$name $SRC/record/plugin.c -o $name.so; done
         gcc $SRC/record/plugin_host.c -o host
         arcprof record -- ./host 10000000 ./a.so 3 ./b.so 15 ./a.so 2",
    );
    let report = sandbox.report("");
    assert_eq!((report.calls("work_a"), report.calls("work_b")), (Some(5), Some(15)));
    assert_near(report.split("work_a", "work_b"), 0.25, 0.12);
}

#[test]
fn calls_before_the_constructors_and_in_the_destructors_count() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O2 -pg -fPIC -shared $SRC/runtime/early_and_late.c -o libw.so
         gcc -O2 $SRC/record/library_host.c {RPATH} -o prog
         arcprof record -- ./prog
         LD_PRELOAD=$(arcprof runtime shared) ./prog"
    ));
    assert_eq!(sandbox.report("").calls("counted"), Some(111));
    assert_eq!(sandbox.report("gmon.out.*").calls("counted"), Some(111));
}

#[test]
fn no_calls_leaves_the_counting_to_glibc() {
    let sandbox = Sandbox::new();
    sandbox
        .run("gcc -O2 -pg $SRC/record/endings.c -o prog; arcprof record --no-calls -- ./prog end");
    assert_eq!(sandbox.report("").calls("before"), None);
    assert_eq!(sandbox.report("gmon.out -x prog").calls("before"), Some(1));
}

#[test]
fn a_sanitised_program_still_starts() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O1 -pg -fsanitize=address $SRC/record/endings.c -o prog
         arcprof record -- setarch -R ./prog end",
    );
    assert_eq!(sandbox.report("").calls("before"), Some(1));
}

#[test]
fn lua_has_its_known_calls_and_no_time_under_start_up() {
    let Some(workloads) = workloads() else { return };
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "cd '{}'; arcprof record -o $OLDPWD/arcprof.data -- pg/lua calls.lua 30",
        workloads.display()
    ));
    let report = sandbox.report("");
    assert_eq!(
        ["str_format", "math_abs", "sort"].map(|name| report.calls(name)),
        [300_000, 300_000, 30].map(Some)
    );
    assert_eq!(report.row("str_format")["module"], "liblu.so");
    assert!(report.total("luaL_openlibs") < 0.04);
    assert!(report.total("main") + report.own("[arcprof counting calls]") > 0.9);
}

#[test]
fn the_bundled_example_has_its_known_calls() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.run("ARCPROF=arcprof \"$ROOT/examples/run\"").stdout,
        "corrected 1000 of 1000 words\n"
    );
    let report = sandbox.report("");
    assert_eq!(report.arc("nearest_word", "edit_distance"), Some(2_000_000));
    assert!(report.own("edit_distance") > 0.7);
}

#[test]
fn plugins_that_bind_to_their_own_libc_are_counted() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "for name in a b; do gcc -O2 -pg -fPIC -shared -DWORK=work_$name $SRC/record/plugin.c -o $name.so; done
         gcc $SRC/runtime/isolated_host.c -o host",
    );
    for way in ["deepbind", "dlmopen"] {
        let run =
            sandbox.run(&format!("arcprof record -- ./host {way} ./a.so 3 ./b.so 15 ./a.so 2"));
        let report = sandbox.report("");
        assert_eq!((report.calls("work_a"), report.calls("work_b")), (Some(5), Some(15)), "{way}");
        assert!(!report.0["summary"]["caveats"].to_string().contains("calls_missing"), "{run:?}");
    }
}

#[test]
fn forked_children_lose_no_call_when_their_parents_file_is_full() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -pg $SRC/runtime/forker.c -o prog; arcprof record -- ./prog");
    let report = sandbox.report("");
    assert_eq!(
        (report.arc("main", "in_child"), report.arc("main", "at_last")),
        (Some(400), Some(1))
    );
}

#[test]
fn a_file_size_limit_is_told_in_the_profile_and_not_by_the_program() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(
        "gcc -O2 -pg $SRC/record/endings.c -o prog; arcprof record -q -- sh -c 'ulimit -f 1; ./prog end 2>&1'",
    );
    assert_eq!(run.stdout, "");
    assert!(sandbox.run("arcprof report").stdout.contains("ulimit"));
}

#[test]
fn a_process_whose_counts_cannot_be_read_is_not_passed_over_in_silence() {
    let sandbox = Sandbox::new();
    // Root reads any file by these two capabilities.
    let as_user =
        if is_root() { "setpriv --bounding-set -dac_override,-dac_read_search" } else { "" };
    let run = sandbox.run(&format!(
        "gcc -O2 -pg $SRC/runtime/counted.c -o prog
         {as_user} arcprof record -- sh -c './prog; umask 777; ./prog'"
    ));
    assert!(run.stderr.contains("Calls are missing in a process"), "{run:?}");
    assert_eq!(sandbox.report("").calls("counted"), Some(7));
}

#[test]
fn a_pause_leaves_out_samples_and_calls_with_either_sampler() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/record/endings.c -o next");
    let builds = ["", "$(arcprof runtime object)", "", "-static $(arcprof runtime object)"];
    let ways = [
        "-- ./prog ./next end",
        "--no-perf -- ./prog ./next end",
        "--no-perf -- ./prog",
        "-- ./prog",
    ];
    let shifted = is_root().then_some(("", "-- unshare --time --monotonic 5000 --fork ./prog"));
    for (link, way) in builds.into_iter().zip(ways).chain(shifted) {
        sandbox.run(&format!(
            "gcc -O2 -pg $SRC/runtime/paused.c {link} -o prog; arcprof record {way}"
        ));
        let report = sandbox.report("");
        assert_eq!((report.arc("run", "inside"), report.arc("run", "outside")), (Some(2), None));
        assert!(report.own("outside") < 0.03 && report.own("inside") > 0.3, "{link} {way}");
        assert_eq!(report.own("before") > 0.2, way.contains("next"), "{link} {way}");
    }
}

#[test]
fn a_pause_needs_no_pie_and_is_never_taken_for_that_of_another_process() {
    const KEPT: &str = "its samples of that time are kept";
    let sandbox = Sandbox::new();
    let record = |flags: &str, argument: &str| {
        let script = format!(
            "gcc -O2 {flags} -I$(dirname $(arcprof runtime header)) $SRC/runtime/bare_child.c -o prog
             arcprof record -- ./prog {argument}"
        );
        let summary = sandbox.run(&script).stderr;
        let report = sandbox.report("");
        assert!(report.own("outside") < 0.03 && report.own("inside") > 0.3, "{summary}");
        summary
    };
    let summary = record("-fno-pie -no-pie", "");
    assert!(!summary.contains(KEPT) && summary.contains("record with --calls"), "{summary}");
    if is_root() {
        assert!(record("-pg", "unshare").contains(KEPT));
    }
}

#[test]
fn a_library_that_pauses_itself_leaves_its_host_sampled() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "host.c",
        "#include \"spin.h\"\nvoid run(void); int main(void) { run(); SPIN(120000000); }",
    );
    sandbox.run(&format!(
        "gcc -O2 -pg -fPIC -shared -DLIBRARY $SRC/runtime/paused.c $(arcprof runtime object) -o libw.so
         gcc -O2 host.c {RPATH} -o prog; arcprof record -- ./prog"
    ));
    let report = sandbox.report("");
    assert_eq!((report.arc("run", "inside"), report.arc("run", "outside")), (Some(2), None));
    assert!(report.own("outside") < 0.03 && report.own("inside") > 0.3 && report.own("main") > 0.3);
}
