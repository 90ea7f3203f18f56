//! The runtime on its own: linked into a module, or preloaded by hand.

mod support;

use support::*;

const OBJECT: &str = "$(arcprof runtime object)";
const HOST: &str = "$SRC/record/library_host.c -L. -lw -Wl,-rpath,'$ORIGIN' -o prog";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn with_program(source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -g -pg -pthread $SRC/{source} {OBJECT} -o prog"));
    sandbox
}

/// The percentage, seconds and calls that GNU gprof gives a function.
fn in_gprof(sandbox: &Sandbox, arguments: &str, function: &str) -> (f64, f64, u64) {
    let table = sandbox.run(&format!("gprof -b -p {arguments}")).stdout;
    let row = table.lines().find(|line| line.ends_with(&format!(" {function}"))).expect(&table);
    let cells: Vec<_> = row.split_whitespace().collect();
    (cells[0].parse().unwrap(), cells[2].parse().unwrap(), cells[3].parse().unwrap_or(0))
}

#[test]
fn a_library_profiles_itself_for_gnu_gprof_and_for_us() {
    for variant in ["", "-DSELF_START"] {
        for (linked, environment) in [(OBJECT, ""), ("", "LD_PRELOAD=$(arcprof runtime shared)")] {
            let sandbox = Sandbox::new();
            let run = sandbox.run(&format!(
                "gcc -O2 -g -pg -fPIC -shared {variant} {linked} $SRC/record/library.c -o libw.so
                 gcc -O2 {HOST}; env -i {environment} ./prog"
            ));
            let files = sandbox.files("gmon");
            assert!(
                run.stderr.is_empty() && files.len() == 1 && files[0].ends_with(".libw.so"),
                "{files:?} {run:?}"
            );
            let (percent, _, calls) = in_gprof(&sandbox, "libw.so gmon.out.*", "lib_hot");
            assert!(percent > 95.0 && calls == 90);
            for arguments in ["gmon.out.*", "gmon.out.* -x libw.so"] {
                let report = sandbox.report(arguments);
                assert_eq!(
                    (report.calls("lib_hot"), report.calls("lib_entry")),
                    (Some(90), Some(9))
                );
                assert_near(
                    report.summary("sampled_seconds") / report.summary("cpu_seconds"),
                    0.9,
                    0.15,
                );
            }
        }
    }
}

#[test]
fn the_object_is_small_hidden_and_cannot_panic() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("cp {OBJECT} .; gcc -pg -fPIC -shared $SRC/record/library.c arcprof.o -Wl,-z,defs -o libw.so"));
    assert!(sandbox.path("arcprof.o").metadata().unwrap().len() < 64 << 10);
    assert_eq!(
        sandbox.run("nm -D --defined-only --format=just-symbols libw.so").stdout,
        "lib_entry\n"
    );
    assert_eq!(
        sandbox.run("readelf -d libw.so | grep -E 'NEEDED|TLS' | grep -o '\\[.*'").stdout,
        "[libc.so.6]\n"
    );
    assert!(!sandbox.run("nm arcprof.o").stdout.contains("panic"));
}

#[test]
fn the_object_works_in_every_kind_of_executable_and_link_order() {
    let builds = [
        "gcc -pie",
        "gcc -no-pie",
        "gcc -static",
        "gcc -mfentry -Wl,--gc-sections",
        "clang -fuse-ld=lld",
    ];
    for (index, compiler) in builds
        .into_iter()
        .enumerate()
        .filter(|(_, build)| has_tools(&[build.split(' ').next().unwrap()]))
    {
        let sandbox = Sandbox::new();
        let mut inputs = ["$SRC/record/threads.c", OBJECT];
        inputs.rotate_left(index % 2);
        sandbox
            .run(&format!("{compiler} -O2 -g -pg -pthread {} -o prog; ./prog", inputs.join(" ")));
        assert_eq!(sandbox.files("gmon"), ["gmon.out"], "{compiler}");
        assert_eq!(in_gprof(&sandbox, "prog", "tick").2, 12_000_000, "{compiler}");
        assert_eq!(sandbox.report("gmon.out").calls("worker"), Some(4), "{compiler}");
    }
}

#[test]
fn the_object_works_in_a_rust_program() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "demo.rs",
        r#"unsafe extern "C" { safe fn lib_entry(); } fn main() { for _ in 0..3 { lib_entry() } std::hint::black_box(0); }"#,
    );
    sandbox.run(&format!(
        "gcc -O2 -pg -fPIC -c $SRC/record/library.c; rustc -O demo.rs -Clink-arg=library.o -Clink-arg={OBJECT} -Clink-arg=-lc; ./demo"
    ));
    let report = sandbox.report("gmon.out -x demo");
    assert_eq!(
        (report.calls("lib_hot"), report.arc("demo::main", "lib_entry")),
        (Some(30), Some(3))
    );
    assert!(report.own("lib_hot") > 0.7);
}

#[test]
fn lua_profiles_itself_under_the_plain_driver() {
    let Some(workloads) = workloads() else { return };
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "from='{}'; gcc -shared \"$from\"/pg/lua.d/*.o {OBJECT} -lm -o liblu.so
         cp \"$from\"/{{plain/lua,calls.lua}} .; env -i ./lua calls.lua 5",
        workloads.display()
    ));
    let report = sandbox.report("gmon.out.*");
    assert_eq!(
        ["str_format", "math_abs", "sort"].map(|name| report.calls(name)),
        [50_000, 50_000, 5].map(Some)
    );
    assert_eq!(in_gprof(&sandbox, "liblu.so gmon.out.*", "str_format").2, 50_000);
}

#[test]
fn counts_and_samples_survive_every_ending() {
    let sandbox = with_program("record/endings.c");
    sandbox.run("gcc -O2 $SRC/record/endings.c -o plain");
    let endings = [
        ("_exit", 7),
        ("abort", 134),
        ("segv", 139),
        ("term", 143),
        ("kill", 137),
        ("exec ./plain end", 0),
        ("chdir", 0),
    ];
    for (mode, code) in endings {
        assert_eq!(
            sandbox.try_run(&format!("rm -f gmon.out*; ./prog {mode}")).code,
            code,
            "{mode}"
        );
        let files = sandbox.files("gmon");
        assert!(
            files.len() == 1 && files[0].ends_with(".live") == (mode != "chdir"),
            "{mode}: {files:?}"
        );
        let report = sandbox.report("gmon.out*");
        assert!(
            report.calls("before") == Some(1)
                && report.row("before")["self_seconds"].as_f64() > Some(0.03),
            "{mode}"
        );
    }
}

#[test]
fn a_live_file_is_read_elsewhere_and_refuses_another_build() {
    let sandbox = with_program("record/endings.c");
    sandbox.run("./prog kill || mkdir sent; mv gmon.out.*.live sent/; mv prog kept");
    assert_eq!(sandbox.report("sent/*.live -x kept").calls("before"), Some(1));
    sandbox.run(&format!("gcc -O1 -pg $SRC/record/endings.c {OBJECT} -o prog"));
    sandbox.fails("arcprof report sent/*.live", 1, &["mismatch", "prog", "--force"]);
    sandbox.fails(
        "cp prog renamed; rm prog; arcprof report sent/*.live -x renamed",
        1,
        &["mismatch", "renamed"],
    );
    assert!(
        sandbox.run("arcprof report sent/*.live -x renamed --force").stdout.contains("mismatch")
    );
    assert_eq!(sandbox.report("$(cp kept sent/prog; ls sent/*.live)").calls("before"), Some(1));
    sandbox.fails("head -c 5000 sent/*.live >cut; arcprof report cut", 1, &["cut short"]);
}

#[test]
fn a_child_has_its_own_profile_without_the_parents_data() {
    let sandbox = with_program("runtime/timed_fork.c");
    let measured = sandbox.run("./prog").stdout;
    let (parent, child) = (sandbox.report("gmon.out"), sandbox.report("gmon.out.*"));
    assert!(parent.find("in_child").is_none() && child.find("before").is_none());
    assert_eq!((parent.calls("before"), child.calls("in_child")), (Some(1), Some(1)));
    for (report, line) in [(child, 0), (parent, 1)] {
        let seconds: f64 = measured.lines().nth(line).unwrap().parse().unwrap();
        assert_near(report.summary("cpu_seconds"), seconds, 0.02);
        assert_near(report.summary("sampled_seconds") / seconds, 1.0, 0.4);
    }

    let sandbox = with_program("record/endings.c");
    sandbox.run("./prog system './prog end'");
    assert_eq!(
        (sandbox.files("gmon").len(), sandbox.report("gmon.out*").calls("before")),
        (2, Some(2))
    );

    sandbox.run("rm gmon.out*; mkdir out; GMON_OUT_PREFIX=out/run ./prog fork; [ $(ls out | grep -cE '^run\\.[0-9]+$') = 2 ]");
    assert_eq!(
        (sandbox.files("gmon").len(), sandbox.report("out/* -x prog").calls("before")),
        (0, Some(1))
    );
}

#[test]
fn sampling_is_fair_to_threads_and_leaves_the_host_alone() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(&format!(
        "gcc -O2 -pg -c $SRC/runtime/fair.c; gcc -pthread fair.o {OBJECT} -o prog; ./prog"
    ));
    let report = sandbox.report("gmon.out");
    assert_eq!(run.stdout.lines().count(), 8);
    for (worker, measured) in run.stdout.lines().enumerate() {
        let seconds = report.row(&format!("worker_{worker}"))["self_seconds"].as_f64().unwrap();
        assert_near(seconds, measured.parse().unwrap(), 0.05);
    }
}

#[test]
fn calls_at_both_ends_of_a_range_of_any_size_are_counted() {
    let sandbox = Sandbox::new();
    for padding in 0..16 {
        sandbox.run(&format!(
            "gcc -O1 -DPADDING='\"{padding}\"' $SRC/runtime/range.c {OBJECT} -o prog; ./prog"
        ));
        assert_eq!(sandbox.report("gmon.out -x prog").arc("first", "last"), Some(3), "{padding}");
        assert_eq!(
            ["first", "last"].map(|name| in_gprof(&sandbox, "prog", name).2),
            [3, 3],
            "{padding}"
        );
    }
}

#[test]
fn large_counts_never_wrap() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O1 -fno-toplevel-reorder -pg $SRC/runtime/huge_counts.c {OBJECT} -o prog; ./prog"
    ));
    let (_, seconds, calls) = in_gprof(&sandbox, "prog", "work");
    assert_eq!((seconds, calls), (200.0, 5_000_000_000));
    let report = sandbox.report("gmon.out");
    assert_eq!(
        (report.calls("work"), &report.row("work")["self_samples"]),
        (Some(5_000_000_000), &200_000.into())
    );
}

#[test]
fn the_header_pauses_resumes_and_takes_snapshots() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -Wall -Werror -O2 -pg -I$(dirname $(arcprof runtime header)) $SRC/runtime/control.c {OBJECT} -o prog; ./prog"));
    let report = sandbox.report("gmon.out");
    assert_eq!(
        (sandbox.report("snapshot.out -x prog").calls("work"), report.calls("work")),
        (Some(1), Some(101))
    );
    assert!(report.find("while_paused").is_none());

    // The live file holds what the snapshot does, and the two must not add up.
    sandbox.run("rm *.out; ./prog die");
    assert_eq!(sandbox.files("gmon").len(), 2);
    assert_eq!(sandbox.report("gmon.out*").0, sandbox.report("*.live").0);
    assert_eq!(sandbox.report("*.live").calls("work"), Some(101));
}

fn with_plugins() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O2 -pg -fPIC -shared -DWORK=work $SRC/record/plugin.c {OBJECT} -o plugin.so
         gcc $SRC/record/plugin_host.c -o host"
    ));
    sandbox
}

#[test]
fn reloading_adds_up_and_unloading_leaves_nothing_running() {
    let sandbox = with_plugins();
    sandbox.run("mkdir twin; cp plugin.so twin/; ./host 20000000 ./plugin.so 1 twin/plugin.so 7 ./plugin.so 2");
    assert_eq!(sandbox.files("gmon").len(), 2);
    let report = sandbox.report("gmon.out.*.plugin.so");
    assert!(report.calls("work") == Some(3) && report.own("work") > 0.7);
    assert_eq!(sandbox.report("gmon.out.*.plugin.so.2 -x twin/plugin.so").calls("work"), Some(7));

    sandbox.run(
        "rm gmon.out*; gcc -O2 -pthread $SRC/runtime/unload_race.c -o race; ./race ./plugin.so",
    );
    assert_eq!(sandbox.report("gmon.out*").calls("work"), Some(200));
}

#[test]
fn two_hundred_libraries_coexist_with_a_host_that_uses_glibc() {
    let sandbox = with_plugins();
    sandbox.run(
        "gcc -pg $SRC/record/plugin_host.c -o host
         for n in $(seq 200); do cp plugin.so $n.so; arguments+=(./$n.so $n); done
         ./host --keep 1000 ${arguments[@]}",
    );
    assert_eq!(sandbox.files("gmon").len(), 201);
    assert_eq!(
        [1, 77, 200].map(|n| in_gprof(&sandbox, &format!("{n}.so gmon.out.*.{n}.so"), "work").2),
        [1, 77, 200]
    );
    let all = sandbox.report("gmon.out.*");
    let calls = all
        .rows()
        .iter()
        .filter(|row| row["name"] == "work")
        .map(|row| row["calls"].as_u64().unwrap());
    assert_eq!(calls.sum::<u64>(), 200 * 201 / 2);
}

#[test]
fn a_self_profiling_library_is_counted_by_the_recorder_instead() {
    let sandbox = with_plugins();
    sandbox.run("arcprof record -- ./host 1000 ./plugin.so 3 ./plugin.so 4");
    assert_eq!((sandbox.report("").calls("work"), sandbox.files("gmon").len()), (Some(7), 0));
}

#[test]
fn short_lived_threads_do_not_grow_memory() {
    let sandbox = with_program("runtime/short_threads.c");
    assert!(sandbox.run("./prog").stdout.trim().parse::<i64>().unwrap() < 64);
    assert_eq!(sandbox.report("gmon.out").calls("brief"), Some(3000));
}

#[test]
fn closed_descriptors_and_reset_signals_do_no_harm() {
    let sandbox = with_program("runtime/hostile.c");
    sandbox.run("./prog");
    let report = sandbox.report("gmon.out");
    assert_eq!(report.calls("work"), Some(1));
    assert!(report.own("work") > 0.7 && report.summary("samples") > 10.0);
}

#[test]
fn a_place_that_cannot_be_written_costs_one_line() {
    let sandbox = with_program("record/many_arcs.c");
    let one_line = |script: &str, cause: &str| {
        let run = sandbox.run(script);
        assert!(
            run.stderr.lines().count() == 1 && run.stderr.contains(cause) && !run.stdout.is_empty(),
            "{run:?}"
        );
    };
    one_line("GMON_OUT_PREFIX=absent/x ./prog", "no such folder");
    one_line("ulimit -f 1; ./prog", "size limit");
    sandbox.run("GMON_OUT_PREFIX=absent/x ./prog 2>&-; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; GMON_OUT_PREFIX=absent/x ./prog 2>&4");
    if is_root() {
        one_line(&format!("{AS_NOBODY} ./prog"), "permission denied");
        let on_small_disk = "mkdir -p small; unshare -m sh -ec 'mount -t tmpfs -o size=100k none small; cd small; ../prog; cp *.live ..'";
        one_line(on_small_disk, "no space left");
        assert!(sandbox.run("arcprof report *.live").stdout.contains("Calls are missing"));
    }
}

#[test]
fn planted_links_are_not_followed() {
    let sandbox = with_program("record/endings.c");
    sandbox.run("echo kept >victim; sh -c 'for name in gmon.out gmon.out.$$.live gmon.out.$$.tmp; do ln -s victim $name; done; exec ./prog end'");
    assert_eq!(std::fs::read_to_string(sandbox.path("victim")).unwrap(), "kept\n");
    assert_eq!(sandbox.report("gmon.out").calls("before"), Some(1));
}

#[test]
fn a_setuid_process_ignores_the_variables() {
    if !is_root() {
        return;
    }
    let sandbox = with_program("record/endings.c");
    sandbox.run(&format!("chmod u+s prog; mkdir chosen; {AS_NOBODY} env GMON_OUT_PREFIX=chosen/x LD_PRELOAD= ARCPROF_RECORDING=0:chosen ./prog end; rmdir chosen"));
    assert_eq!(sandbox.files("gmon"), ["gmon.out"]);
}

#[test]
fn the_runtime_unpacks_where_it_can_be_loaded() {
    let sandbox = Sandbox::new();
    for cache in ["/proc/absent", "\"$PWD/a space\""] {
        let run = sandbox.run(&format!("LD_PRELOAD=$(XDG_CACHE_HOME={cache} TMPDIR=$PWD arcprof runtime shared) cat /proc/self/maps"));
        assert!(run.stdout.contains("libarcprof.so") && run.stderr.is_empty(), "{run:?}");
    }
    sandbox.run("cp $(arcprof runtime shared) whole; echo damaged >$(arcprof runtime shared); cmp whole $(arcprof runtime shared)");
}

#[test]
fn the_doctor_names_each_fault_and_no_other() {
    let sandbox = Sandbox::new();
    let faults =
        ["no -pg code", "glibc's mcount", "stripped:", "no debug information", "statically linked"];
    for (build, expected) in [
        (format!("-g -pg {OBJECT}"), vec![]),
        (format!("-g -pg -static {OBJECT}"), vec![]),
        (format!("-g {OBJECT}"), vec!["no -pg code"]),
        (format!("-pg {OBJECT}"), vec!["no debug information"]),
        ("-g -pg -fPIC -shared".into(), vec!["glibc's mcount"]),
        ("-g -pg -static".into(), vec!["glibc's mcount", "statically linked"]),
        ("-s".into(), vec!["no -pg code", "stripped:", "no debug information"]),
    ] {
        let advice = sandbox
            .run(&format!("gcc $SRC/record/clones.c {build} -o binary; arcprof doctor binary"))
            .stdout;
        assert_eq!(
            faults.into_iter().filter(|fault| advice.contains(fault)).collect::<Vec<_>>(),
            expected,
            "{advice}"
        );
    }
    sandbox.fails("arcprof doctor absent", 1, &["absent"]);
}

#[test]
fn each_remedy_of_the_doctor_mends_its_fault() {
    let sandbox = Sandbox::new();
    for (faulty, remedy, added) in [
        (&*format!("-g {OBJECT}"), "compile it with -pg", "-pg"),
        ("-g -pg -static", "add $(arcprof runtime object)", OBJECT),
        (
            "-pg -fno-asynchronous-unwind-tables",
            "-fasynchronous-unwind-tables",
            "-fasynchronous-unwind-tables",
        ),
        ("-pg -Wl,--build-id=none", "-Wl,--build-id", "-Wl,--build-id"),
    ] {
        let advice = |flags: &str| {
            let build = format!("gcc -O2 $SRC/runtime/counted.c {faulty} {flags} -o prog");
            sandbox.run(&format!("{build}; arcprof doctor prog")).stdout
        };
        assert!(advice("").contains(remedy) && !advice(added).contains(remedy), "{faulty}");
        sandbox.run("arcprof record -- ./prog");
        assert_eq!(sandbox.report("").calls("counted"), Some(7), "{faulty}");
    }
    // The object cannot be linked into these, so the doctor must not suggest it.
    let advice =
        sandbox.run("gcc -m32 -pg $SRC/runtime/counted.c -o prog; arcprof doctor prog").stdout;
    assert!(
        advice.contains("report gmon.out -x") && !advice.contains("runtime object"),
        "{advice}"
    );
    sandbox.run("./prog");
    assert_eq!(sandbox.report("gmon.out -x prog").calls("counted"), Some(7));
}
