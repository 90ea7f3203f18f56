//! Profiles from other systems and other people, each against the right result in its README.

mod gmon_support;
mod support;

use std::path::Path;

use gmon_support::Columns;
use support::*;

/// The calls that the matrix's main program makes.
const TRUE_ARCS: &str = "cyc_a cyc_b 15, cyc_b cyc_c 15, cyc_c cyc_a 12, cyc_c leaf 15, \
    dispatch via_ptr_one 6, dispatch via_ptr_two 5, labelled leaf 2, main cyc_a 3, main dispatch 11, \
    main labelled 2, main leaf 7, main recurse 4, main static_helper 20, recurse recurse 36, \
    static_helper leaf 20";

fn arcs(columns: &Columns) -> String {
    let arcs =
        columns.arcs.iter().map(|((caller, callee), calls)| format!("{caller} {callee} {calls}"));
    arcs.collect::<Vec<_>>().join(", ")
}

fn reference(folder: &Path) -> Columns {
    let text = std::fs::read_to_string(folder.join("right.txt"))
        .or_else(|_| std::fs::read_to_string(folder.join("expected.txt")));
    Columns::parse(&text.unwrap())
}

#[test]
fn the_matrix() {
    let Some(matrix) = shared("corpus/matrix") else { return };
    let sandbox = Sandbox::new();
    for folder in matrix.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let operands = match name {
            "README.md" | "src" => continue,
            "dso-monstartup" => "libdemo.so gmon.out",
            "ld-profile" => "libdemo.so libdemo.so.profile",
            _ => "prog gmon.out",
        };
        let ours = Columns::parse(
            &sandbox.run(&format!("cd {folder:?}; arcprof gprof -b {operands}")).stdout,
        );
        let mut theirs = reference(&folder);
        let expected = match name {
            "cxx" | "fortran" | "dso-monstartup" | "derived-cygwin-profiler" | "x86_64-drift" => {
                arcs(&theirs)
            }
            "ld-profile" => arcs(&theirs).replace("_init", "<outside>"),
            "x86_64-O2-clones" => arcs(&theirs).replace("has_cold.cold", "has_cold"),
            "x86_64-static" => format!("__libc_start_call_main main 1, {TRUE_ARCS}"),
            "x86_64-callers" => "a leaf 1, b leaf 1, c leaf 1, d leaf 1".into(),
            _ => TRUE_ARCS.into(),
        };
        assert_eq!(arcs(&ours), expected, "{name}");

        for (part, function) in
            [("mid_label", "labelled"), ("has_cold.cold", "has_cold"), ("before", "spin")]
        {
            if let Some(seconds) = theirs.seconds.remove(part) {
                *theirs.seconds.entry(function.into()).or_default() += seconds;
            }
            assert!(!ours.seconds.contains_key(part), "{name}");
        }
        for (function, seconds) in theirs.seconds {
            assert!((ours.seconds[&function] - seconds).abs() < 0.025, "{name}: {function}");
        }
    }
}

#[test]
fn no_matrix_profile_fits_another_program() {
    let Some(matrix) = shared("corpus/matrix") else { return };
    let folders = "aarch64 cxx fortran i686 mingw64 ppc64le riscv64 x86_64-O2 x86_64-clang-lld x86_64-drift x86_64-nopie x86_64-pie";
    let script = format!(
        "cd {matrix:?}; for a in {folders}; do for b in {folders}; do
             [[ $(arcprof gprof -p $b/prog $a/gmon.out 2>&1) = *mismatch* ]] || echo $a-$b
         done; done"
    );
    let matching: Vec<_> =
        folders.split(' ').map(|folder| format!("{folder}-{folder}\n")).collect();
    assert_eq!(Sandbox::new().run(&script).stdout, matching.concat());
}

/// Copies a folder into the sandbox, and returns the options that name its symbols.
fn unpack(sandbox: &Sandbox, folder: &Path) -> &'static str {
    sandbox.run(&format!("rm -f *; cp {folder:?}/* .; [ -e gmon.out ] || xz -d gmon.out.xz"));
    if folder.join("symbols.txt").exists() { "--symbols symbols.txt" } else { "" }
}

/// A function's name, its samples and its calls.
type Fact = (&'static str, u64, Option<u64>);

const WILD: [(&str, u64, &[Fact]); 23] = [
    ("x64-pie-01", 178, &[("collatz", 177, Some(50_000))]),
    ("x64-pie-recursion-02", 52, &[("fib(int)", 51, Some(632_459_855))]),
    (
        "x64-pie-rounding-03",
        2235,
        &[("func1", 745, Some(1)), ("new_func1", 744, Some(1)), ("main", 3, None)],
    ),
    ("x64-nopie-04", 1046, &[("func2()", 856, Some(10_000)), ("func1()", 190, Some(10_000))]),
    ("x64-static-05", 1089, &[("mcount", 56, None), ("__mcount_internal", 243, None)]),
    ("x64-no-arcs-06", 69, &[]),
    ("cxx-templates-07", 16_098, &[]),
    ("ocaml-cycle-08", 0, &[("caml_lessequal", 0, Some(13_000))]),
    (
        "openmp-09",
        389,
        &[("lin_solve(int, int, int, int, float*, float*, float, float)._omp_fn.0", 170, None)],
    ),
    ("old-pie-absolute-10", 3197, &[]),
    ("i386-11", 0, &[]),
    ("arm32-12", 0, &[]),
    ("arm32-no-exe-13", 1068, &[]),
    (
        "arm-baremetal-14",
        35_434,
        &[("_profile_clean", 17_717, None), ("scu_timer_init", 17_717, None)],
    ),
    ("freebsd-15", 326_386, &[("_mcount", 303_144, None), (".mcount", 13_282, None)]),
    ("macos-16", 0, &[("foo", 0, Some(1000)), ("main", 0, Some(1))]),
    ("mingw32-17", 5052, &[("mcount", 25, None)]),
    ("mingw32-no-data-18", 0, &[]),
    ("mingw64-19", 616, &[]),
    ("mingw64-dirty-counts-20", 0, &[("firFloatInit", 0, Some(1)), ("firFloat", 0, Some(2))]),
    ("mingw64-aslr-21", 1, &[("[0x7ff60c63cf79]", 0, Some(278_369))]),
    ("cygwin64-fortran-22", 866, &[("dele1_", 498, Some(80_000_000))]),
    ("gmon-sum-23", 1389, &[]),
];

#[test]
fn published_profiles() {
    let Some(wild) = shared("corpus/wild") else { return };
    let sandbox = Sandbox::new();
    for (name, samples, facts) in WILD {
        let symbols = unpack(&sandbox, &wild.join(name));
        let report = sandbox.report(&format!("gmon.out {symbols}"));
        assert_eq!(report.summary("samples") as u64, samples, "{name}");
        for &(function, samples, calls) in facts {
            assert_eq!(
                (report.row(function)["self_samples"].as_u64(), report.calls(function)),
                (Some(samples), calls)
            );
        }
    }
}

#[test]
fn published_call_graphs_are_gprofs() {
    let Some(wild) = shared("corpus/wild") else { return };
    let sandbox = Sandbox::new();
    for name in [
        "x64-pie-01",
        "x64-pie-recursion-02",
        "cxx-templates-07",
        "i386-11",
        "arm32-12",
        "arm-baremetal-14",
        "mingw32-17",
    ] {
        unpack(&sandbox, &wild.join(name));
        let ours = Columns::parse(&sandbox.run("arcprof gprof -b -S symbols.txt gmon.out").stdout);
        let theirs = reference(&wild.join(name));
        assert_eq!((ours.calls, ours.arcs), (theirs.calls, theirs.arcs), "{name}");
    }
}

#[test]
fn published_mistakes_are_refused() {
    let Some(wild) = shared("corpus/wild") else { return };
    let sandbox = Sandbox::new();
    let cases = [
        ("stale-24", "mismatch"),
        ("stale-no-pg-25", "mismatch"),
        ("header-only-26", "no records"),
        ("empty-27", "empty"),
    ];
    for (name, word) in cases {
        let symbols = unpack(&sandbox, &wild.join(name));
        sandbox.fails(&format!("arcprof report gmon.out {symbols}"), 1, &[word]);
    }
}
