//! `record --every` with a kernel of its own: exact events, and the cgroups of samples.

use crate::support::{Machine, Sandbox};

const BUILD: &str = "for name in paced burn; do gcc -O2 -g $SRC/continuous/$name.c -o $name; done";

#[test]
fn no_sample_is_lost_or_doubled_between_windows() {
    if !Machine::AMD64.is_available() {
        return;
    }
    let sandbox = Sandbox::on(Machine::AMD64);
    sandbox.run(BUILD);
    let script = "arcprof record --every 0.02 -o w -e page-faults:u -c 1 --no-calls -- ./paced w 6";
    let rounds: u64 = sandbox.execute(script).stdout.trim().parse().unwrap();
    assert_eq!(sandbox.report("w").row("touch")["self_samples"], rounds);
}

#[test]
fn a_sample_has_the_cgroup_and_container_of_its_moment() {
    if !Machine::AMD64.is_available() {
        return;
    }
    let sandbox = Sandbox::on(Machine::AMD64);
    sandbox.run(BUILD);
    let id = "0123456789abcdef".repeat(4);
    // The container is made during the recording, and the program moves into it.
    sandbox.write(
        "work",
        format!(
            "cd /sys/fs/cgroup/jobs; echo $$ >plain/cgroup.procs; mkdir docker-{id}.scope
            $OLDPWD/burn 100 docker-{id}.scope; sleep 0.2; rmdir docker-{id}.scope"
        ),
    );
    sandbox.execute(
        "mkdir -p /sys/fs/cgroup/jobs/plain
        record() { arcprof record -q -e cpu-clock:u -F 199 \"$@\"; }
        record -a -o by-proc -- sh -c 'echo $$ >/sys/fs/cgroup/jobs/plain/cgroup.procs; exec ./burn 200'
        echo +pids >/sys/fs/cgroup/cgroup.subtree_control
        record -a --every 0.3 -o machine -- sh work
        record --cgroup /sys/fs/cgroup/jobs -o jobs -- sh work",
    );
    // Until a controller is enabled, the kernel puts every sample into the root.
    assert!(sandbox.report("by-proc --where cgroup=/jobs/plain").find("before").is_some());
    for profile in ["machine", "jobs"] {
        let whole = sandbox.report(profile);
        for (test, own, other) in [
            ("cgroup=/jobs/plain".into(), "before", "after"),
            (format!("cgroup=/jobs/docker-{id}.scope"), "after", "before"),
            (format!("container={id}"), "after", "before"),
        ] {
            let part = sandbox.report(&format!("{profile} --where {test}"));
            assert_eq!(part.row(own)["total_samples"], whole.row(own)["total_samples"], "{test}");
            assert!(part.find(other).is_none(), "{profile}: {test}");
        }
    }
}
