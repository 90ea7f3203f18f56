//! `arcprof record` as a way to run a program, and `arcprof report` on what it wrote.

mod support;

use support::*;

fn with_endings() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -pg $SRC/record/endings.c -o prog");
    sandbox
}

fn with_cpp_profile() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -g -pg $SRC/record/names.cc -o 'my prög'; arcprof record -- './my prög'");
    sandbox
}

#[test]
fn sqlite_has_whole_stacks_without_frame_pointers() {
    let Some(workloads) = workloads() else { return };
    let sandbox = Sandbox::new();
    sandbox.run(&format!("arcprof record -- '{}/plain/sqlite' 500000", workloads.display()));
    let report = sandbox.report("");
    assert!(report.total("main") > 0.97);
    assert_near(report.summary("sampled_seconds") / report.summary("cpu_seconds"), 1.0, 0.2);
    assert!(
        sandbox.path("arcprof.data").metadata().unwrap().len()
            < 100 * report.summary("samples") as u64
    );
}

#[test]
fn input_output_status_and_signal_state_pass_through() {
    let sandbox = Sandbox::new();
    let run = sandbox.try_run("echo in | arcprof record -- sh -c 'cat; echo err >&2; exit 42'");
    assert_eq!((run.code, run.stdout.as_str()), (42, "in\n"));
    assert!(
        run.stderr.starts_with("err\n") && run.stderr.ends_with("Next: arcprof report\n"),
        "{run:?}"
    );

    for state in ["grep -E '^Sig(Blk|Ign|Cgt)' /proc/self/status", "ls /proc/self/fd"] {
        for setup in ["", "trap '' PIPE HUP INT;"] {
            let alone = sandbox.run(&format!("{setup} {state}")).stdout;
            assert_eq!(sandbox.run(&format!("{setup} arcprof record -- {state}")).stdout, alone);
        }
    }
}

#[test]
fn every_ending_leaves_a_complete_profile() {
    let sandbox = with_endings();
    for (mode, code) in
        [("_exit", 7), ("abort", 134), ("segv", 139), ("term", 143), ("kill", 137), ("chdir", 0)]
    {
        assert_eq!(sandbox.try_run(&format!("arcprof record -- ./prog {mode}")).code, code);
        let report = sandbox.report("");
        assert_eq!(report.calls("before"), Some(1), "{mode}");
        assert!(report.own("before") > 0.5, "{mode}");
    }
    assert_eq!(sandbox.files("gmon"), [""; 0]);
}

#[test]
fn an_interrupt_reaches_the_program_and_leaves_a_complete_profile() {
    let sandbox = with_endings();
    for target in ["$!", "-$!"] {
        let script = format!(
            "rm -f ready; set -m; arcprof record -- ./prog pause &
             until [ -e ready ]; do sleep 0.02; done; kill -INT -- {target}; wait $!"
        );
        sandbox.fails(&script, 130, &["SIGINT", "Next: arcprof report"]);
        assert_eq!(sandbox.report("").calls("before"), Some(1));
    }
}

#[test]
fn forks_and_execs_are_followed() {
    let sandbox = with_endings();
    sandbox.run("cp prog other; arcprof record -- ./prog exec ./other fork");
    let report = sandbox.report("");
    let before = report.rows().iter().filter(|row| row["name"] == "before");
    assert_eq!(before.map(|row| row["calls"].as_u64().unwrap()).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(report.calls("in_child"), Some(1));
    assert_near(report.own("in_child"), 0.5, 0.2);
    let processes = sandbox.report("--by process");
    let busy = processes.rows().iter().filter(|row| row["self_samples"].as_u64().unwrap() > 20);
    let mut names: Vec<_> = busy.map(|row| row["name"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!(names, ["other", "other", "prog"]);
}

#[test]
fn threads_have_rows_of_their_own() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -pg -pthread $SRC/record/threads.c -o prog; arcprof record -- ./prog");
    let report = sandbox.report("--by thread");
    assert_eq!(report.rows().iter().filter(|row| row["tid"] != row["pid"]).count(), 4);
}

#[test]
fn a_profile_outlives_its_binary() {
    let sandbox = with_endings();
    sandbox.run("arcprof record -- ./prog end");
    let before = sandbox.run("arcprof report --by line").stdout;
    assert!(before.contains("endings.c:10 before"), "{before}");
    assert_eq!(
        sandbox.run("gcc $SRC/record/clones.c -o prog; arcprof report --by line").stdout,
        before
    );
    assert_eq!(sandbox.run("rm prog; arcprof report --by line").stdout, before);
}

#[test]
fn a_binary_that_is_rebuilt_during_the_recording_keeps_both_identities() {
    let sandbox = with_endings();
    sandbox.run(
        "gcc -O2 -pg $SRC/record/caller_cost.c -o next
         arcprof record -- sh -c './prog end; mv next prog; ./prog; rm prog'",
    );
    let report = sandbox.report("");
    assert_eq!((report.calls("before"), report.calls("work")), (Some(1), Some(100)));
    assert!(report.own("before") > 0.2 && report.own("work") > 0.4);
}

#[test]
fn a_stripped_program_is_named_by_its_debug_file_or_said_to_lack_one() {
    let sandbox = with_endings();
    sandbox.run(
        "objcopy --only-keep-debug prog prog.debug; strip prog; cp prog bare
         id=$(readelf -n prog | sed -n 's/.*Build ID: //p'); mkdir -p debug/.build-id/${id:0:2}
         cp prog.debug debug/.build-id/${id:0:2}/${id:2}.debug
         objcopy --add-gnu-debuglink=prog.debug prog",
    );
    for command in ["-- ./prog", "--debug-dir debug -- ./bare"] {
        sandbox.run(&format!("arcprof record {command} end"));
        assert_eq!(sandbox.report("").row("before")["line"], 10);
    }
    sandbox.run("arcprof record -- ./bare end");
    let report = sandbox.report("");
    assert!(report.rows()[0]["name"].as_str().unwrap().starts_with("[bare+0x"));
    assert!(sandbox.run("arcprof report").stdout.contains("Samples without symbols: bare"));
}

#[test]
fn cpp_names_are_demangled_and_inlined_functions_have_rows() {
    let sandbox = with_cpp_profile();
    let report = sandbox.report("");
    assert!(report.rows()[0]["name"].as_str().unwrap().starts_with("void demo::crunch<std::map<"));
    assert_eq!(report.arc("main", "demo::parse(char const*)"), Some(1));
    assert!(report.find("step").is_none());
    assert!(sandbox.report("--by inline").total("step") > 0.7);
    assert!(sandbox.report("--by module").total("my prög") > 0.7);
    assert_eq!(sandbox.report("--by line").rows()[0]["line"], 7);
    assert_eq!(sandbox.report("arcprof.data arcprof.data").calls("main"), Some(2));
}

#[test]
fn rust_names_are_demangled() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "demo.rs",
        "#[inline(never)] fn busy() { for i in 0..200_000_000u64 { std::hint::black_box(i); } }
         fn main() { busy(); std::hint::black_box(0); }",
    );
    sandbox.run("rustc -O -g demo.rs; arcprof record -- ./demo");
    let report = sandbox.report("");
    assert!(report.own("demo::busy") > 0.6 && report.total("demo::main") > 0.6);
}

#[test]
fn the_tree_callers_and_filters_agree_with_the_program() {
    let sandbox = with_cpp_profile();
    let tree = sandbox.run("arcprof report --tree --focus crunch").stdout;
    let column = |name| tree.lines().find_map(|line| line.rfind(name)).unwrap();
    assert_eq!(column(" demo::parse") + 1, column(" void demo::crunch"), "{tree}");
    assert!(tree.contains("Filtered:"));

    let callers = sandbox.json("arcprof report --json --callers parse");
    assert_eq!(
        (&callers["callers"][0]["caller"], &callers["callers"][0]["calls"]),
        (&"main".into(), &1.into())
    );
    assert!(sandbox.run("arcprof report --callers parse").stdout.contains("Called by"));
    sandbox.fails(
        "arcprof report --callers demo::prase",
        1,
        &["no function", "demo::parse(char const*)"],
    );

    let (all, rest) = (sandbox.report(""), sandbox.report("--ignore crunch"));
    assert_eq!(
        rest.summary("samples") + sandbox.report("--focus crunch").summary("samples"),
        all.summary("samples")
    );
    sandbox.fails("arcprof report --focus '('", 2, &["unclosed group"]);
}

#[test]
fn a_report_fits_the_terminal_and_has_colour_only_there() {
    let sandbox = with_cpp_profile();
    assert!(!sandbox.run("arcprof report").stdout.contains('\x1b'));
    if !has_tools(&["script"]) {
        return;
    }
    for view in ["", "--tree", "--callers crunch"] {
        let on_terminal = |setting| {
            sandbox.run(&format!("TERM=xterm script -qec 'stty cols 70 rows 24; {setting} arcprof report {view}' /dev/null")).stdout
        };
        assert!(on_terminal("env -u NO_COLOR").contains("\x1b[1m"));
        let plain = on_terminal("NO_COLOR=1");
        assert!(
            plain.contains("demo::crunch<") && plain.lines().all(|line| line.chars().count() <= 70),
            "{plain}"
        );
    }
}

#[test]
fn control_characters_in_names_stay_text() {
    let sandbox = with_endings();
    let run = sandbox.run(
        "objcopy --redefine-sym before=$'evil\\e[2J\\nname' prog $'odd\\e[31m'
         arcprof record -- ./odd* end; arcprof report --tree; arcprof report --by thread",
    );
    assert!(run.stdout.contains("evil\\u{1b}[2J\\nname"), "{run:?}");
    assert!(!(run.stdout + &run.stderr).contains('\x1b'));
}

#[test]
fn another_event_is_counted_in_its_own_unit() {
    let sandbox = with_endings();
    sandbox.run("arcprof record -e cpu-clock,page-faults -- ./prog end");
    let faults = sandbox.report("--event page-faults");
    assert_eq!(faults.0["summary"]["unit"], "events");
    assert!(faults.summary("samples") > 0.0 && faults.own("before") < 0.2);
    assert!(sandbox.report("").total("before") > 0.6);
    sandbox.fails("arcprof record -e nonsense -- true", 2, &["no such event", "cycles"]);
}

#[test]
fn faults_are_explained_before_the_program_starts() {
    let sandbox = Sandbox::new();
    sandbox.run("cp $SRC/../fixtures/native-1.data arcprof.data");
    sandbox.fails("arcprof record -- no-such-command", 1, &["no-such-command", "not found"]);
    sandbox.fails("touch script; arcprof record -- ./script", 1, &["./script", "chmod"]);
    sandbox.fails(
        "echo '#!/nowhere' >script; chmod +x script; arcprof record -- ./script",
        1,
        &["interpreter"],
    );
    sandbox.fails(
        "arcprof record -o nowhere/out -- touch ran",
        1,
        &["nowhere/out", "another file"],
    );
    sandbox.fails("arcprof record -o /dev/full -- touch ran", 1, &["/dev/full", "No space"]);
    sandbox.fails("arcprof record", 2, &["Usage"]);
    sandbox.run("gcc $SRC/record/refuse_perf.c -o refuse-perf");
    sandbox.fails(
        "./refuse-perf arcprof record -e cycles -- touch ran",
        1,
        &["perf_event_open", "refused"],
    );
    assert!(sandbox.run("./refuse-perf arcprof doctor").stdout.contains("perf events are refused"));
    assert_eq!((sandbox.files("ran").len(), sandbox.files(".arcprof").len()), (0, 0));
    sandbox.run("cmp $SRC/../fixtures/native-1.data arcprof.data");
}

#[test]
fn a_damaged_profile_gets_a_clear_error() {
    let sandbox = with_endings();
    sandbox.run("arcprof record -- ./prog end");
    let mut bytes = std::fs::read(sandbox.path("arcprof.data")).unwrap();
    sandbox.write("cut.data", &bytes[..bytes.len() - 9]);
    bytes[100] ^= 0xff;
    sandbox.write("changed.data", &bytes);
    sandbox.fails("arcprof report cut.data", 1, &["cut.data", "cut short", "again"]);
    sandbox.fails("arcprof report changed.data", 1, &["changed.data", "damaged", "again"]);
    sandbox.fails("arcprof report absent.data", 1, &["absent.data", "arcprof record"]);
    sandbox.fails("arcprof report prog", 1, &["prog", "-x"]);
    assert_eq!(sandbox.run("arcprof report | true").stderr, "");
}

#[test]
fn stored_files_of_version_1_still_open() {
    let sandbox = Sandbox::new();
    let native = sandbox.report("$SRC/../fixtures/native-1.data");
    assert_eq!((native.calls("lib_hot"), native.arc("main", "lib_entry")), (Some(90), Some(9)));
    assert_near(native.total("lib_entry"), 0.9, 0.05);

    // Its binary is gone, so it has counts but no names.
    let live = sandbox.report("$SRC/../fixtures/live-1.live");
    assert_eq!(live.rows()[0]["calls"], 2);
    assert!(live.summary("samples") > 50.0);
}

#[test]
fn the_output_keeps_its_permissions_and_cannot_be_a_pipe() {
    let sandbox = Sandbox::new();
    let script = "umask 22; touch private; chmod 600 private; arcprof record -o private true; stat -c %a private";
    assert_eq!(sandbox.run(script).stdout, "600\n");
    let outcome = sandbox.fails("arcprof record -o /dev/stdout echo ran", 1, &["pipe", "-o"]);
    assert_eq!(outcome.stdout, "");
}
