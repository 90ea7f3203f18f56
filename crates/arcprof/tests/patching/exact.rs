use std::collections::BTreeMap;

use crate::cases::assert_counts_shapes;
use crate::support::*;
use crate::{SAMPLERS, arcs_into, caveats};

#[test]
fn hard_entries_loops_and_tail_calls_have_their_known_calls() {
    let sandbox = Sandbox::new();
    for flags in ["", "-no-pie", "-static", "-Wl,-z,shstk"] {
        sandbox.run(&format!(
            "gcc -O2 {flags} $SRC/patching/shapes.[cS] -o prog; arcprof record --calls -- ./prog"
        ));
        assert_counts_shapes(&sandbox.report(""), "prog", flags);
    }
}

#[test]
fn threads_forks_and_programs_lose_no_call() {
    if !has_tools(&["musl-gcc"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let builds = [
        ("gcc", ""),
        ("gcc", "--no-perf"),
        ("gcc -static", ""),
        ("musl-gcc", ""),
        ("musl-gcc -static", ""),
    ];
    for (compiler, sampler) in builds {
        sandbox.run(&format!(
            "{compiler} -O2 -pthread $SRC/patching/family.c -o prog
             arcprof record --calls {sampler} -- sh -c 'env -i ./prog'"
        ));
        let report = sandbox.report("");
        let callers = ["thread_2000000", "crowd_100", "fork_3000000", "killed_30", "program_7"];
        assert_eq!(
            callers.map(|caller| report.arc(caller, "work")),
            [8_000_000, 30_000, 12_000_000, 30, 35].map(Some),
            "{compiler} {sampler}"
        );
        assert_eq!(caveats(&report, "not_patched"), [""; 0], "{compiler} {sampler}");
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "for name in a b; do gcc -O2 -fPIC -shared -DNAME=$name $SRC/patching/reloaded.c -o $name.so; done
         gcc -O2 $SRC/patching/reloader.c -o host",
    );
    for sampler in SAMPLERS {
        sandbox.run(&format!(
            "arcprof record --calls {sampler} -- ./host ./a.so 3 ./b.so 50 ./a.so 4 ./a.so 1"
        ));
        let report = sandbox.report("");
        assert_eq!(["run_a", "run_b"].map(|it| report.arc(it, "callback")), [Some(8), Some(50)]);
        assert_eq!(["start_a", "start_b"].map(|it| report.calls(it)), [Some(3), Some(1)]);
    }
}

#[test]
fn modules_are_chosen_by_name_or_glob() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -fPIC -shared -DNAME=a $SRC/patching/reloaded.c -o a.so
         gcc -O0 $SRC/patching/reloader.c -o host",
    );
    for (options, expected) in [
        ("--calls", [true, true, false]),
        ("--calls-in libc", [false, false, true]),
        ("--calls --calls-in libc.so.6", [true, true, true]),
        ("--calls-in 'a.*' --calls-in host", [true, true, false]),
        ("--calls-in '*'", [true, true, true]),
    ] {
        sandbox.run(&format!("arcprof record {options} -- ./host ./a.so 1 ./a.so 1"));
        let report = sandbox.report("");
        let calls = [("run_a", "callback"), ("main", "run_a"), ("main", "atoi")];
        assert_eq!(
            calls.map(|(from, to)| report.arc(from, to)),
            expected.map(|it| it.then_some(2)),
            "{options}"
        );
    }
    sandbox.run("arcprof record --calls-in libabsent -- ./host");
    assert_eq!(caveats(&sandbox.report(""), "module_never_loaded").len(), 1);
}

#[test]
fn sqlite_has_the_arcs_that_step_and_callgrind_find() {
    let Some(workloads) = workloads().filter(|_| has_tools(&["valgrind"])) else { return };
    let sandbox = Sandbox::new();
    let program = format!("'{}/plain/sqlite-one' 2000", workloads.display());
    sandbox.run(&format!(
        "arcprof record --calls -- {program}; arcprof step -o step.data -- {program}
         valgrind -q --tool=callgrind --compress-strings=no --separate-recs=1 --callgrind-out-file=peer {program}"
    ));
    let own = |report| {
        let mut arcs = arcs_into(&sandbox.report(report), "sqlite-one");
        // Stubs are functions to `step`, and the loader's calls are not in our scope.
        arcs.retain(|(_, callee), _| !callee.contains("plt") && !callee.starts_with('_'));
        arcs
    };
    let patched = own("");
    assert_eq!(patched[&("main".into(), "sqlite3_bind_int".into())], 4000);
    assert_eq!(patched, own("step.data"));

    let (mut peer, mut caller, mut callee) = (BTreeMap::new(), "", "");
    let text = std::fs::read_to_string(sandbox.path("peer")).unwrap();
    for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "fn" => caller = value,
            "cfn" => callee = value,
            "calls" => {
                let calls: u64 = value.split(' ').next().unwrap().parse().unwrap();
                *peer.entry((caller.to_owned(), callee.to_owned())).or_default() += calls;
            }
            _ => {}
        }
    }
    // callgrind has one name for functions that were folded into one, and takes a loop back to an
    // entry for recursion.
    let rows = sandbox.report("");
    let names =
        rows.rows().iter().map(|row| row["name"].as_str().unwrap()).filter(|it| it.contains(" = "));
    let folded: Vec<_> = names.flat_map(|name| name.split(" = ").chain([name])).collect();
    let is_sqlites = |(caller, callee): &(String, String)| {
        caller != callee
            && [caller, callee]
                .iter()
                .all(|name| name.starts_with("sqlite3") && !folded.contains(&name.as_str()))
    };
    let [patched, peer] = [patched, peer]
        .map(|arcs| Vec::from_iter(arcs.into_iter().filter(|(it, _)| is_sqlites(it))));
    assert!(patched.len() > 300);
    assert_eq!(patched.iter().zip(&peer).find(|(ours, theirs)| ours != theirs), None);
    assert_eq!(patched.len(), peer.len());
}

#[test]
fn a_stripped_program_has_the_counts_of_the_whole_one() {
    let Some(workloads) = workloads() else { return };
    let sandbox = Sandbox::new();
    sandbox
        .run(&format!("cp '{}/plain/sqlite-one' whole; strip whole -o bare", workloads.display()));
    let counts = |program: &str| {
        sandbox.run(&format!("arcprof record --calls -- ./{program} 2000"));
        let report = sandbox.report("");
        let mut counts: Vec<_> =
            report.rows().iter().filter_map(|row| row["calls"].as_u64()).collect();
        // The C library's start-up files have functions without unwind entries.
        counts.retain(|&calls| calls > 1);
        counts.sort_unstable();
        counts
    };
    let whole = counts("whole");
    assert!(whole.len() > 300);
    assert_eq!(counts("bare"), whole);
}

#[test]
fn lua_has_its_known_calls_in_a_library() {
    let Some(workloads) = workloads() else { return };
    let sandbox = Sandbox::new();
    let folder = workloads.display();
    sandbox.run(&format!("arcprof record --calls -- '{folder}/plain/lua' '{folder}/calls.lua' 3"));
    let report = sandbox.report("");
    assert_eq!(
        ["str_format", "math_abs", "sort"].map(|name| report.calls(name)),
        [30_000, 30_000, 3].map(Some)
    );
    assert_eq!(caveats(&report, "functions_uncounted"), [""; 0]);
}

#[test]
fn a_go_function_that_restarts_on_a_larger_stack_is_called_once() {
    if !has_tools(&["go"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run("GOCACHE=$PWD/cache go build -o prog $SRC/patching/stacks.go");
    assert_eq!(sandbox.run("arcprof record --calls -- ./prog").stdout, "true\ntrue\n <nil>\n");
    let report = sandbox.report("");
    assert_eq!((report.calls("main.descend"), report.calls("main.load")), (Some(200_000), Some(2)));
}

#[test]
fn rust_fortran_and_every_linker_are_counted() {
    if !has_tools(&["rustc", "gfortran", "ld.gold", "ld.lld"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write(
        "fib.rs",
        "#[inline(never)] fn fib(n: u32) -> u32 { if n < 2 { n } else { std::hint::black_box(fib(n - 1) + fib(n - 2)) } }
         fn main() { fib(std::hint::black_box(20)); }",
    );
    sandbox.write(
        "fib.f90",
        "recursive integer function fib(n) result(f)\n integer, value :: n\n f = n\n if (n > 1) f = fib(n - 1) + fib(n - 2)\nend
         interface\n integer function fib(n)\n integer, value :: n\n end\n end interface\n print *, fib(20)\nend",
    );
    sandbox.write("fib.c", "int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); } int main() { return !fib(20); }");
    for (build, name) in [
        ("rustc -O fib.rs", "fib::fib"),
        ("gfortran fib.f90", "fib_"),
        ("gcc -fuse-ld=gold fib.c", "fib"),
        ("gcc -fuse-ld=lld -fcf-protection fib.c", "fib"),
        ("gcc -static-pie fib.c", "fib"),
        ("gcc -pg fib.c", "fib"),
    ] {
        sandbox.run(&format!("{build} -o prog; arcprof record --calls -- ./prog"));
        assert_eq!(sandbox.report("").calls(name), Some(21_891), "{build}");
    }
}

#[test]
fn tail_calls_into_a_library_have_their_true_callers() {
    let sandbox = Sandbox::new();
    sandbox.write("library.c", "long in_library(long n) { return 2 * n + 100; }");
    sandbox.run("gcc -O2 -fPIC -shared library.c -o library.so");
    for flags in [
        "",
        "-fno-pie -no-pie",
        "-fno-plt",
        "-fcf-protection -Wl,-z,ibtplt",
        "-fno-asynchronous-unwind-tables",
    ] {
        sandbox.run(&format!("gcc -O2 {flags} $SRC/patching/jumps.c ./library.so -o prog; arcprof record --calls -- ./prog"));
        let report = sandbox.report("");
        let callers = ["through_a_pointer", "through_a_stub", "main"];
        assert_eq!(
            callers.map(|it| report.arc(it, "in_library")),
            [Some(100), Some(200), None],
            "{flags}"
        );
        assert_eq!(["interprets", "late"].map(|it| report.calls(it)), [Some(1); 2], "{flags}");
    }
}
