//! Parts of a run by thread, process and time, in every command.

use arcprof_profile::analysis::TimeRange;
use arcprof_profile::formats::native;
use arcprof_profile::*;
use proptest::prelude::*;

use crate::support::{Report, Sandbox, assert_near};

const MILLISECOND: u64 = 1_000_000;

/// Pid, tid, thread, process and command line.
const THREADS: [(u32, u32, &str, &str, &str); 4] = [
    (10, 10, "server", "server", "/opt/server --port 80"),
    (10, 11, "worker-1", "server", "/opt/server --port 80"),
    (20, 20, "cc", "cc", "/usr/bin/cc -c first.c"),
    (30, 30, "a-very-long-nam", "cc", "/usr/bin/cc -c second.c"),
];

/// A thread, its function, and the milliseconds in each of which it has a sample.
const WORK: [(usize, &str, std::ops::Range<u64>); 5] = [
    (0, "load", 0..1000),
    (0, "serve", 1000..3000),
    (1, "serve", 1500..2000),
    (2, "compile", 2000..2200),
    (3, "compile", 2000..2300),
];

/// Three seconds with 4,000 samples. `serve` was called 70 times, and probed twice in each thread.
fn profile(unsampled_ms: u64) -> Profile {
    let mut builder = ProfileBuilder::default();
    let metric = Metric { frequency: 1000, ..Metric::new("cpu-clock", Unit::CpuNanoseconds) };
    let metric = builder.metric(metric);
    let threads = THREADS.map(|(pid, tid, name, process, line)| {
        let (name, process_name, command_line) = (name.into(), process.into(), line.into());
        builder.thread(Thread { pid, tid, name, process_name, command_line })
    });
    let location = |builder: &mut ProfileBuilder, name: &str| {
        builder
            .bare_location(Function { name: name.into(), ..Function::default() }, ModuleAddress(0))
    };
    let main = location(&mut builder, "main");
    for (thread, name, times) in WORK {
        let (thread, callers) = (threads[thread], Some(builder.stack(None, main)));
        let leaf = location(&mut builder, name);
        let stack = builder.stack(callers, leaf);
        for time in times.clone() {
            let amount = Amount::new(1, MILLISECOND);
            let sample = builder.add_sample(Sample { metric, thread, stack, labels: None, amount });
            builder.add_moment(Moment { microseconds: time * 1000, sample, weight: MILLISECOND });
        }
        if name == "serve" {
            builder.add_arc(CallArc { site: Some(main), callee: leaf, labels: None, calls: 35 });
            let (probe, site, labels, mut figures) =
                (name.to_owned(), None, None, CallFigures::default());
            (0..2).for_each(|_| figures.durations.add(MILLISECOND));
            builder.add_timed_calls(TimedCalls {
                probe: probe.clone(),
                thread,
                site,
                labels,
                figures,
            });
            let (start_ns, duration_ns) = (times.start * MILLISECOND, MILLISECOND);
            builder.add_slow_call(SlowCall { probe, thread, site, labels, start_ns, duration_ns });
        }
    }
    if unsampled_ms > 0 {
        let marker = builder.unsampled_marker();
        let stack = builder.stack(None, marker);
        let amount = Amount::new(0, unsampled_ms * MILLISECOND);
        builder.add_sample(Sample { metric, thread: threads[1], stack, labels: None, amount });
    }
    let run = builder.run();
    (run.wall_ns, run.cpu_ns) = (3000 * MILLISECOND, Some((4000 + unsampled_ms) * MILLISECOND));
    run.scopes.insert(Scope::default());
    builder.finish()
}

fn saved(profile: &Profile) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("arcprof.data", native::write(profile).unwrap());
    sandbox
}

fn has_caveat(report: &Report, kind: &str) -> bool {
    report.0["summary"]["caveats"].as_array().unwrap().iter().any(|it| it["kind"] == kind)
}

#[test]
fn samples_cpu_time_and_wall_time_follow_the_slice() {
    let sandbox = saved(&profile(0));
    for (slice, samples, wall) in [
        ("--thread worker-1", 500, 3.0),
        ("--thread 11 --thread 20", 700, 3.0),
        ("--thread 'w*'", 500, 3.0),
        ("--thread a-very-long-name-that-was-cut", 300, 3.0),
        ("--process server", 3500, 3.0),
        ("--process cc", 500, 3.0),
        ("--process 30", 300, 3.0),
        ("--process cc --thread cc", 200, 3.0),
        ("--to 1", 1000, 1.0),
        ("--from 0.999 --to 1.001", 2, 0.002),
        ("--from 2100ms --to 99", 1200, 0.9),
        ("--from 1 --to 1.75 --thread 11", 250, 0.75),
        ("--from 0", 4000, 3.0),
        ("-i arcprof.data arcprof.data --from 2.5", 1000, 1.0),
    ] {
        let report = sandbox.report(slice);
        assert_eq!(report.summary("samples"), f64::from(samples), "{slice}");
        assert_near(report.summary("cpu_seconds"), f64::from(samples) / 1000.0, 1e-9);
        assert_near(report.summary("wall_seconds"), wall, 1e-9);
    }
    let report = sandbox.report("--from 1.9 --to 2.1 --focus compile");
    assert_eq!((report.summary("samples"), report.own("compile")), (200.0, 1.0));
}

#[test]
fn every_command_takes_a_slice() {
    let sandbox = saved(&profile(0));
    let slice = "--thread 11 --from 1.75";
    let printed = |command: &str| sandbox.run(&format!("arcprof {command} {slice}")).stdout;
    assert_eq!(printed("export --format folded -o -"), "main;serve 250\n");
    assert_eq!(printed("script").matches("cpu-clock:").count(), 250);
    assert!(printed("annotate serve").contains("self 250 ms"));
    assert!(printed("gprof -b -p arcprof.data").contains("100.00      0.25     0.25       "));
    assert!(printed("diff arcprof.data arcprof.data").contains("250 ms"));
    sandbox.run(&format!(
        "BROWSER=true arcprof view -o page.html {slice}; grep -q 'from 1.75 s on' page.html"
    ));

    printed("merge -o twice.data arcprof.data arcprof.data");
    let twice = sandbox.report("twice.data --by thread");
    assert_eq!((twice.summary("samples"), twice.own("worker-1")), (500.0, 1.0));
    assert_eq!(twice.0["summary"]["scopes"][0]["filters"][1], "--thread 11");
}

#[test]
fn figures_of_the_whole_run_say_so_or_are_left_out() {
    let sandbox = saved(&profile(0));
    sandbox.run("arcprof merge --thread 11 -o part.data");
    for slice in ["--thread 11", "--from 1.2", "part.data"] {
        let report = sandbox.report(slice);
        assert!(has_caveat(&report, "calls_of_whole_run") && report.calls("serve") == Some(70));
        let text = sandbox.run(&format!("arcprof report {slice}")).stdout;
        assert!(text.contains("Run's calls") && !text.contains("Per call"), "{text}");
        let export = sandbox.run(&format!("arcprof export --format pprof -o p.gz {slice}"));
        assert!(export.stderr.contains("Call counts are left out"), "{export:?}");
        assert_eq!(sandbox.report("p.gz").calls("serve"), None);
    }
    assert!(sandbox.report("--to 1").find("serve").is_none());

    let thread = sandbox.report("--thread 11");
    assert!(thread.0["probes"][0]["calls"] == 2 && !has_caveat(&thread, "probes_of_whole_run"));
    let range = sandbox.report("--from 1.2");
    assert!(range.0["probes"][0]["calls"] == 4 && has_caveat(&range, "probes_of_whole_run"));
    assert_eq!(range.0["probes"][0]["slowest"].as_array().unwrap().len(), 1);
    assert_eq!(sandbox.report("--to 3").0["summary"]["caveats"], serde_json::json!([]));
}

#[test]
fn time_without_a_moment_is_in_its_thread_and_in_no_range() {
    let sandbox = saved(&profile(1000));
    assert_eq!(sandbox.report("--thread 11").summary("cpu_seconds"), 1.5);
    let range = sandbox.report("--to 2");
    assert!(has_caveat(&range, "time_in_no_slice") && range.find(Function::UNSAMPLED).is_none());
    assert!(range.0["summary"]["cpu_seconds"].is_null());

    sandbox.run("arcprof merge -o merged.data; echo 'main;f 3' > stacks");
    sandbox.fails("arcprof report merged.data --to 2", 1, &["no timeline"]);
    sandbox.fails(
        "arcprof report stacks --thread 1",
        1,
        &["does not tell one thread from another"],
    );
    let mixed = sandbox.report("merged.data arcprof.data --to 1");
    assert!(mixed.summary("samples") == 1000.0 && has_caveat(&mixed, "samples_without_times"));
}

#[test]
fn a_slice_that_holds_nothing_is_refused_with_what_there_is() {
    let sandbox = saved(&profile(0));
    for (slice, code, words) in [
        (
            "--thread worker-1 --thread work",
            1,
            "no thread `work`; it has: server (10), worker-1 (11)",
        ),
        ("--process 11", 1, "no process `11`; it has: server (10), cc (20, 30)"),
        ("--process 20 --thread 11", 1, "--process 20 has no thread `11`; it has: cc (20)"),
        ("--from 3", 1, "lasted only 3.00 s"),
        ("--from 2 --to 2", 2, "--to must be later"),
        ("--from -1", 2, "seconds since the start"),
    ] {
        sandbox.fails(&format!("arcprof report {slice}"), code, &[words]);
    }
}

#[test]
fn processes_of_one_name_are_told_apart_by_their_command_lines() {
    let text = saved(&profile(0)).run("arcprof report --by process").stdout;
    assert!(text.contains("cc (process 20) -c first.c\n"), "{text}");
    assert!(text.contains("cc (process 30) -c second.c\n"), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 32,
        ..Default::default()
    })]

    #[test]
    fn ranges_that_meet_add_up_to_the_whole(edge_ms in 1..3000u64, past_ns in 0..2u64) {
        let (whole, edge_ns) = (profile(0), edge_ms * MILLISECOND + past_ns);
        let parts = [(0, Some(edge_ns)), (edge_ns, None)].map(|(from_ns, to_ns)| {
            let mut part = whole.clone();
            TimeRange { from_ns, to_ns }.cut(&mut part);
            let Amount { samples, weight, .. } = part.total_of(MetricId::from_index(0));
            [samples, part.timeline.len() as u64, weight, part.run.wall_ns]
        });
        let sums: [u64; 4] = std::array::from_fn(|at| parts[0][at] + parts[1][at]);
        prop_assert_eq!(sums, [4000, 4000, 4000 * MILLISECOND, 3000 * MILLISECOND]);
    }
}

#[test]
fn a_page_or_a_sum_holds_no_values_or_command_lines_from_outside_its_slice() {
    let mut profile = profile(0);
    for id in profile.samples.ids() {
        let user = format!("user-{}", profile.threads[profile.samples[id].thread].pid);
        let labels = [("user".into(), LabelValue::Text(user))].into();
        profile.samples[id].labels = Some(profile.labels.push(labels));
    }
    let sandbox = saved(&profile);
    let page = sandbox.run("arcprof export --format html -o - --where user=user-20").stdout;
    sandbox.run("arcprof merge --keep-threads -o sum --where user=user-20 arcprof.data");
    let sum = native::read(&std::fs::read(sandbox.path("sum")).unwrap()).unwrap();
    for file in [page, format!("{sum:?}")] {
        let holds = ["user-20", "first.c", "user-30", "second.c"].map(|text| file.contains(text));
        assert_eq!(holds, [true, true, false, false]);
    }
}
