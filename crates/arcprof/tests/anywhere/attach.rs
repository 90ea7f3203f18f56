//! Processes and cgroups that run already, and windows of time.

use std::path::PathBuf;

use nix::sys::signal::Signal;

use super::rig::*;
use crate::support::*;

#[test]
fn the_existing_workers_of_a_server_are_sampled() {
    let sandbox = built("family", "");
    sandbox.write("server", "(./family wait; exit $?); exit $?");
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let mut process = Background::until(&sandbox, &as_user("exec bash server"), "ready");
        let mut recorder = attach(&sandbox, sampler, &process);
        assert_eq!((process.finish(), recorder.finish()), (Some(7), Some(0)));
        assert_whole_family(&sandbox.report(""));
    }
}

#[test]
fn present_and_future_threads_and_children_are_sampled() {
    let sandbox = built("family", "");
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let mut process = Background::until(&sandbox, &as_user("exec ./family wait"), "ready");
        let mut recorder = attach(&sandbox, sampler, &process);
        assert_eq!((process.finish(), recorder.finish()), (Some(7), Some(0)));
        assert_whole_family(&sandbox.report(""));
        assert_seconds(&sandbox.report("--by thread"), "veteran", 0.2);
    }
}

#[test]
fn the_cpu_time_of_children_on_different_cpus_adds_up() {
    let sandbox = built("family", "");
    sandbox.write(
        "script",
        "cpus=($(grep Cpus_allowed_list /proc/self/status | grep -oE '[0-9]+')); echo ready; cat
        for cpu in ${cpus[0]} ${cpus[-1]} ${cpus[0]}; do taskset -c $cpu ./family; done; exit 0",
    );
    for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
        let mut process = Background::until(&sandbox, &as_user("exec bash script"), "ready");
        let mut recorder = attach(&sandbox, sampler, &process);
        assert_eq!((process.finish(), recorder.finish()), (Some(0), Some(0)));
        assert_near(sandbox.report("").summary("cpu_seconds"), 3.0 * 0.62, 0.15);
    }
}

#[test]
fn a_process_is_unharmed_however_the_recorder_ends() {
    let sandbox = built("family", "-fno-omit-frame-pointer");
    let mut process = Background::until(&sandbox, &as_user("exec ./family wait"), "ready");
    for sampler in samplers().into_iter().chain(["--wall"]).filter(|_| may_trace_others()) {
        for (signal, code) in [(Signal::SIGINT, Some(0)), (Signal::SIGKILL, None)] {
            let mut recorder = attach(&sandbox, sampler, &process);
            recorder.signal(signal);
            assert_eq!(recorder.finish(), code);
        }
        sandbox.run(&as_user(&format!(
            "arcprof record {sampler} -p {} --duration 0.3",
            process.0.id()
        )));
        let report = sandbox.report("");
        assert!((0.3..1.0).contains(&report.summary("wall_seconds")));
        if sampler == "--wall" {
            assert_seconds(&report, "main", report.summary("wall_seconds"));
            assert_seconds(&report, "in_old_thread", report.summary("wall_seconds"));
        }
    }
    assert_eq!(process.finish(), Some(7));
    process.read_until("done");
}

#[test]
fn a_target_that_is_not_there_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.fails("arcprof record -p 2000000000", 1, &["no process 2000000000"]);
    sandbox.fails("arcprof record --cgroup missing", 1, &["missing", "/sys/fs/cgroup"]);
    sandbox.fails("arcprof record --cgroup .", 1, &["not a cgroup"]);
    sandbox.fails("arcprof record -p 2000000000 -- touch ran", 1, &["no process 2000000000"]);
    sandbox.fails("arcprof record -p 2000000000 --cgroup .", 2, &["cannot be used with"]);
    assert!(sandbox.files("ran").is_empty());
    assert!(sandbox.files("arcprof.data").is_empty());
}

#[test]
fn a_window_holds_only_its_own_samples_and_calls() {
    std::thread::scope(|scope| {
        for sampler in samplers() {
            scope.spawn(move || {
                let sandbox = built("phases", "-pg");
                // However long the profile takes to write, the command outlasts that.
                sandbox.write(
                    "script",
                    "./phases; status=$?
                    for i in $(seq 600); do grep -q 'waiting for the program' log && exit $status; sleep 0.1; done",
                );
                let window = "--delay 1 --duration 1.5";
                let record = format!("arcprof record {sampler} {window} -- sh script 2>log");
                sandbox.fails(&as_user(&record), 4, &[]);
                let report = sandbox.report("");
                assert_eq!((report.find("early"), report.find("late")), (None, None), "{sampler}");
                assert_eq!(report.calls("middle"), Some(200));
                assert!(report.total("middle") > 0.7);
                assert_near(report.summary("cpu_seconds"), report.summary("sampled_seconds"), 0.03);
            });
        }
    });
    Sandbox::new().fails("arcprof record --delay 100 -- true", 0, &["Nothing was recorded"]);
}

/// Removed when dropped, so make it before the processes in it.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Option<Self> {
        let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
        let mount = |word| mounts.lines().find(|line| line.contains(word));
        let root = mount(",perf_event").or(mount(" cgroup2 "))?.split(' ').nth(1)?;
        let folder = PathBuf::from(format!("{root}/arcprof-test-{name}-{}", std::process::id()));
        std::fs::create_dir(&folder).ok().map(|()| Self(folder))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_is_sampled_with_its_kernel_stacks_and_nothing_else() {
    let cgroup = is_root().then(|| Cgroup::new("whole")).flatten();
    if !available(cgroup.is_some(), "a cgroup of its own") {
        return;
    }
    let (sandbox, folder) = (built("family stacks", ""), cgroup.as_ref().unwrap().0.display());
    let join = format!("echo $$ > {folder}/cgroup.procs");
    let mut process = Background::until(&sandbox, &format!("{join}; exec ./family wait"), "ready");
    let mut recorder = Background::until(
        &sandbox,
        &format!("exec arcprof record --cgroup {folder} 2>&1"),
        "Recording",
    );
    assert_eq!(process.finish(), Some(7));
    sandbox.run(&format!("./stacks leaf; {join}; dd if=/dev/zero of=/dev/null bs=1M count=1000"));
    recorder.signal(Signal::SIGINT);
    assert_eq!(recorder.finish(), Some(0));

    let report = sandbox.report("");
    assert_seconds(&report, "in_old_thread", 0.2);
    assert_seconds(&report, "after_exec", 0.1);
    assert!(report.find("leaf").is_none());
    assert_near(report.summary("sampled_seconds") / report.summary("cpu_seconds"), 1.0, 0.25);
    assert_eq!(report.row("vfs_read")["module"], "[kernel]");
    sandbox.fails(
        &as_user(&format!("arcprof record --cgroup {folder} --duration 0.1 -o refused")),
        1,
        &["perf_event_paranoid=0"],
    );
}
