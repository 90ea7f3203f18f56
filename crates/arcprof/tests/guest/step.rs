//! `arcprof step` on aarch64: its counts, against construction, qemu-user and single steps.
//!
//! Starting arcprof in a guest takes long, so one run counts several programs.

use std::collections::BTreeMap;

use crate::step_support::{Counts, address, assert_same, own, profile};
use crate::support::{Machine, Sandbox, has_tools};

const FREESTANDING: &str = "gcc -nostdlib -static";

fn built(machine: Machine, script: &str) -> Option<Sandbox> {
    (machine.is_available() && has_tools(&["qemu-aarch64"])).then(|| {
        let sandbox = Sandbox::on(machine);
        sandbox.run(script);
        sandbox
    })
}

fn counts(sandbox: &Sandbox, file: &str) -> Counts {
    Counts::of(&profile(sandbox, file))
}

/// Counts these modules in a shell script.
fn step_modules(sandbox: &Sandbox, modules: &str, script: &str) -> Counts {
    let scope: String = modules.split(' ').map(|name| format!("--module {name} ")).collect();
    sandbox.execute(&format!("arcprof step {scope} -- sh -ec '{script}'"));
    counts(sandbox, "arcprof.data")
}

/// Compares the count of each instruction of a program that is not position-independent.
#[track_caller]
fn assert_as_emulated(sandbox: &Sandbox, counts: &Counts, program: &str) {
    sandbox.try_run(&format!(
        "qemu-aarch64 -L /usr/aarch64-linux-gnu -singlestep -d exec,nochain -dfilter 0+0x1000000 -D trace ./{program}"
    ));
    let mut expected = BTreeMap::new();
    for line in std::fs::read_to_string(sandbox.path("trace")).unwrap().lines() {
        let pc = u64::from_str_radix(line.split('/').nth(1).unwrap(), 16).unwrap();
        *expected.entry(pc).or_insert(0) += 1;
    }
    let ours = counts.instructions.iter().filter(|((module, _), _)| module == program);
    let ours: BTreeMap<_, _> = ours.map(|((_, address), &count)| (*address, count)).collect();
    assert!(!expected.is_empty());
    for address in expected.keys().chain(ours.keys()) {
        assert_eq!(ours.get(address), expected.get(address), "{program} at {address:#x}");
    }
}

#[track_caller]
fn calls(sandbox: &Sandbox, counts: &Counts, module: &str, function: &str) -> u64 {
    let callee = (module.to_owned(), address(sandbox, module, function));
    counts.calls.iter().filter(|((_, to), _)| *to == callee).map(|(_, calls)| calls).sum()
}

#[test]
fn each_instruction_has_qemus_count() {
    let script = format!(
        "{FREESTANDING} $SRC/step/aarch64/odd.S -o odd; aarch64-linux-gnu-strip odd -o stripped
         {FREESTANDING} -DCRAMPED $SRC/step/aarch64/odd.S -o cramped
         {FREESTANDING} -DROUNDS=500000 $SRC/step/loop.S -o loop
         gcc -O2 -no-pie $SRC/step/flow.c -o flow; gcc -O0 -no-pie -s $SRC/step/flow.c -o plain
         g++ -O2 -no-pie $SRC/step/exceptions.cc -o exceptions"
    );
    let Some(sandbox) = built(Machine::ARM64, &script) else { return };
    let counts = step_modules(
        &sandbox,
        "odd stripped cramped flow plain exceptions loop",
        "./odd; ./stripped; ./cramped; ./flow; ./plain; ./exceptions; ./loop || test $? = 7",
    );
    for program in ["odd", "stripped", "cramped", "flow", "plain", "exceptions"] {
        assert_as_emulated(&sandbox, &counts, program);
    }
    let report = sandbox.report("");
    assert_eq!(["spin", "fill"].map(|name| own(&report, name)), [1_000_003, 6]);
    let found = ["jump_table", "computed_goto", "is_even", "is_odd"];
    assert_eq!(found.map(|name| calls(&sandbox, &counts, "flow", name)), [40, 6, 11, 11]);
    assert_eq!(report.arc("apply", "is_even"), Some(1));
    assert_eq!(report.calls("Guard::~Guard()"), Some(13));
}

#[test]
fn landing_pads_and_signed_pointers_keep_working() {
    let script = format!("{FREESTANDING} -DGUARDED $SRC/step/aarch64/odd.S -o odd");
    let Some(sandbox) = built(Machine::Arm64("--cpu max,pauth-impdef=on"), &script) else { return };
    sandbox.execute(
        "arcprof step ./odd; arcprof step --single-step -o stepped ./odd
         arcprof step -o part --function counts_down --function return_address ./odd",
    );
    let whole = counts(&sandbox, "arcprof.data");
    assert_as_emulated(&sandbox, &whole, "odd");
    assert_same(&counts(&sandbox, "stepped"), &whole);
    let report = sandbox.report("");
    for caller in ["jumps_if_zero", "falls_through"] {
        assert_eq!(report.arc(caller, "fallen_into"), Some(10), "{caller}");
    }
    assert_eq!(report.arc("jumps_through_pointer", "fallen_into"), Some(20));
    assert_eq!(report.calls("loops_back"), Some(10));
    let part = sandbox.report("part");
    assert_eq!(
        part.summary("samples") as u64,
        own(&part, "counts_down") + own(&part, "return_address")
    );
    for name in ["counts_down", "return_address"] {
        assert_eq!((own(&part, name), part.calls(name)), (own(&report, name), report.calls(name)));
    }
}

#[test]
fn threads_forks_new_images_and_libraries_are_counted() {
    let script = "for name in family host aarch64/same_pointer; do
                      gcc -O2 -pthread $SRC/step/$name.c -o $(basename $name)
                  done
                  gcc -O2 -shared -fPIC $SRC/step/plugin.c -o lib.so";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    let counts = step_modules(
        &sandbox,
        "family same_pointer lib.so",
        "./family 20000; ./same_pointer; ./host ./lib.so ./lib.so",
    );
    let calls = |module, function| calls(&sandbox, &counts, module, function);
    assert_eq!([calls("family", "work"), calls("same_pointer", "work")], [7 * 20_000, 3 * 100_020]);
    assert_eq!([calls("lib.so", "plugin_run"), calls("lib.so", "plugin_choose")], [20, 2]);

    let (profile, work) = (profile(&sandbox, "arcprof.data"), address(&sandbox, "family", "work"));
    let in_work = profile.samples.rows().iter().filter(|sample| {
        let location = profile.stacks[sample.stack].location;
        let module = profile.module_of(profile.function_at(location)).unwrap();
        module.name() == "family" && profile.locations[location].address.0 == work
    });
    let by_thread: Vec<_> = in_work.map(|sample| sample.amount.samples).collect();
    assert_eq!(by_thread, [20_000; 7]);
}

#[test]
fn signals_and_exclusive_sequences_change_no_count() {
    let script = "for name in faults storm interrupted rseq aarch64/exclusive; do
                      gcc -O2 -pthread -DMICROSECONDS=1500 $SRC/step/$name.c -o $(basename $name)
                  done";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    step_modules(
        &sandbox,
        "faults storm interrupted rseq exclusive",
        "./faults >traps; ./storm 60 >rounds; ./interrupted; ./rseq >aborted; ./exclusive 20000 >expected",
    );
    let report = sandbox.report("");
    assert_eq!(sandbox.run("cat traps aborted").stdout, "6\n1\n");
    assert_eq!(report.0["summary"]["unmeasured"][0], "the rseq functions of rseq");
    // An instruction that faults counts only once it succeeds.
    let found = ["load", "call_through", "undefined", "breakpoint"].map(|name| own(&report, name));
    assert_eq!((found, report.calls("load")), ([9, 9, 6, 3], Some(6)));

    let rounds = sandbox.json("cat rounds").as_u64().unwrap();
    for (name, instructions) in [("round_of", 8), ("leaf", 2), ("tail", 2)] {
        assert_eq!(
            (own(&report, name), report.calls(name)),
            (instructions * rounds, Some(rounds)),
            "{name}"
        );
    }
    let found = ["add", "add_if_equal", "add_to_pair"].map(|name| own(&report, name));
    assert_eq!(serde_json::json!(found), sandbox.json("cat expected"));
}

#[test]
fn whole_commands_run_as_alone() {
    let script = format!(
        "gcc -O2 -pthread $SRC/step/blocked.c -o blocked
         gcc -O2 -static $SRC/step/uncountable.c -o static
         {FREESTANDING} -DCRAMPED -Wl,-Ttext-segment=0x100000 $SRC/step/aarch64/odd.S -o hemmed_in"
    );
    let Some(sandbox) = built(Machine::ARM64, &script) else { return };
    let said = sandbox.execute(
        "./blocked >alone; as-user arcprof step -o /tmp/data ./blocked >counted; cp /tmp/data blocked.data
         arcprof step -o static.data ./static generate
         arcprof step --module hemmed_in ./hemmed_in || echo $?",
    );
    sandbox.run("cmp alone counted");
    let blocked = counts(&sandbox, "blocked.data");
    assert_eq!(calls(&sandbox, &blocked, "blocked", "count"), 4);
    for name in ["ld-linux", "libc.so", "libm.so"] {
        assert!(blocked.instructions.keys().any(|(module, _)| module.starts_with(name)), "{name}");
    }
    let report = sandbox.report("static.data");
    assert_eq!(report.calls("main"), Some(1));
    assert_eq!(said.stderr.matches("JIT").count(), 1, "{said:?}");
    assert_eq!(said.stdout, "1\n");
    assert!(said.stderr.contains("no room within 128 MB"), "{said:?}");
}
