//! `record --heap`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use crate::support::*;
use crate::{SAMPLERS, caveats};

/// A function, and its bytes, blocks and leaked bytes.
type Figures = (&'static str, [u64; 3]);

const OF_C: [Figures; 9] = [
    ("by_malloc", [100_000, 100, 0]),
    ("by_calloc", [2100, 1, 2100]),
    ("by_realloc", [305_010, 3, 300_000]),
    ("aligned", [4480, 3, 1280]),
    ("by_strdup", [12, 1, 12]),
    ("nothing", [0, 1, 0]),
    ("spike", [8_000_000, 8, 0]),
    ("in_thread", [7700, 100, 0]),
    ("realigned", [256, 4, 0]),
];
const OF_CPP: [Figures; 2] = [("by_new", [394, 5, 30]), ("by_vector", [8188, 11, 0])];

fn own(report: &Report, name: &str) -> u64 {
    report.find(name).map_or(0, |row| row["self_value"].as_u64().unwrap())
}

fn total(report: &Report) -> u64 {
    report.rows().iter().map(|row| row["self_value"].as_u64().unwrap()).sum()
}

#[track_caller]
fn check(sandbox: &Sandbox, command: &str, expected: &[Figures]) {
    sandbox.run(command);
    let reports =
        ["allocated", "allocations", "leaked"].map(|it| sandbox.report(&format!("--event {it}")));
    let found =
        expected.iter().map(|&(name, _)| (name, reports.each_ref().map(|it| own(it, name))));
    assert_eq!(Vec::from_iter(found), expected, "{command}");
    assert_eq!(reports[0].0["summary"]["is_exact"], true, "{command}");
    for kind in ["not_intercepted", "intercepts_lost"] {
        assert_eq!(caveats(&reports[0], kind), [""; 0], "{command}");
    }
}

#[test]
fn each_way_to_allocate_counts_once_for_its_caller_with_any_allocator() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -g -c $SRC/patching/heap.c -o c.o; g++ -O2 -g -c $SRC/patching/heap.cc -o cc.o",
    );
    let archive = |name| format!("-Wl,-u,malloc,-Bstatic -l{name} -Wl,-Bdynamic");
    let shared =
        ["jemalloc", "tcmalloc_minimal", "mimalloc"].map(|it| format!("-Wl,--no-as-needed -l{it}"));
    let linked_in = ["jemalloc_pic", "tcmalloc_minimal"].map(archive);
    for link in ["".into(), "-static".into()].into_iter().chain(shared).chain(linked_in) {
        sandbox.run(&format!("g++ c.o {link} -o c; g++ cc.o {link} -o cc"));
        check(&sandbox, &format!("arcprof record --heap -- ./c '{link}'"), &OF_C);
        check(&sandbox, &format!("arcprof record --heap=exact -- ./cc # {link}"), &OF_CPP);
    }
}

#[test]
fn an_exception_passes_through_new_and_the_next_try_counts() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -g $SRC/patching/heap.cc -o cc");
    for (mode, library) in [("exact", ""), ("sampled", "libjemalloc.so.2")] {
        sandbox.run(&format!("arcprof record --heap={mode} -- env LD_PRELOAD={library} ./cc fail"));
        assert_eq!(own(&sandbox.report("--event leaked"), "after_failure"), 55, "{mode}");
    }
}

#[test]
fn rust_counts_once_with_its_own_allocator_or_the_system_one() {
    let sandbox = Sandbox::new();
    for flags in ["-O", "--cfg own"] {
        sandbox.run(&format!("rustc --edition 2024 -g {flags} $SRC/patching/heap.rs"));
        check(&sandbox, "arcprof record --heap -- ./heap", &[("heap::by_vec", [13_800, 3, 5000])]);
    }
}

#[test]
fn the_totals_are_those_of_valgrind() {
    if !has_tools(&["valgrind"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 $SRC/patching/heap.cc -o cc; seq 3000 | rev > lines");
    for command in ["./cc", "sed -E s/(.)(.)/x/ lines"] {
        let command = command.replace('(', "\\(").replace(')', "\\)");
        // Valgrind's own libraries would otherwise free what is left.
        let options = "--run-libc-freeres=no --run-cxx-freeres=no --undef-value-errors=no";
        let said = sandbox
            .run(&format!("valgrind {options} {command} >/dev/null"))
            .stderr
            .replace(',', "");
        let before = |words: &str| {
            said.split_once(words).unwrap().0.rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        };
        sandbox.run(&format!("arcprof record --heap=exact -- {command} >/dev/null"));
        let ours = ["allocated", "allocations", "leaked"]
            .map(|it| total(&sandbox.report(&format!("--event {it}"))));
        assert_eq!(ours, [" bytes allocated", " allocs", " bytes in "].map(before), "{command}");
    }
}

#[test]
fn forks_and_a_kill_keep_their_figures_beside_other_patches_and_either_sampler() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/patching/heap.c -o c");
    let with_child = [&OF_C[..], &[("in_child", [333, 1, 333])]].concat();
    for sampler in SAMPLERS {
        check(
            &sandbox,
            &format!("arcprof record --heap=exact {sampler} -- sh -c './c fork; true'"),
            &with_child,
        );
        check(
            &sandbox,
            &format!("arcprof record --heap {sampler} -- ./c killed || [ $? = 137 ]"),
            &OF_C,
        );
    }
    check(
        &sandbox,
        "arcprof record --heap --locks --calls-in '*' --probe 'malloc%return' -- ./c fork",
        &with_child,
    );
    assert_eq!(sandbox.report("").calls("realigned"), Some(4));
}

#[test]
fn the_events_pass_through_filters_merging_and_exports() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/patching/heap.c -o c; arcprof record --heap=exact -- sh -c './c; ./c; true'");
    // Processes that run in turn have no peak in common.
    let peak = sandbox.report("--event peak");
    let expected =
        [("spike", 8_000_000), ("by_realloc", 300_000), ("by_malloc", 0), ("by_strdup", 0)];
    assert_eq!(expected.map(|(name, _)| (name, own(&peak, name))), expected);
    let sizes = peak.0["summary"]["heap"]["sizes"].as_array().unwrap();
    assert_eq!(sizes.iter().filter_map(|it| it.as_u64()).max(), Some(total(&peak)));

    let stacks = sandbox.run("arcprof export --format folded --event allocations -o -").stdout;
    let deepest =
        stacks.lines().find(|line| line.contains("main;realigned;realigned;realigned;realigned "));
    assert!(deepest.is_some_and(|line| line.contains("_start;")), "{stacks}");
    assert_eq!(total(&sandbox.report("--event allocated --where via=strdup --process c")), 24);
    assert_eq!(own(&sandbox.report("--event leaked --from 0.000001"), "by_calloc"), 4200);

    sandbox.run("cp arcprof.data b.data; arcprof merge -o sum.data arcprof.data b.data; arcprof export --format pprof -o p.pb.gz");
    let spike = |arguments| own(&sandbox.report(arguments), "spike");
    assert_eq!(
        ["sum.data --event allocated", "sum.data --event peak"].map(spike),
        [32_000_000, 8_000_000]
    );
    assert_eq!(spike("p.pb.gz --event allocated"), 16_000_000);
}

#[test]
fn a_sample_is_marked_and_lies_within_its_error() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/patching/churn.c -o churn; arcprof record --heap -- ./churn");
    let cases =
        [("allocated", "small", 96e6), ("allocations", "small", 2e6), ("leaked", "leak", 40e6)];
    for (event, name, truth) in cases {
        let report = sandbox.report(&format!("--event {event}"));
        assert_eq!(report.0["summary"]["is_exact"], false);
        let error = report.row(name)["self_error"].as_f64().unwrap();
        assert!(error < truth / 3.0, "{event}: {error}");
        // The error is two standard deviations.
        assert_near(own(&report, name) as f64, truth, 3.0 * error);
        let text = sandbox.run(&format!("arcprof report --event {event}")).stdout;
        assert!(text.contains('~') && text.contains('±'), "{text}");
    }
    sandbox.run("arcprof record --heap=exact -- ./churn");
    for (event, name, truth) in cases {
        assert_eq!(own(&sandbox.report(&format!("--event {event}")), name) as f64, truth);
    }
}

#[test]
fn a_running_process_is_recorded_even_if_arcprof_is_killed_and_is_then_as_before() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/patching/on_demand.c -o server");
    let mut server = sandbox
        .command("exec ./server")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut requests, mut answers) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    answers.read_exact(&mut [0]).unwrap();
    let mappings = || sandbox.run(&format!("grep -v heap /proc/{}/maps", server.id())).stdout;
    let before = mappings();
    for signal in ["KILL", "INT"] {
        let script = format!("exec arcprof record --heap -p {} -o {signal}.data", server.id());
        let mut recorder = sandbox.command(&script).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(recorder.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(said.any(|line| line.contains("Ctrl-C")));
        for _ in 0..3 {
            requests.write_all(b"\n").and_then(|()| answers.read_exact(&mut [0])).unwrap();
        }
        let leaked = format!("{signal}.data --event leaked");
        if signal == "KILL" {
            sandbox.run(&format!(
                "until arcprof report {leaked} 2>&1 | grep '1,500.*serve'; do sleep 0.2; done"
            ));
        }
        sandbox.run(&format!("kill -{signal} {}", recorder.id()));
        said.for_each(drop);
        recorder.wait().unwrap();
        let report = sandbox.report(&leaked);
        let leaks = report.rows().iter().filter(|row| row["self_value"] != 0);
        let leaks = BTreeMap::from_iter(
            leaks.map(|row| (row["name"].as_str().unwrap(), row["self_value"].as_u64())),
        );
        assert_eq!(leaks, [("serve", Some(1500))].into(), "{signal}");
        let outside = report.0["summary"]["heap"]["resident_outside_bytes"].as_u64();
        assert!((Some(40_000_000)..Some(52_000_000)).contains(&outside), "{outside:?}");
    }
    assert_eq!(mappings(), before);
    drop(requests);
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_program_whose_allocator_cannot_be_found_is_said_to_be_missing() {
    let sandbox = Sandbox::new();
    sandbox
        .run("gcc -O2 -static -s $SRC/patching/heap.c -o c; arcprof record --heap --locks -- ./c");
    let said = caveats(&sandbox.report("--event allocated"), "not_intercepted");
    assert!(
        said.len() == 2 && said.iter().all(|it| it.contains("in c: it is stripped")),
        "{said:?}"
    );
    assert!(!sandbox.run("arcprof report --event allocated").stdout.contains("Every allocation"));
}

#[test]
fn what_has_ended_leaves_nothing_to_what_follows() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -g $SRC/patching/heap_turns.cc -o prog; arcprof record --heap -- ./prog");
    let (peak, leaked) = (sandbox.report("--event peak"), sandbox.report("--event leaked"));
    assert_eq!(["in_child", "in_parent"].map(|name| own(&peak, name)), [100_000_000, 0]);
    let names = ["in_child", "calm", "with_header", "across_vfork"];
    assert_eq!(names.map(|name| own(&leaked, name)), [300_000_000, 2400, 0, 0]);
}

#[test]
fn a_static_program_has_no_false_leaks_and_its_stacks_end_in_its_own_code() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -static $SRC/patching/heap_static.cc -o prog");
    check(&sandbox, "arcprof record --heap -- ./prog", &[("with_header", [1016, 1, 0])]);
    let annotated = sandbox.run("arcprof annotate --event allocated with_header").stdout;
    assert!(!annotated.contains("start of an instruction"), "{annotated}");
    let through = |via| sandbox.report(&format!("--event allocations --where via={via}"));
    assert_eq!(["fopen", "fprintf"].map(|via| own(&through(via), "by_stdio")), [1, 1]);
}

#[test]
fn a_fork_has_its_parents_blocks_in_its_heap_and_each_program_keeps_its_name() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/patching/heap_lineage.c -o first; cp first second");
    sandbox.run("arcprof record --heap -- ./first ./second");
    let reports =
        ["first", "second"].map(|it| sandbox.report(&format!("--event leaked --process {it}")));
    let leaks =
        reports.each_ref().map(|it| ["before_exec", "after_exec"].map(|name| own(it, name)));
    assert_eq!(leaks, [[30_000_000, 0], [0, 700]]);
    let heap = &sandbox.report("--event leaked").0["summary"]["heap"];
    let outside = heap["resident_outside_bytes"].as_u64();
    assert!((Some(9_000_000)..Some(22_000_000)).contains(&outside), "{heap}");
}

#[test]
fn a_module_keeps_its_patches_when_another_is_mapped_between_its_segments() {
    let sandbox = Sandbox::new();
    let link = "-Wl,-z,noseparate-code,-z,max-page-size";
    sandbox.run(&format!("gcc -O2 -static {link}=0x200000 $SRC/patching/in_gap.c -o prog"));
    sandbox.run(&format!("echo 'void f() {{}}' | gcc -shared {link}=4096 -x c - -o lib.so"));
    check(&sandbox, "arcprof record --heap -- ./prog lib.so", &[("main", [500, 1, 500])]);
}
