//! The programs that are hard on patches, with all their functions timed.

use serde_json::Value;

use crate::support::*;

/// The calls of each of `names`, and how many of them were not seen to return.
fn calls<const N: usize>(sandbox: &Sandbox, names: [&str; N]) -> [(u64, u64); N] {
    let summary = sandbox.json("cat summary");
    names.map(|name| {
        let probes = summary["probes"].as_array().unwrap();
        let probe = probes.iter().find(|it| it["name"] == name).expect(name);
        let number = |field: &str| probe.get(field).and_then(Value::as_u64).unwrap();
        (number("calls"), number("unfinished"))
    })
}

const PROBE: &str = "probe --summary --json -o summary";

#[test]
fn unwinding_and_sanitizers_work() {
    let sandbox = Sandbox::new();
    for flags in ["-O0", "-O2", "-O2 -static", "-O1 -fsanitize=address,undefined"] {
        let plain = sandbox
            .run(&format!("g++ -g {flags} -pthread $SRC/patching/unwinding.cc -o prog; ./prog"));
        let names = ["thrower", "jumper", "yielder", "in_handler", "handler"];
        let specs = names.map(|name| format!("{name}%return")).join(" ");
        let probed = sandbox.run(&format!("arcprof {PROBE} {specs} -- ./prog"));
        assert_eq!(probed.stdout, plain.stdout, "{flags}: {}", probed.stderr);
        assert_eq!(calls(&sandbox, names).map(|(calls, _)| calls), [100; 5], "{flags}");
    }
}

#[test]
fn a_process_that_sheds_its_patches_is_probed_with_breakpoints() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -fPIC -shared -DNAME=a $SRC/patching/reloaded.c -o a.so
         gcc -O2 $SRC/patching/confined.c -o prog",
    );
    for (forbidden, falls_back) in
        [(libc::SYS_mount, false), (libc::SYS_gettid, true), (libc::SYS_flock, true)]
    {
        let outcome = sandbox.run(&format!("arcprof {PROBE} work%return -- ./prog {forbidden}"));
        assert_eq!(calls(&sandbox, ["work"]), [(3, 0)], "{forbidden}: {}", outcome.stderr);
        assert_eq!(outcome.stderr.contains("seccomp"), falls_back, "{}", outcome.stderr);
    }
}

#[test]
fn an_ordinary_user_times_a_family_and_so_does_root_in_another_pid_namespace() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox
        .run("gcc -O2 -pthread $SRC/patching/family.c -o prog; cp $(which arcprof) .; chmod 777 .");
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    for (before, after) in [(nobody, ""), ("", "unshare --pid --fork")] {
        let family = "sh -c './prog again; ./prog again'";
        let outcome =
            sandbox.run(&format!("{before} ./arcprof {PROBE} work%return -- {after} {family}"));
        assert_eq!(calls(&sandbox, ["work"]), [(14, 0)], "{outcome:?}");
        assert!(!outcome.stderr.contains("ptrace"), "{outcome:?}");
    }
}

#[test]
fn a_program_goes_on_when_all_of_arcprof_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "prog.c",
        "#include <signal.h>\n#include <stdlib.h>\n#include <unistd.h>
        __attribute__((noipa)) int work(const int *n) { return *n; }
        int main(void) {
            kill(atoi(getenv(\"GUARD\")), SIGKILL), kill(getppid(), SIGKILL);
            for (int n = 0; n < 1000000; n++) work(&n);
            return system(\"echo survived\");
        }",
    );
    let script = "gcc -O2 -g prog.c -o prog
        ( (export GUARD=$BASHPID; exec arcprof probe -o hits 'work%return *n' -- ./prog) || true) | cat";
    assert_eq!(sandbox.run(script).stdout, "survived\n");
}
