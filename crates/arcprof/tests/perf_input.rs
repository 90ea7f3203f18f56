//! Files that the installed perf writes, as input.

mod support;

use support::*;

/// `-N` keeps perf from copying binaries into the user's cache, and without `--no-bpf-event` it
/// takes a second to end.
const RECORD: &str = "perf record -q -N --no-bpf-event -F 999 -o perf.data";

fn with_program(flags: &str) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    let works = sandbox.try_run(&format!("{RECORD} -e cpu-clock true")).code == 0;
    sandbox.run(&format!("gcc -O2 -g {flags} $SRC/perf/shares.c -o prog"));
    available(works, "a perf that may record").then_some(sandbox)
}

/// The number of lines that `perf script` prints, which is one for each sample.
fn perf_count(sandbox: &Sandbox, filter: &str) -> f64 {
    let script = format!("perf script -i perf.data -G -F event,ip,sym | grep -c -- '{filter}'");
    sandbox.run(&script).stdout.trim().parse().unwrap()
}

#[track_caller]
fn assert_callers(report: &Report) {
    assert!(report.own("work") > 0.7);
    let (heavy, light) = (report.total("heavy"), report.total("light"));
    assert_near(heavy / (heavy + light), 0.75, 0.15);
    assert!(report.total("main") > 0.7);
}

#[test]
fn dwarf_stacks_are_unwound_in_every_form_of_file() {
    let Some(sandbox) = with_program("-fomit-frame-pointer") else { return };
    for form in ["", "-z", "-o - >perf.data", "-z -o - >perf.data"] {
        sandbox.run(&format!("{RECORD} -e cpu-clock --call-graph dwarf {form} ./prog"));
        let report = sandbox.report("perf.data");
        assert_callers(&report);
        assert!(report.total("_start") > 0.7, "{form}");
        assert_eq!(report.row("work")["line"], 8);
        if !form.contains("-z") {
            assert_eq!(report.summary("samples"), perf_count(&sandbox, "cpu-clock"));
            assert_eq!(report.row("work")["self_samples"], perf_count(&sandbox, " work$"));
        }
    }
}

#[test]
fn stacks_that_outgrow_their_copy_get_a_remedy() {
    let Some(sandbox) = with_program("-fomit-frame-pointer") else { return };
    for (bytes, is_cut) in [(8, true), (8192, false)] {
        sandbox.run(&format!("{RECORD} -e cpu-clock --call-graph dwarf,{bytes} ./prog"));
        let report = sandbox.run("arcprof report perf.data").stdout;
        assert_eq!(report.contains("--call-graph dwarf,65528"), is_cut, "{report}");
    }
}

#[test]
fn frame_pointer_stacks_regain_the_caller_of_a_leaf() {
    let Some(sandbox) = with_program("-fno-omit-frame-pointer") else { return };
    sandbox.run(&format!("{RECORD} -e cpu-clock -g sh -c './prog; true'"));
    assert_callers(&sandbox.report("perf.data"));
    assert!(sandbox.report("perf.data --by process").own("prog") > 0.7);
}

#[test]
fn a_group_that_its_leader_samples_gives_each_event_its_count() {
    let Some(sandbox) = with_program("") else { return };
    sandbox.run(&format!("{RECORD} -e '{{cpu-clock,page-faults,task-clock}}:uS' ./prog"));
    let listed = sandbox.run("perf script -i perf.data -F event,period").stdout;
    let events = sandbox.report("perf.data").0["summary"]["events"].clone();
    assert_eq!(events.as_array().unwrap().len(), 3);
    for event in events.as_array().unwrap() {
        let lines = listed.lines().filter(|line| line.contains(event["name"].as_str().unwrap()));
        let periods: Vec<u64> =
            lines.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect();
        assert_eq!(event["samples"], periods.len());
        assert_eq!(event["value"], periods.iter().sum::<u64>());
    }
}

#[test]
fn only_the_recorded_build_gives_names() {
    let Some(sandbox) = with_program("-no-pie") else { return };
    sandbox.run(&format!("{RECORD} -e cpu-clock ./prog; {RECORD} -e cpu-clock -o - ./prog >piped"));
    sandbox.run("mkdir kept debug; cp prog kept/; cp prog renamed; objcopy --only-keep-debug prog debug/prog.debug");
    sandbox.run("gcc -O1 -g -DROUNDS=1 $SRC/perf/shares.c -o prog");
    for arguments in
        ["perf.data", "perf.data -x prog", "perf.data -x /bin/sh", "piped", "piped -x prog"]
    {
        sandbox.fails(&format!("arcprof report {arguments}"), 1, &["mismatch", "--force"]);
    }
    assert!(sandbox.report("perf.data --force").find("work").is_none());
    assert!(
        sandbox.run("arcprof report perf.data -x prog --force").stdout.contains("may be wrong")
    );
    for arguments in ["-x renamed", "--debug-dir kept", "--debug-dir debug"] {
        assert!(sandbox.report(&format!("perf.data {arguments}")).own("work") > 0.7, "{arguments}");
    }
    assert!(sandbox.report("piped -x kept/prog").own("work") > 0.7);
    sandbox.run("rm prog");
    assert!(sandbox.run("arcprof report perf.data").stdout.contains("prog has no names"));
}

#[test]
fn perfs_cache_has_a_program_that_was_rebuilt() {
    let Some(sandbox) = with_program("") else { return };
    let report = Report(sandbox.json(
        "export HOME=$PWD; perf record -q --no-bpf-event -o perf.data -e cpu-clock:u ./prog
         gcc -O1 -DROUNDS=1 $SRC/perf/shares.c -o prog; arcprof report --json perf.data",
    ));
    assert!(report.own("work") > 0.7);
    assert_eq!(report.row("work")["module"], "prog");
}

#[test]
fn the_running_kernel_is_named_as_perf_names_it() {
    let Some(sandbox) = with_program("").filter(|_| is_root()) else { return };
    sandbox
        .run(&format!("{RECORD} -e cpu-clock:k -g dd if=/dev/urandom of=/dev/null bs=1M count=60"));
    let report = sandbox.report("perf.data");
    let hottest = &report.rows()[0];
    let name = hottest["name"].as_str().unwrap();
    assert_eq!(hottest["module"], "[kernel.kallsyms]");
    assert_eq!(hottest["self_samples"], perf_count(&sandbox, &format!(" {name}$")));
    assert!(report.total("vfs_read") > 0.5);
}

#[test]
fn a_tracepoints_fields_are_labels() {
    let sandbox = Sandbox::new();
    let record = |output| {
        let perf = format!("perf record -q -N --no-bpf-event -e syscalls:sys_enter_lseek {output}");
        let mount = "[ -e $0/events ] || mount -t tracefs none $0";
        format!("unshare -m sh -ec '{mount}; {perf}' /sys/kernel/tracing")
    };
    if !available(
        sandbox.try_run(&record("true")).code == 0,
        "root, and tracepoints for system calls",
    ) {
        return;
    }
    sandbox.run("gcc -O2 $SRC/kernel/calls.c -o calls");
    for output in ["-o file ./calls", "-o - ./calls >file"] {
        sandbox.run(&format!("rm -f file; {}", record(output)));
        assert_eq!(sandbox.report("file --where fd=77 --where offset=2").summary("samples"), 100.0);
        assert_eq!(sandbox.report("file --where whence=2").summary("samples"), 7.0);
    }
}

#[test]
fn a_cut_file_is_refused() {
    let Some(sandbox) = with_program("") else { return };
    sandbox.run(&format!("{RECORD} -e cpu-clock ./prog; head -c 3000 perf.data >cut"));
    sandbox.fails("arcprof report cut", 1, &["cut: it is cut short, at 3000 of"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_programs_stacks_are_unwound() {
    let Some(sandbox) = with_program("") else { return };
    sandbox.run("gcc -m32 -O2 -fomit-frame-pointer -nostdlib -static $SRC/perf/bare32.c -o prog");
    if available(sandbox.try_run("./prog").code == 0, "a kernel that runs 32-bit programs") {
        sandbox.run(&format!("{RECORD} -e cpu-clock --call-graph dwarf ./prog"));
        let report = sandbox.report("perf.data");
        assert!(
            report.own("work") > 0.7 && report.total("outer") > 0.7 && report.total("_start") > 0.7
        );
    }
}
