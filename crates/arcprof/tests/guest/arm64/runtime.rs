//! The runtime for `-pg` code.

use super::{CLANG, LATEST, built};
use crate::support::{Report, Sandbox, assert_near, has_tools};

#[test]
fn programs_of_either_compiler_and_a_library_are_counted_exactly() {
    let script = "gcc $SRC/aarch64/host.c -o host";
    let Some(sandbox) = has_tools(&["clang"]).then(|| built(LATEST, script)).flatten() else {
        return;
    };
    sandbox
        .execute("cp $(arcprof runtime object) runtime.o; cp $(arcprof runtime shared) runtime.so");
    let builds = [
        ("gcc -O2 -mbranch-protection=standard".into(), "-pg"),
        ("gcc -O0".into(), "-pg -no-pie"),
        (format!("{CLANG} -O2 -mbranch-protection=standard"), "-pg"),
        (format!("{CLANG} -O0"), "runtime.o"),
        ("gcc -O2".into(), "runtime.o -static"),
    ];
    for (number, (compiler, linking)) in builds.iter().enumerate() {
        sandbox.run(&format!(
            "mkdir run{number}; {compiler} -g -pg -c $SRC/aarch64/calls.c
            gcc -pthread calls.o {linking} -o run{number}/prog"
        ));
    }
    sandbox.run(
        "gcc -O2 -g -pg -fPIC -c $SRC/aarch64/library.c; gcc -shared library.o runtime.o -o libwork.so",
    );
    sandbox.execute(
        "for folder in run[012]; do (cd $folder; LD_PRELOAD=../runtime.so ./prog); done
        for folder in run[34]; do (cd $folder; ./prog); done
        ./host; ./host killed || true
        arcprof report --json gmon.out.*.libwork.so -x libwork.so >ended
        arcprof report --json gmon.out.*.live -x libwork.so >killed",
    );
    (0..builds.len()).for_each(|number| assert_exact_calls(&sandbox, &format!("run{number}")));
    for name in ["ended", "killed"] {
        let report = Report(sandbox.json(&format!("cat {name}")));
        assert_eq!((report.arc("work", "light"), report.arc("work", "heavy")), (Some(5), Some(5)));
        assert_near(report.own("heavy") / (report.own("heavy") + report.own("light")), 0.75, 0.2);
        assert!(report.summary("sampled_seconds") > 0.15);
    }
}

#[track_caller]
fn assert_exact_calls(sandbox: &Sandbox, folder: &str) {
    let arguments = format!("{folder}/gmon.out -x {folder}/prog");
    // glibc's runtime, had it stayed in charge, would have written 100 Hz.
    assert!(sandbox.run(&format!("arcprof report {arguments}")).stdout.contains("at 1000 Hz"));
    let report = sandbox.report(&arguments);
    for name in ["integers", "vectors", "indirect", "variadic"] {
        assert_eq!(report.arc("main", name), Some(3), "{folder} {name}");
    }
    assert_eq!(report.arc("worker", "tick"), Some(400_000), "{folder}");
    assert_eq!(report.arc("handler", "tick"), Some(10), "{folder}");
}
