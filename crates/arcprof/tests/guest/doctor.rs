//! What `doctor` says of each setting, and that Yama then allows just that.

use crate::support::{Machine, Sandbox};

/// Each setting is changed for good. An ordinary user then hears these words.
const SETTINGS: [(&str, &[&str]); 7] = [
    (
        "true",
        &[
            "!!  perf events are refused (kernel.perf_event_paranoid is 3)",
            "will sample with ptrace",
            "sysctl kernel.perf_event_paranoid=2",
            "ok  ptrace is allowed (kernel.yama.ptrace_scope is 0)",
        ],
    ),
    (
        "sysctl kernel.perf_event_paranoid=2",
        &["ok  perf events are", "!!  Time in the kernel will not", "!!  -a and --cgroup will be"],
    ),
    (
        "sysctl kernel.perf_event_paranoid=1",
        &["ok  Time in the kernel", "ok  The kernel's functions", "!!  -a and --cgroup will be"],
    ),
    (
        "sysctl kernel.perf_event_paranoid=0 kernel.kptr_restrict=1",
        &["ok  The whole machine", "!!  The kernel hides", "kptr_restrict is 1"],
    ),
    (
        "sysctl kernel.yama.ptrace_scope=1 kernel.perf_event_max_sample_rate=500",
        &["!!  ptrace is allowed only for commands", "!!  There will be fewer than 999"],
    ),
    ("sysctl kernel.yama.ptrace_scope=2", &["!!  ptrace is refused", "or run arcprof as root"]),
    (
        "sysctl kernel.yama.ptrace_scope=3 kernel.perf_event_paranoid=3",
        &["has no way to sample", "restart the machine"],
    ),
];

#[test]
fn each_setting_is_explained_to_an_ordinary_user() {
    for machine in Machine::guests() {
        let sandbox = Sandbox::on(machine);
        sandbox.write("prog.c", "int pause(void); int main(int count) { if (count > 1) pause(); }");
        sandbox.run("chmod 777 .; gcc prog.c -o prog");
        let mut script = "as-user ./prog wait &
            until pid=$(pidof prog); do sleep 0.01; done
            try() { as-user arcprof record -q --no-perf \"$@\" && echo yes || echo no; }
            arcprof doctor >root\n"
            .to_owned();
        for (number, (change, _)) in SETTINGS.iter().enumerate() {
            script += &format!("{change} >/dev/null; as-user arcprof doctor >said{number}\n");
            if change.contains("yama") {
                script += "try -- ./prog; try --duration 0.01 -p $pid\n";
            }
        }
        let outcome = sandbox.execute(&script);

        let said = |name: &str| std::fs::read_to_string(sandbox.path(name)).unwrap();
        assert!(!said("root").contains("!!"), "{}", said("root"));
        for (number, (change, words)) in SETTINGS.iter().enumerate() {
            let said = said(&format!("said{number}"));
            assert!(words.iter().all(|word| said.contains(word)), "{machine:?} {change}: {said}");
        }
        assert_eq!(outcome.stdout, "yes\nno\nno\nno\nno\nno\n", "{outcome:?}");
        for words in ["ptrace_scope is 1", "ptrace_scope is 2", "until the machine is restarted"] {
            assert!(outcome.stderr.contains(words), "{outcome:?}");
        }
    }
}
