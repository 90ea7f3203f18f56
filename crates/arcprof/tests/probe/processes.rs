//! Threads, children, libraries, attaching, and what is left behind.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::built;
use crate::live::{backends, column, hits, parse, values};
use crate::support::{Sandbox, is_root};

fn family() -> Sandbox {
    built("gcc -O2 -g -pthread", "family.c")
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs until its standard input is closed.
fn server(sandbox: &Sandbox, prefix: &str) -> Child {
    let mut command = sandbox.command(&format!("exec {prefix} ./prog serve"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

fn has_hits(sandbox: &Sandbox) -> bool {
    sandbox.path("hits").metadata().is_ok_and(|file| file.len() > 0)
}

fn definitions_of(sandbox: &Sandbox, pid: &str) -> usize {
    let script = "cd /sys/kernel; [ -e tracing/uprobe_events ] || mount -t tracefs nodev tracing; cat tracing/uprobe_events";
    sandbox.run(&format!("unshare -m sh -c '{script}'")).stdout.matches(&format!("_{pid}/")).count()
}

#[test]
fn every_thread_and_child_is_followed_and_no_other_process() {
    let sandbox = family();
    let mut bystander = server(&sandbox, "");
    for backend in backends() {
        let script = format!(
            "arcprof probe --json --backend {backend} 'work $params' 'work%return $retval' -- ./prog all"
        );
        let outcome =
            sandbox.fails(&script, 7, &["2,400 hits at 2 sites, 0 lost", "mean", backend]);
        let (returns, entries): (Vec<_>, Vec<_>) =
            parse(&outcome.stdout).into_iter().partition(|hit| hit["duration_ns"].is_u64());
        let mut rounds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for hit in &entries {
            let [who, round] = [0, 1].map(|index| hit["args"][index]["value"].as_u64().unwrap());
            rounds
                .entry((who, hit["tid"].as_u64(), hit["pid"] == hit["tid"]))
                .or_default()
                .push(round);
        }
        let callers: Vec<_> =
            rounds.keys().map(|(who, _, is_process)| (*who, *is_process)).collect();
        assert_eq!(callers, [(0, false), (1, false), (2, false), (3, false), (5, true), (6, true)]);
        assert!(rounds.values().all(|rounds| rounds.iter().copied().eq(0..200)));
        assert_eq!(
            returns.iter().map(|hit| hit["args"][0]["value"].as_u64().unwrap()).sum::<u64>(),
            6 * 19_900
        );
    }
    assert!(bystander.wait().unwrap().success());
}

#[test]
fn a_library_is_probed_each_time_that_it_is_loaded() {
    let sandbox = family();
    sandbox
        .run("echo 'int plugged(int n) { return n; }' | gcc -xc - -g -shared -fPIC -o plugin.so");
    for backend in backends() {
        assert_eq!(
            values(&sandbox, &format!("--backend {backend} 'plugged n' -- sh -c './prog plugin'")),
            json!([[0], [1]])
        );
    }
    sandbox.fails("arcprof probe pluged -- ./prog plugin", 1, &["nearest", "plugged"]);
}

#[test]
fn a_program_that_is_overwritten_in_place_is_read_again() {
    let sandbox = Sandbox::new();
    let function = "int shown(int n) { return n; }";
    sandbox.write("one.c", format!("{function} int main() {{ return shown(1) - 1; }}"));
    sandbox.write(
        "two.c",
        format!("int shown(int); int main() {{ return shown(2) - 2; }} {function}"),
    );
    sandbox.run("gcc -g one.c -o one; gcc -g two.c -o two");
    for backend in backends() {
        let command = "sh -c 'cp one prog; ./prog; cp two prog; touch -d tomorrow prog; ./prog'";
        let arguments = format!("--backend {backend} 'shown n' -- {command}");
        assert_eq!(values(&sandbox, &arguments), json!([[1], [2]]));
    }
}

#[test]
fn an_ignored_signal_interrupts_no_wait() {
    let sandbox = built("gcc -O2 -g", "../ignored_signal.c");
    for backend in backends() {
        let arguments = format!("--backend {backend} 'await%return $retval' -- ./prog");
        assert_eq!(values(&sandbox, &arguments), json!([[1], [-libc::EINTR]]));
    }
}

#[test]
fn saved_flags_do_not_show_the_stepping() {
    let sandbox = built("gcc -O2", "../trap_flag.c");
    for backend in backends() {
        assert_eq!(
            hits(&sandbox, &format!("--backend {backend} flags flags+5 -- ./prog")).len(),
            6
        );
    }
}

#[test]
fn generated_code_may_be_rewritten_where_a_return_is_awaited() {
    let sandbox = built("gcc -O2 -g", "jit.c");
    let results = values(&sandbox, "--backend ptrace 'called%return $retval' -- ./prog");
    assert_eq!(results, json!([[100], [100], [100]]));
}

#[test]
fn deep_recursion_pairs_each_return_with_its_call() {
    let hits = hits(&family(), "'nested%return depth $retval' -- ./prog nested");
    assert_eq!(
        column(&hits, "value"),
        (0..=100).map(|depth| json!([depth, depth])).collect::<serde_json::Value>()
    );
    assert!(hits.is_sorted_by_key(|hit| hit["duration_ns"].as_u64()));
}

#[test]
fn a_breakpoint_on_any_instruction_changes_nothing() {
    let sandbox = built("gcc -O2 -g -w", "values.c");
    let specs = r"$(objdump -d prog --no-show-raw-insn | awk '/<main>:/ { on = 1; next } !NF { on = 0 } on && !/nop|xchg/ { print $1 }' | tr -d : |
                    while read -r at; do echo main+$((0x$at - ${start:=0x$at})); done)";
    let outcome =
        sandbox.run(&format!("arcprof probe --backend ptrace {specs} 'lines n' -- ./prog"));
    assert!(outcome.stdout.lines().count() > 50 && outcome.stdout.contains("n=4"), "{outcome:?}");
}

/// The bytes of all that is mapped as code.
fn code_of(pid: u32) -> impl PartialEq + std::fmt::Debug {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::os::unix::fs::FileExt;
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let ours = |line: &&str| line.contains(" r-xp ") && line.contains(" /");
    let digest = |line: &str| {
        let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        (line.to_owned(), BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes))
    };
    Vec::from_iter(maps.lines().filter(ours).map(digest))
}

#[test]
fn a_process_runs_on_however_we_end() {
    let sandbox = family();
    let mut target = server(&sandbox, "");
    let is_traced = |pid| {
        !std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("TracerPid:\t0")
    };
    let code = code_of(target.id());
    for backend in backends() {
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            sandbox.write("hits", "");
            let script = format!(
                "exec arcprof probe --backend {backend} 'work who' work%return -o hits -p {}",
                target.id()
            );
            let probe = sandbox.command(&script).stderr(Stdio::piped()).spawn().unwrap();
            wait_until(|| has_hits(&sandbox));
            let worker = sandbox
                .run(&format!("awk '/TracerPid/ {{ print $2 }}' /proc/{}/status", target.id()))
                .stdout;
            assert_eq!(worker.trim() == "0", backend == "patch");
            assert!(backend != "uprobe" || definitions_of(&sandbox, worker.trim()) > 0);
            kill(Pid::from_raw(probe.id() as i32), signal).unwrap();
            let output = probe.wait_with_output().unwrap();
            assert_eq!(output.status.success(), signal == Signal::SIGINT);
            assert!(
                String::from_utf8_lossy(&output.stderr).contains("hits at 2 sites, 0 lost"),
                "{output:?}"
            );
            // The kernel lets go of it just after it has closed the tracer's files.
            wait_until(|| !is_traced(target.id()));
            assert!(backend != "uprobe" || definitions_of(&sandbox, worker.trim()) == 0);
            assert_eq!(code_of(target.id()), code);
        }
    }
    assert!(target.wait().unwrap().success());
}

#[test]
fn patches_come_and_go_under_busy_threads_and_lose_nothing() {
    let sandbox = built("gcc -O2 -g -pthread", "churn.c");
    let mut target = server(&sandbox, "");
    let (pid, code) = (target.id(), code_of(target.id()));
    let script = format!(
        "arcprof probe --json --by name 'work%return name=job->name' --duration 0.2 -p {pid}"
    );
    let outcomes = [(); 8].map(|()| sandbox.try_run(&script));
    let code_afterwards = code_of(pid);
    assert!(target.try_wait().unwrap().is_none());
    target.kill().and_then(|()| target.wait()).unwrap();
    assert_eq!(code_afterwards, code);
    for outcome in outcomes {
        assert!(outcome.stderr.contains(", 0 lost"), "{outcome:?}");
        let groups = &crate::live::parse(&outcome.stdout)[0]["probes"][0]["groups"];
        let values = groups.as_array().unwrap().iter().map(|group| &group["values"]["name"]);
        assert_eq!(Vec::from_iter(values), ["churn"], "{outcome:?}");
    }
}

#[test]
fn a_child_that_is_forked_while_we_attach_is_probed() {
    let sandbox = built("gcc -O2 -g -w", "eager_fork.c");
    // With patches, that child may be over before probing begins.
    for backend in backends().into_iter().filter(|&it| it != "patch") {
        let mut target = server(&sandbox, "");
        let arguments = format!("--backend {backend} 'work n' -p {}", target.id());
        assert_eq!(values(&sandbox, &arguments), json!([[7]]));
        assert!(target.wait().unwrap().success());
    }
}

#[test]
fn a_later_run_clears_what_a_killed_one_left() {
    if !backends().contains(&"uprobe") {
        return;
    }
    let sandbox = family();
    let mut killed = server(&sandbox, "arcprof probe --backend uprobe work -o hits --");
    wait_until(|| has_hits(&sandbox));
    let children = sandbox.run(&format!("cat /proc/{0}/task/{0}/children", killed.id())).stdout;
    // The first child does the probing.
    let pid = children.split_whitespace().next().unwrap().to_owned();
    assert_eq!(definitions_of(&sandbox, &pid), 1);
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    killed.wait().unwrap();
    // The kernel lets go of a dead process's events in its own time.
    wait_until(|| {
        sandbox.run("arcprof probe work -- ./prog child");
        definitions_of(&sandbox, &pid) == 0
    });
}

#[test]
fn without_privilege_patches_are_used() {
    if !is_root() {
        return;
    }
    let sandbox = family();
    let nobody = "cp $(command -v arcprof) .; setpriv --reuid 65534 --regid 65534 --clear-groups ./arcprof probe work";
    assert_eq!(
        sandbox.fails(&format!("{nobody} -- ./prog child"), 0, &["patch"]).stdout.lines().count(),
        200
    );
    sandbox.fails(
        &format!("{nobody} --backend uprobe -- ./prog child"),
        1,
        &["cannot use uprobes", "--backend ptrace"],
    );
}

#[test]
fn a_mistake_stops_the_program_before_it_runs_and_keeps_the_old_output() {
    let sandbox = Sandbox::new();
    let old = "0.000001  1/1  main+0x0\n";
    sandbox.write("hits", old);
    sandbox.run(r#"echo 'int main(int count) { puts("ran"); }' | gcc -w -g -xc - -o prog"#);
    for (spec, word) in [("mian", "main"), ("main cuont", "count")] {
        assert_eq!(
            sandbox.fails(&format!("arcprof probe '{spec}' -o hits -- ./prog"), 1, &[word]).stdout,
            ""
        );
    }
    sandbox.fails("arcprof probe mian -x prog -- ./prog", 1, &["prog: no function", "main"]);
    assert_eq!(sandbox.run("cat hits").stdout, old);
    assert_eq!(
        family()
            .run("arcprof probe work -- ./prog child | true")
            .stderr
            .matches("arcprof:")
            .count(),
        0
    );
}
