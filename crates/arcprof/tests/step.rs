//! `arcprof step`: its counts, against construction, the other engine and callgrind.
#![cfg(target_arch = "x86_64")]

mod step_support;
mod support;

use std::collections::BTreeMap;

use arcprof_profile::Profile;
use step_support::{Counts, address, assert_same, own, profile};
use support::{Report, Sandbox, assert_near, has_tools, workloads};

fn read(sandbox: &Sandbox) -> Profile {
    profile(sandbox, "arcprof.data")
}

fn counts(sandbox: &Sandbox) -> Counts {
    Counts::of(&read(sandbox))
}

fn built(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(script);
    sandbox
}

/// Checks that the program behaves the same with either engine as alone, and that they agree on
/// every instruction and call.
#[track_caller]
fn agree(sandbox: &Sandbox, options: &str, command: &str) -> Report {
    let alone = sandbox.try_run(command);
    let [stepped, fast] = ["--single-step", ""].map(|engine| {
        let outcome = sandbox.try_run(&format!("arcprof step {engine} {options} -- {command}"));
        assert_eq!((outcome.code, &outcome.stdout), (alone.code, &alone.stdout), "{outcome:#?}");
        counts(sandbox)
    });
    assert_same(&stepped, &fast);
    sandbox.report("")
}

#[test]
fn a_loop_has_the_count_that_it_was_built_with() {
    let sandbox = built("gcc -nostdlib -static -DROUNDS=5000000 $SRC/step/loop.S -o loop");
    let [first, second] = [(); 2].map(|()| {
        sandbox.fails("arcprof step -- ./loop", 7, &["counted 10,000,014 instructions"]);
        counts(&sandbox)
    });
    assert_eq!(first, second);
    assert_eq!(
        first.instructions[&("loop".into(), address(&sandbox, "loop", "spin_loop"))],
        5_000_000
    );
    let report = sandbox.report("");
    assert_eq!(report.0["summary"]["unit"], "instructions");
    assert_eq!(["_start", "spin", "fill"].map(|name| own(&report, name)), [5, 10_000_003, 6]);
    assert_eq!(report.arc("_start", "spin"), Some(1));
    let annotated = sandbox.json("arcprof annotate spin --json");
    assert_eq!(annotated["instructions"][1]["samples"], 5_000_000);
}

#[test]
fn a_range_counts_the_instructions_that_start_in_it() {
    let sandbox = built("gcc -nostdlib -static-pie -DROUNDS=100 $SRC/step/loop.S -o loop");
    let [low, high] = ["spin_loop", "spin_end"].map(|name| address(&sandbox, "loop", name));
    for (low, high, expected) in [(low, high, 200), (low - 1, high + 1, 201), (low + 1, high, 100)]
    {
        let report = agree(&sandbox, &format!("--range {low:#x}-{high:x}"), "./loop");
        assert_eq!(report.summary("samples"), f64::from(expected));
    }
}

#[test]
fn gmon_counts_do_not_wrap() {
    let sandbox = built("gcc -nostdlib -static -DROUNDS=200000 $SRC/step/loop.S -o loop");
    sandbox.fails("arcprof step --gmon gmon.out -- ./loop", 7, &["gmon.out for loop"]);
    let flat = sandbox.run("gprof -b -p loop gmon.out").stdout;
    let row = flat.lines().find(|line| line.ends_with("spin_loop"));
    assert_eq!(row.and_then(|row| row.split_whitespace().nth(2)), Some("400000.00"), "{flat}");
}

#[test]
fn engines_agree_on_compiled_control_flow() {
    let sandbox = Sandbox::new();
    for compiler in ["gcc -O0 -no-pie", "gcc -Os -fno-plt", "clang -O2 -fuse-ld=lld", "gcc -O2"] {
        sandbox.run(&format!("{compiler} $SRC/step/flow.c -o flow"));
        let report = agree(&sandbox, "--aslr --module flow", "./flow");
        let calls =
            ["jump_table", "computed_goto", "is_even", "is_odd"].map(|name| report.calls(name));
        assert_eq!(calls, [40, 6, 11, 11].map(Some), "{compiler}");
        assert_eq!(report.arc("is_even", "is_odd"), Some(11), "{compiler}");
        assert_eq!(report.arc("apply", "is_even"), Some(1), "{compiler}");
    }
    let whole = sandbox.report("");
    let part = agree(&sandbox, "--function is_odd --function compare", "./flow");
    assert_eq!(part.summary("samples") as u64, own(&whole, "is_odd") + own(&whole, "compare"));
    assert_eq!(part.calls("compare"), whole.calls("compare"));
    assert_eq!(part.arc("main", "is_odd"), None, "a tail call is not its caller's caller's");
}

#[test]
fn stripped_code_without_unwind_tables_is_counted_all_the_same() {
    let sandbox = built("gcc -O2 -fno-asynchronous-unwind-tables $SRC/step/flow.c -o flow");
    sandbox.run("arcprof step --module flow -- ./flow");
    let named = counts(&sandbox).instructions;
    sandbox.run("strip flow");
    agree(&sandbox, "--module flow", "./flow");
    assert_eq!(counts(&sandbox).instructions, named);
}

#[test]
fn exceptions_pass_through_counted_code() {
    let sandbox = built("g++ -O2 $SRC/step/exceptions.cc -o exceptions");
    assert_eq!(
        agree(&sandbox, "--module exceptions", "./exceptions").calls("Guard::~Guard()"),
        Some(13)
    );
    assert_eq!(
        agree(&sandbox, "--function rethrower", "./exceptions").calls("rethrower(int)"),
        Some(6)
    );
}

#[test]
fn threads_forks_and_new_images_are_counted() {
    let sandbox = built("gcc -O2 -pthread $SRC/step/family.c -o family");
    assert_eq!(agree(&sandbox, "--module family", "./family 20").calls("work"), Some(7 * 20));
    sandbox.run("arcprof step --function work -- sh -c './family 1000000; true'");
    let report = sandbox.report("");
    assert_eq!((report.calls("work"), own(&report, "work")), (Some(7_000_000), 14_000_000));
    assert_eq!(read(&sandbox).threads.len(), 7);
}

#[test]
fn threads_may_end_in_any_way() {
    let sandbox = built("gcc -O2 -pthread $SRC/step/churn.c -o churn");
    for _ in 0..3 {
        sandbox.fails("arcprof step ./churn", 5, &[]);
        assert_eq!(sandbox.report("").calls("work"), Some(3 * 40));
    }
}

#[test]
fn a_function_too_short_for_a_jump_is_entered_without_traps() {
    let sandbox = built("gcc -O1 -fcf-protection=none $SRC/step/short.c -o short");
    for function in ["empty", "increment", "wrapper"] {
        let stops =
            sandbox.run(&format!("arcprof step --function {function} ./short 20000")).stdout;
        assert!(stops.trim().parse::<u32>().unwrap() < 100, "{function} stopped {stops} times");
        let report = sandbox.report("");
        assert_eq!(report.arc("main", function), Some(20000));
        assert_eq!(report.summary("samples") as u64, own(&report, function));
        agree(&sandbox, &format!("--function {function}"), "./short 5 > /dev/null");
    }
}

#[test]
fn handlers_see_faults_at_their_original_addresses() {
    let sandbox = built("gcc -O2 $SRC/step/faults.c -o faults");
    assert_eq!(sandbox.run("./faults").stdout, "6\n");
    let report = agree(&sandbox, "--module faults", "./faults");
    // An instruction that faults counts only once it succeeds.
    let found = ["load", "call_through", "undefined", "breakpoint"].map(|name| own(&report, name));
    assert_eq!(found, [9, 9, 6, 6]);
    assert_eq!(report.calls("load"), Some(6));
}

#[test]
fn a_crash_keeps_the_counts_up_to_it() {
    let sandbox = Sandbox::new();
    sandbox.write("crash.c", "int main(void) { __asm__(\"nop; nop; movl $0, 0; nop\"); }");
    sandbox.run("gcc -O2 -fcf-protection=none crash.c -o crash");
    assert_eq!(own(&agree(&sandbox, "--function main", "./crash"), "main"), 2);
}

#[test]
fn signals_at_any_moment_change_no_count() {
    let sandbox = built("gcc -O2 $SRC/step/storm.c -o storm");
    for (engine, signals) in [("", 600), ("--single-step --module storm", 60)] {
        let printed = sandbox.run(&format!("arcprof step {engine} -- ./storm {signals}")).stdout;
        let (rounds, report) = (printed.trim().parse::<u64>().unwrap(), sandbox.report(""));
        for (name, instructions) in [("round_of", 8), ("leaf", 2), ("tail", 2)] {
            let row = report.find(name).map(|_| (own(&report, name), report.calls(name)));
            assert_eq!(
                row,
                (rounds > 0).then_some((instructions * rounds, Some(rounds))),
                "{name}"
            );
        }
        assert_eq!(report.calls("on_alarm"), Some(signals));
    }
}

#[test]
fn hand_written_code_with_data_in_it_keeps_working() {
    let sandbox = built("gcc $SRC/step/odd.S -o odd && ./odd");
    let report = agree(&sandbox, "--module odd", "./odd");
    assert_eq!(
        ["table_inside", "skips_prefix", "counts_down"].map(|name| own(&report, name)),
        [13, 8, 24]
    );
    assert_eq!(report.arc("falls_through", "fallen_into"), Some(2));
    assert!(read(&sandbox).run.caveats[0].to_string().contains("read as data"));
}

#[test]
fn transfers_that_share_a_cache_entry_keep_their_targets_and_state() {
    let sandbox = built("gcc $SRC/step/transfers.S -o transfers && ./transfers");
    let report = agree(&sandbox, "--module transfers", "./transfers");
    assert_eq!(own(&report, "switch"), 10 * (14 + 14 + 15));
    assert_eq!(["checks", "fills"].map(|name| report.arc("through_pointer", name)), [Some(10); 2]);
}

#[test]
fn libraries_are_counted_whenever_they_are_loaded() {
    let sandbox = built(
        "gcc -O2 -shared -fPIC $SRC/step/plugin.c -o libone.so.1.2; ln -s libone.so.1.2 libone.so
         gcc -O1 -shared -fPIC $SRC/step/plugin.c -o 'lib twé.so'; gcc -O2 $SRC/step/host.c -o host",
    );
    let command = "./host ./libone.so './lib twé.so' ./libone.so";
    let report = agree(&sandbox, "--module libone.so", command);
    assert_eq!(report.arc("main", "plugin_run"), Some(20));
    assert_eq!(["plugin_start", "plugin_choose"].map(|name| report.calls(name)), [Some(2); 2]);

    agree(&sandbox, "--function plugin_run --gmon gmon.out", command);
    let calls = counts(&sandbox).calls.into_iter().map(|((_, (module, _)), calls)| (module, calls));
    assert_eq!(
        calls.collect::<Vec<_>>(),
        [("lib twé.so".into(), 10), ("libone.so.1.2".into(), 20)]
    );
    assert_eq!(sandbox.files("gmon"), ["gmon.out", "gmon.out.lib twé.so"]);
}

#[test]
fn the_c_library_and_the_loader_can_be_the_scope() {
    let sandbox =
        built("gcc -O2 $SRC/step/flow.c -o flow; gcc -O2 -static $SRC/step/flow.c -o static");
    assert_eq!(agree(&sandbox, "--module libc", "./flow").arc("main", "qsort"), Some(1));
    agree(&sandbox, "", "./static");
    sandbox.run("gcc -O2 -shared -fPIC $SRC/step/plugin.c -o lib.so; gcc $SRC/step/host.c -o host");
    assert_eq!(agree(&sandbox, "", "./host ./lib.so").calls("plugin_run"), Some(10));
}

/// The self cost of each instruction of `module`.
fn callgrind_counts(output: &str, module: &str) -> BTreeMap<u64, u64> {
    let (mut counts, mut is_ours, mut is_call_cost) = (BTreeMap::new(), false, false);
    for line in output.lines() {
        if let Some(object) = line.strip_prefix("ob=") {
            is_ours = object.ends_with(module);
        } else if let Some((address, cost)) =
            line.strip_prefix("0x").and_then(|it| it.split_once(' '))
            && is_ours
            && !is_call_cost
        {
            let address = u64::from_str_radix(address, 16).unwrap();
            *counts.entry(address).or_default() += cost.parse::<u64>().unwrap();
        }
        is_call_cost = line.starts_with("calls=");
    }
    counts
}

#[test]
fn lua_functions_have_callgrinds_counts() {
    let Some(workloads) = workloads().filter(|_| has_tools(&["valgrind"])) else { return };
    let (sandbox, lua) =
        (Sandbox::new(), format!("'{}/plain/lua' $SRC/step/strings.lua 1", workloads.display()));
    sandbox.run(&format!(
        "valgrind --tool=callgrind --callgrind-out-file=peer --skip-plt=no --dump-instr=yes \
         --dump-line=no --compress-pos=no --compress-strings=no {lua}"
    ));
    let peer =
        callgrind_counts(&std::fs::read_to_string(sandbox.path("peer")).unwrap(), "/liblu.so");
    sandbox.run(&format!("arcprof step -- {lua}"));
    let (ours, profile) = (counts(&sandbox).instructions, read(&sandbox));
    for name in ["luaV_execute", "str_format", "luaD_precall", "math_abs", "llex", "luaD_throw"] {
        let function =
            profile.functions.rows().iter().find(|it| it.name == name && it.size > 0).unwrap();
        let addresses = function.start.0..function.start.0 + function.size;
        let found = ours.iter().filter(|((module, _), _)| module == "liblu.so");
        let found = found.map(|((_, address), &count)| (*address, count));
        let found: Vec<_> = found.filter(|(address, _)| addresses.contains(address)).collect();
        let expected: Vec<_> =
            peer.range(addresses).map(|(&address, &count)| (address, count)).collect();
        assert!(!found.is_empty());
        assert_eq!(found, expected, "{name}");
    }
    assert_eq!(agree(&sandbox, "--function math_abs", &lua).calls("math_abs"), Some(200));
}

#[test]
fn a_whole_run_has_callgrinds_total() {
    let Some(workloads) = workloads().filter(|_| has_tools(&["valgrind"])) else { return };
    let (sandbox, lua) =
        (Sandbox::new(), format!("'{0}/plain/lua' '{0}/calls.lua' 1", workloads.display()));
    let total = sandbox.json(&format!(
        "valgrind --tool=callgrind --callgrind-out-file=peer {lua} > /dev/null
         sed -n 's/^summary: //p' peer"
    ));
    sandbox.run(&format!("arcprof step -- {lua}"));
    // Under valgrind, libc chooses other string functions. Without libc, a tenth would be missing.
    assert_near(sandbox.report("").summary("samples") / total.as_f64().unwrap(), 1.0, 0.01);
}

#[test]
fn saved_flags_do_not_show_the_stepping() {
    let sandbox = built("gcc -O2 $SRC/trap_flag.c -o prog; ./prog");
    assert_eq!(agree(&sandbox, "--function flags", "./prog").summary("samples"), 12.0);
}

#[test]
fn a_fork_that_is_reported_late_is_counted() {
    let sandbox = built("gcc -O2 -pthread $SRC/step/late_fork.c -o prog");
    sandbox.run("arcprof step --function work ./prog");
    assert_eq!(sandbox.report("").calls("work"), Some(1));
}
