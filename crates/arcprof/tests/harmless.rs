//! The runtime never changes what a program does, whatever its libc, launcher or sandbox.

mod support;

use support::*;

const OBJECT: &str = "$(arcprof runtime object)";
const COUNTED: &str = "gcc -O2 -pg $SRC/runtime/counted.c -o prog";

/// Runs `command` alone and recorded, checks that it prints the same, and returns the report's text.
#[track_caller]
fn same_as_alone(sandbox: &Sandbox, command: &str) -> String {
    let environment = "env -i Z=1 PATH=\"$PATH\" A=2";
    let alone = sandbox.run(&format!("{environment} {command}"));
    let recorded =
        sandbox.run(&format!("rm -f gmon.out*; {environment} arcprof record -q -- {command}"));
    let theirs = |text: &str| -> Vec<String> {
        text.lines().filter(|line| !line.starts_with("arcprof: ")).map(String::from).collect()
    };
    assert!(alone.stdout == recorded.stdout, "{command}: {alone:?} {recorded:?}");
    assert_eq!(theirs(&alone.stderr), theirs(&recorded.stderr), "{command}");
    warnings(sandbox)
}

fn warnings(sandbox: &Sandbox) -> String {
    sandbox.run("arcprof report").stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_counted(sandbox: &Sandbox, command: &str) {
    let report = same_as_alone(sandbox, command);
    assert!(
        !report.contains("Calls are") && sandbox.files("gmon").is_empty(),
        "{command}: {report}"
    );
    assert_eq!(sandbox.report("").calls("counted"), Some(7), "{command}");
}

/// Follows the report's advice to read the program's own file.
#[track_caller]
fn assert_left_to_glibc(sandbox: &Sandbox, command: &str, cause: &str) {
    let report = same_as_alone(sandbox, command);
    assert!(report.contains("Calls are missing in prog") && report.contains(cause), "{report}");
    let advice =
        report.split('`').find(|part| part.starts_with("arcprof report gmon")).expect(&report);
    assert_eq!(Report(sandbox.json(&format!("{advice} --json"))).calls("counted"), Some(7));
}

#[test]
fn calls_are_counted_however_the_program_is_started_and_it_sees_its_own_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("Makefile", "all:\n\t@./prog\n");
    sandbox.write("script", "#! /usr/bin/env sh\n./prog\n");
    sandbox.write("bare-script", "./prog\n");
    sandbox
        .run(&format!("{COUNTED}; gcc -w $SRC/runtime/launcher.c -o launcher; chmod +x *script"));
    for way in [
        "execl",
        "no-environment",
        "fexecve",
        "system",
        "popen",
        "vfork",
        "spawn",
        "spawn-huge",
        "bad-pointers",
    ] {
        assert_counted(&sandbox, &format!("./launcher {way} ./prog"));
    }
    for command in [
        "./prog",
        "./script",
        "./bare-script",
        "make -s",
        "env -i ./prog",
        "env LD_PRELOAD=libm.so.6 B=3 ./prog",
        "env LD_PRELOAD= ./prog",
        "/lib64/ld-linux-x86-64.so.2 --library-path . ./prog",
    ] {
        assert_counted(&sandbox, command);
    }
    if is_root() {
        assert_counted(
            &sandbox,
            "setpriv --reuid 65534 --regid 65534 --clear-groups env GMON_OUT_PREFIX=/dev/null/x ./prog 2>/dev/null",
        );
    }
}

#[test]
fn programs_that_look_at_themselves_see_nothing_of_the_runtime() {
    let sandbox = Sandbox::new();
    sandbox.run(COUNTED);
    for command in ["env", "sh -c printenv", "cat /proc/self/environ", "setarch -R ldd ./prog"] {
        same_as_alone(&sandbox, command);
    }
}

#[test]
fn a_program_with_another_libc_or_word_size_runs_as_it_does_alone() {
    if !has_tools(&["musl-gcc"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(
        "musl-gcc $SRC/runtime/counted.c -o musl
         cp -L /lib/ld-musl-x86_64.so.1 loader
         musl-gcc $SRC/runtime/counted.c -Wl,--dynamic-linker=$PWD/loader -o elsewhere
         gcc -static $SRC/runtime/counted.c -o static
         gcc -m32 -O2 -pg $SRC/runtime/counted.c -o prog
         LD_PRELOAD=$(arcprof runtime shared) ./musl",
    );
    for command in ["./musl", "env ./musl", "./elsewhere", "./static", "env ./static"] {
        assert!(!same_as_alone(&sandbox, command).contains("Calls are"), "{command}");
    }
    assert_left_to_glibc(&sandbox, "./prog", "another architecture");
    assert_left_to_glibc(&sandbox, "env ./prog", "another architecture");
}

#[test]
fn a_static_program_keeps_its_own_counts_and_the_remedy_records_them() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{COUNTED} -static"));
    assert_left_to_glibc(&sandbox, "./prog", "statically linked");
    assert_left_to_glibc(&sandbox, "env ./prog", "$(arcprof runtime object)");
    sandbox.run(&format!("{COUNTED} -static {OBJECT}"));
    assert_counted(&sandbox, "./prog");
    assert_counted(&sandbox, "env ./prog");

    sandbox.run(&format!("{COUNTED}; gcc -w -static $SRC/runtime/launcher.c -o launcher"));
    assert_left_to_glibc(&sandbox, "./launcher execl ./prog", "not passed on through static");
}

#[test]
fn another_root_a_noexec_mount_and_a_setuid_program_get_no_runtime() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "{COUNTED}; mkdir jail; cp --parents -L /lib64/ld-linux-x86-64.so.2 /lib/x86_64-linux-gnu/libc.so.6 jail; cp prog jail"
    ));
    same_as_alone(&sandbox, "$(command -v chroot) jail /prog");
    assert_eq!(sandbox.report("jail/gmon.out -x prog").calls("counted"), Some(7));
    let noexec = "mount --bind /tmp/arcprof-runtime-0{,}; mount -o remount,bind,noexec /tmp/arcprof-runtime-0; ./prog >/dev/null";
    assert_left_to_glibc(
        &sandbox,
        &format!("unshare -m bash -ec '{noexec}'"),
        "without the runtime",
    );

    sandbox.run("chown 65534 prog .; chmod u+s prog; rm gmon.out");
    assert!(same_as_alone(&sandbox, "./prog").contains("as the user and group that it runs as"));
    sandbox.run(
        "rm arcprof.data*; cp $(command -v arcprof) .
         setpriv --reuid 65534 --regid 65534 --clear-groups ./arcprof record -- ./prog",
    );
    assert_eq!(sandbox.report("").calls("counted"), Some(7));
}

#[test]
fn a_program_that_landlock_keeps_from_our_folder_keeps_its_own_counts() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{COUNTED}; gcc $SRC/runtime/landlocked.c -o landlocked"));
    let refusal = sandbox.run("./landlocked /bin/true || echo refused").stdout;
    if available(refusal.is_empty(), "Landlock") {
        assert_left_to_glibc(&sandbox, "sh -c './prog; ./landlocked ./prog'", "sandbox");
    }
}

#[test]
fn both_runtimes_work_with_glibc_2_17() {
    let old = root().join("target/tools/glibc-2.17");
    if !available(old.exists(), "the old glibc that scripts/install-tools installs") {
        return;
    }
    let old = old.display();
    let cc = format!(
        "gcc -O2 -no-pie --sysroot={old} -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu -B{old}/usr/lib64 -L{old}/lib64 -L{old}/usr/lib64 \
         -Wl,--dynamic-linker={old}/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,{old}/lib64"
    );
    let sandbox = Sandbox::new();
    // The old libpthread insists on starting first, so the runtime starts later with it.
    for threads in ["", "-Wl,--no-as-needed -pthread"] {
        sandbox.run(&format!(
            "{cc} {threads} -pg $SRC/runtime/counted.c -o prog; {cc} {threads} -w $SRC/runtime/launcher.c -o launcher"
        ));
        assert_counted(&sandbox, "./launcher system ./prog");
        assert_counted(&sandbox, "./launcher fexecve ./prog");
    }
    for (linked, environment) in [(OBJECT, ""), ("", "LD_PRELOAD=$(arcprof runtime shared)")] {
        sandbox.run(&format!(
            "{cc} -pg -pthread $SRC/runtime/cancel.c {linked} -o prog; {environment} ./prog"
        ));
        let report = sandbox.report("gmon.out -x prog");
        assert!(report.calls("endless") == Some(1) && report.own("afterwards") > 0.0);
    }
}

#[test]
fn the_object_keeps_a_librarys_cet_marks() {
    let sandbox = Sandbox::new();
    // Debian's start files have no marks themselves.
    let notes = sandbox.run(&format!(
        "gcc -pg -fcf-protection -fPIC -shared -nostartfiles $SRC/record/library.c {OBJECT} -o libw.so
         readelf -n libw.so"
    ));
    assert!(notes.stdout.contains("IBT, SHSTK"), "{notes:?}");
    let code = sandbox.run("objdump -dC --no-show-raw-insn libw.so").stdout;
    for function in ["on_load", "on_unload", "on_signal", "instance::after_fork", "mcount"] {
        let body = code.split(&format!("{function}>:\n")).nth(1).expect(function);
        assert!(body.lines().next().unwrap().ends_with("endbr64"), "{function}");
    }
}

#[test]
fn no_seccomp_mode_kills_a_counted_program_or_loses_its_calls() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -pg -pthread -c $SRC/runtime/sandboxed.c");
    for link in ["", OBJECT, &format!("-static {OBJECT}")] {
        sandbox.run(&format!("gcc -pthread sandboxed.o {link} -o prog"));
        for (how, calls) in [("strict", 1024), ("tight", 3072), ("tight-unseen", 3072)] {
            sandbox.run(&format!("arcprof record -- ./prog {how}"));
            assert_eq!(sandbox.report("").calls("decode"), Some(calls), "{link} {how}");
        }
    }
    sandbox.run("./prog strict");
    let report = sandbox.report("gmon.out.*.live");
    assert!(report.calls("decode") == Some(1024) && report.own("decode") > 0.8);
}

#[test]
fn a_plugin_is_ready_to_count_before_its_first_call() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -pg -fPIC -shared -DWORK=work $SRC/record/plugin.c -o plugin.so
         gcc $SRC/runtime/strict_host.c -o host
         arcprof record -- ./host
         LD_PRELOAD=$(arcprof runtime shared) ./host",
    );
    assert_eq!(["", "*.live"].map(|file| sandbox.report(file).calls("work")), [Some(5); 2]);
    sandbox.run("rm *.live; LD_PRELOAD=$(arcprof runtime shared):./plugin.so /bin/true");
    assert!(sandbox.files("gmon").is_empty());
}

#[test]
fn only_a_harmless_filter_lets_the_runtime_through_an_exec() {
    let sandbox = Sandbox::new();
    sandbox.write("exit.s", ".globl _start\n_start: mov $231, %eax; xor %edi, %edi; syscall\n");
    sandbox.run(&format!(
        "{COUNTED}; gcc -O2 -pthread $SRC/runtime/sandboxed.c -o sandboxed; gcc -nostdlib -static exit.s -o exit"
    ));
    same_as_alone(&sandbox, "./sandboxed tight ./exit");
    assert_counted(&sandbox, "./sandboxed harmless /usr/bin/env ./prog");
    assert_left_to_glibc(&sandbox, "./sandboxed lockless ./prog", "sandbox that may forbid");
    assert_left_to_glibc(&sandbox, "./sandboxed lockless-unseen ./prog", "sandbox that may forbid");
}

#[test]
fn the_timers_disturb_no_wait_and_sample_a_host_that_blocks_signals() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -pg -pthread $SRC/runtime/waits.c {OBJECT} -o prog; ./prog"));
    let report = sandbox.report("gmon.out");
    let parsing = report.row("parse")["self_seconds"].as_f64().unwrap();
    assert!(report.calls("parse") == Some(100) && parsing > 0.6 * report.summary("cpu_seconds"));
}

#[test]
fn glibc_still_cancels_threads_and_changes_their_user() {
    let sandbox = Sandbox::new();
    for flags in ["", "-static"] {
        sandbox
            .run(&format!("gcc -O2 -pg -pthread {flags} $SRC/runtime/cancel.c {OBJECT} -o prog"));
        sandbox.run("timeout 60 ./prog");
        assert!(sandbox.report("gmon.out").row("afterwards")["self_seconds"].as_f64() > Some(0.05));
    }
}

#[test]
fn the_next_run_clears_the_folder_of_a_killed_recorder_and_no_other() {
    let sandbox = Sandbox::new();
    let folders = || sandbox.files("arcprof-calls").len();
    sandbox.try_run("TMPDIR=$PWD arcprof record -- sh -c 'kill -9 $PPID'");
    assert_eq!(folders(), 1);
    let inner = "arcprof record -o inner.data -- true; ls -d arcprof-calls*";
    let listed = sandbox.run(&format!("TMPDIR=$PWD arcprof record -- sh -c '{inner}'")).stdout;
    assert_eq!((listed.lines().count(), folders()), (1, 0));
}
