//! `record --every`: the windows add up to the run.

use crate::support::*;

/// A sandbox with the programs `paced` and `burn`.
pub fn with_programs(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "for name in paced burn; do gcc -O2 -g {flags} $SRC/continuous/$name.c -o $name; done"
    ));
    sandbox
}

pub fn windows(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    sandbox.run(&format!("ls -d {folder}/2*")).stdout.lines().map(Into::into).collect()
}

/// Returns the number of calls of `handle`.
fn record(sandbox: &Sandbox, options: &str, windows: u32) -> u64 {
    let script = format!("arcprof record --every 0.05 -o w {options} -- ./paced w {windows}");
    100 * sandbox.run(&script).stdout.trim().parse::<u64>().unwrap()
}

#[test]
fn windows_follow_each_other_and_add_up_to_the_run() {
    for (flags, options) in [("-pg", ""), ("-pg", "--no-perf"), ("", "--calls --wall")] {
        let sandbox = with_programs(flags);
        let calls = record(&sandbox, options, 4);
        let parts = Vec::from_iter(windows(&sandbox, "w").iter().map(|it| sandbox.report(it)));
        assert!(parts.len() > 4, "{options}");
        for pair in parts.windows(2) {
            let end = pair[0].summary("started_unix_seconds") + pair[0].summary("wall_seconds");
            assert_near(pair[1].summary("started_unix_seconds"), end, 1e-5);
        }
        let counted = parts.iter().filter_map(|it| it.find("handle")?["calls"].as_u64());
        assert_eq!(counted.sum::<u64>(), calls, "{options}");

        sandbox.run("arcprof merge w -o all");
        for whole in [sandbox.report("w"), sandbox.report("all")] {
            assert_eq!(whole.calls("handle"), Some(calls), "{options}");
            assert_eq!(
                whole.summary("samples"),
                parts.iter().map(|it| it.summary("samples")).sum::<f64>()
            );
        }
    }
}

#[test]
fn probed_calls_are_each_in_one_window_with_the_given_labels() {
    let sandbox = with_programs("");
    let calls = record(&sandbox, "--probe 'handle%return kind' --label site=a", 3);
    let probed = |filter| sandbox.report(&format!("w {filter}")).0["probes"][0]["calls"].as_u64();
    assert_eq!(probed(""), Some(calls));
    assert_eq!(probed("--where site=a --where kind=1"), Some(calls / 2));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn allocations_are_each_in_one_window() {
    let sandbox = with_programs("");
    let rounds = record(&sandbox, "--heap=exact", 3) / 100;
    assert_eq!(sandbox.report("w --event allocations").row("allocate")["self_value"], rounds);
    assert_eq!(sandbox.report("w --event leaked").row("allocate")["self_value"], 8 * rounds);
}

#[test]
fn a_sample_that_waits_for_its_call_to_return_stays_in_its_own_window() {
    let sandbox = with_programs("");
    sandbox.run("arcprof record --every 0.02 -o w --probe 'before%return' -- ./burn 150");
    let parts = windows(&sandbox, "w").into_iter().map(|window| sandbox.report(&window));
    assert!(parts.filter(|part| part.find("before").is_some()).nth(1).is_some());
    let samples = |filter| sandbox.report(filter).row("before")["self_samples"].as_f64().unwrap();
    // A sample may fall between the hook and the first or last instruction.
    assert_near(samples("w --slower-than 100ms"), samples("w"), 2.0);
}

#[test]
fn a_range_of_time_counts_from_the_first_window() {
    let sandbox = with_programs("");
    sandbox.run("arcprof record --every 0.03 -o w -- ./burn 200");
    let samples = |filter: &str| sandbox.report(&format!("w {filter}")).summary("samples");
    assert_eq!(samples("--to 0.1") + samples("--from 0.1"), samples(""));
    assert_near(sandbox.report("w --from 0.05 --to 0.15").summary("wall_seconds"), 0.1, 1e-3);
    sandbox.fails("arcprof report w --from 10000", 1, &["lasted only"]);
}

#[test]
fn a_label_is_on_every_sample_of_a_single_file_too() {
    let sandbox = with_programs("");
    sandbox.run("arcprof record --label site=a --label 'zone=é 1' -- ./burn 50");
    let chosen = sandbox.report("--where site=a --where 'zone=é 1'");
    assert!(chosen.summary("samples") > 0.0);
    assert_eq!(chosen.summary("samples"), sandbox.report("").summary("samples"));
}

#[test]
fn keep_removes_the_oldest_windows_and_nothing_else() {
    let sandbox = with_programs("");
    record(&sandbox, "", 2);
    let earlier = windows(&sandbox, "w");
    let others = ["10000101T000000.000Z-host.data", "mine.data", "notes.txt"];
    sandbox.run(&format!(
        "echo text | tee w/{} >w/notes.txt; cp {} w/mine.data",
        others[0], earlier[0]
    ));
    record(&sandbox, "--keep 2", 3);
    let kept = windows(&sandbox, "w");
    assert!(kept.len() == 2 && kept.iter().all(|it| !earlier.contains(it)), "{kept:?}");
    assert_eq!(sandbox.run("ls -A w | grep -v ^2").stdout, others.join("\n") + "\n");
    assert_eq!(sandbox.report(&kept[1]).0["summary"]["endings"][0]["kind"], "exited");
}

#[test]
fn a_program_that_has_ended_is_forgotten_and_named_again_when_it_returns() {
    let sandbox = with_programs("");
    sandbox.write(
        "script",
        "is_held() { grep -q /burn /proc/$PPID/maps; }
        until is_held; do ./burn 1; done
        for _ in $(seq 200); do is_held || exec ./burn 100; ./paced w 1; done
        exit 1",
    );
    sandbox.run("arcprof record --every 0.05 -o w -- bash script");
    assert!(sandbox.report("w").row("before")["total_seconds"].as_f64().unwrap() > 0.05);
}

#[test]
fn the_mounts_of_a_container_that_has_ended_are_released() {
    let sandbox = with_programs("");
    if !available(sandbox.try_run("unshare -rm true").code == 0, "namespaces") {
        return;
    }
    sandbox.write(
        "script",
        "is_held() { ls -l /proc/$PPID/fd 2>/dev/null | grep mnt: >/dev/null; }
        unshare -rm ./paced w 2; is_held || exit 1
        for _ in $(seq 150); do is_held || exit 0; sleep 0.2; done
        exit 2",
    );
    sandbox.run("arcprof record --every 0.1 -o w -- bash script");
}

#[test]
fn a_running_process_or_thread_is_recorded_until_a_signal() {
    let sandbox = with_programs("");
    for target in ["p", "t"] {
        sandbox.run(&format!(
            "./paced nowhere 1 & program=$!
            trap 'kill $program' EXIT
            arcprof record --every 0.05 -o {target} -{target} $program & recorder=$!
            ./paced {target} 2; kill $recorder; wait $recorder",
        ));
        let last = sandbox.report(windows(&sandbox, target).last().unwrap());
        assert_eq!(last.0["summary"]["endings"][0]["kind"], "interrupted");
    }
}

#[test]
fn a_wrong_folder_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    sandbox.fails(
        "touch file; arcprof record --every 1 -o file -- touch ran",
        1,
        &["needs a folder"],
    );
    let nested = "arcprof record --every 1 -o w -- arcprof record --every 1 -o w -- touch ran";
    sandbox.fails(nested, 1, &["another arcprof"]);
    sandbox.fails("arcprof record --keep 2 -- touch ran", 2, &["--every"]);
    sandbox.fails("arcprof record --switch-output=1s -- touch ran", 2, &["--every"]);
    assert!(!sandbox.path("ran").exists());
}
