//! What the model holds beside stacks, on its way through files and commands.

use arcprof_profile::formats::native;
use arcprof_profile::*;
use serde_json::json;

use crate::fixture::*;
use crate::support::{Sandbox, has_tools};

#[test]
fn the_bytes_and_labels_of_a_go_heap_profile_survive() {
    if !has_tools(&["go"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(
        "unset XDG_CACHE_HOME; go run $SRC/export/heap.go > theirs.gz
        arcprof merge -o kept.data theirs.gz; arcprof export --format pprof kept.data -o ours.gz",
    );
    let [theirs, ours] = ["theirs.gz", "ours.gz"].map(|file| {
        let options = "-symbolize=none -sample_index=alloc_space -unit=B -tags";
        let text = sandbox.run(&format!("env -u XDG_CACHE_HOME go tool pprof {options} {file}"));
        let mut lines: Vec<_> = text.stdout.lines().map(String::from).collect();
        lines.sort();
        lines
    });
    assert!(theirs.len() > 10 && theirs.concat().contains("bytes: Total"), "{theirs:#?}");
    assert_eq!(ours, theirs);
    assert_eq!(sandbox.report("ours.gz --event alloc_space").0["summary"]["unit"], "bytes");
}

#[test]
fn pprof_keeps_labels_peaks_and_the_facts_of_the_run() {
    let (sandbox, mut profile) = (Sandbox::new(), KNOWN.profile());
    let peak =
        Metric { is_exact: true, merging: Merging::Peak, ..Metric::new("peak", Unit::Bytes) };
    profile.metrics[MetricId::from_index(0)] = peak.clone();
    let text = |key: &str, text: &str| (key.to_owned(), LabelValue::Text(text.into()));
    let size = ("size".to_owned(), LabelValue::Number(-5, "bytes".into()));
    let labels =
        Some(profile.labels.push([size.clone(), text("pid", "é"), text("site", "a")].into()));
    (profile.samples[SampleId::from_index(0)].labels, profile.arcs[0].labels) = (labels, labels);
    (profile.run.host, profile.run.started_unix_ns) = ("db-1".into(), Some(1 << 60));
    sandbox.write("arcprof.data", native::write(&profile).unwrap());
    sandbox.run("arcprof export --format pprof --label site=b -o p.gz; arcprof merge -o back p.gz");

    let back = native::read(&std::fs::read(sandbox.path("back")).unwrap()).unwrap();
    assert_eq!((back.metrics.rows(), back.run.host.as_str()), (&[peak][..], "db-1"));
    assert_eq!(back.run.started_unix_ns, Some(1 << 60));
    let expected: Labels = [size, text("pid", "é"), text("site", "b")].into();
    let has_them = |labels: Option<LabelsId>| back.labels[labels.unwrap()] == expected;
    let samples = back.samples.rows().iter().filter(|it| has_them(it.labels));
    assert!(samples.map(|it| it.amount).eq([profile.samples.rows()[0].amount]));
    let arcs = back.arcs.iter().filter(|it| has_them(it.labels));
    assert!(arcs.map(|it| it.calls).eq([profile.arcs[0].calls]));
}

#[test]
fn pprof_keeps_the_values_of_probes_apart_from_threads_and_empty_texts_from_zeros() {
    let (sandbox, mut profile) = (Sandbox::new(), KNOWN.profile());
    let number = |key: &str, number| (key.into(), LabelValue::Number(number, String::new()));
    let text = |key: &str, text: &str| (key.into(), LabelValue::Text(text.into()));
    let labels: Labels =
        [number("pid", 5), number("tid", 0), text("thread", "x"), text("user", "")].into();
    profile.samples[SampleId::from_index(0)].labels = Some(profile.labels.push(labels.clone()));
    sandbox.write("arcprof.data", native::write(&profile).unwrap());
    sandbox.run("arcprof export --format pprof -o p.gz; arcprof merge --keep-threads -o back p.gz");
    let back = native::read(&std::fs::read(sandbox.path("back")).unwrap()).unwrap();
    assert_eq!((back.labels.rows(), back.threads), (&[labels][..], profile.threads));
}

#[test]
fn firefox_is_told_that_bytes_are_bytes() {
    let sandbox = Sandbox::new();
    Recipe { unit: Unit::Bytes, ..KNOWN }.save(&sandbox, "arcprof.data");
    let export = sandbox.json("arcprof export --format firefox -o -");
    assert_eq!(export["threads"][0]["samples"]["weightType"], "bytes");
}

/// `work` runs for 1 ms, `rest` waits for 30 ms, and `work` runs for 5 ms more.
fn running_and_waiting() -> Sandbox {
    let mut builder = ProfileBuilder::default();
    let thread = builder.thread(Thread::default());
    let (work, rest) =
        (("cpu", Unit::CpuNanoseconds, "work"), ("wait", Unit::WaitNanoseconds, "rest"));
    for (microseconds, (event, unit, name), time) in [(1, work, 1), (2, rest, 30), (3, work, 5)] {
        let (metric, weight) = (builder.metric(Metric::new(event, unit)), time * 1_000_000);
        let function = Function { name: name.into(), ..Function::default() };
        let location = builder.bare_location(function, ModuleAddress(0));
        let (stack, amount) = (builder.stack(None, location), Amount::new(1, weight));
        let sample = builder.add_sample(Sample { metric, thread, stack, labels: None, amount });
        builder.add_moment(Moment { microseconds, sample, weight });
    }
    let sandbox = Sandbox::new();
    sandbox.write("arcprof.data", native::write(&builder.finish()).unwrap());
    sandbox
}

#[test]
fn wall_time_is_an_event_of_every_view_and_each_moment_has_its_weight() {
    let sandbox = running_and_waiting();
    let export = |format| format!("arcprof export --event wall --format {format} -o out; cat out");
    let timeline = &sandbox.json(&export("speedscope"))["profiles"][0];
    assert_eq!(timeline["weights"], json!([1_000_000, 30_000_000, 5_000_000]));
    sandbox.run("rm out");
    assert_eq!(sandbox.run(&export("folded")).stdout, "rest 30000000\nwork 6000000\n");
    assert!(
        sandbox
            .run("arcprof diff --event wall arcprof.data arcprof.data")
            .stdout
            .contains("36.0 ms")
    );

    sandbox
        .run("arcprof export --event wall --format pprof -o p.gz; arcprof merge -o sum p.gz p.gz");
    let sum = sandbox.report("sum");
    assert_eq!(sum.0["summary"]["events"].as_array().unwrap().len(), 2);
    assert_eq!(sum.summary("sampled_seconds"), 0.072);
}

#[test]
fn a_stored_file_of_version_2_still_opens_whole() {
    let profile = native::read(include_bytes!("../fixtures/native-2.data")).unwrap();
    let Run { scopes, host, started_unix_ns, caveats, endings, uncounted, .. } = &profile.run;
    assert_eq!((host.as_str(), *started_unix_ns), ("db-1", Some(1_790_000_000_000_000_000)));
    assert_eq!(caveats, &[Caveat::DifferentBuilds { module: "prog".into() }]);
    assert_eq!((endings[&Ending::Exited(3)], *uncounted), (1, Some(Uncounted::Attached)));
    assert!(scopes.iter().map(Scope::to_string).eq(["a process with --delay 2"]));
    assert_eq!(&*profile.threads.rows()[0].command_line, "prog 'é b'");

    let peak = profile.samples.rows().last().unwrap();
    let Metric { unit, is_exact, merging, .. } = profile.metrics[peak.metric];
    assert_eq!(
        (unit, is_exact, merging, peak.amount.weight),
        (Unit::Bytes, true, Merging::Peak, 4096)
    );
    let values = profile.labels[peak.labels.unwrap()].iter().map(|(_, value)| value.clone());
    assert!(values.eq([LabelValue::Number(-2, "ms".into()), LabelValue::Text("web".into())]));
    assert_eq!([profile.arcs[0].labels, profile.timed_calls[0].labels], [peak.labels; 2]);
    let durations = &profile.timed_calls[0].figures.durations;
    assert_eq!([0.0, 1.0].map(|share| durations.quantile(share)), [Some(50), Some(70_000)]);
    assert_eq!(profile.timeline.iter().map(|moment| moment.weight).sum::<u64>(), 1_000_000_000);
    assert_eq!(profile.timeline[0].weight, 1_500_000);
}

#[test]
fn the_moments_of_version_1_share_the_weight_of_their_samples() {
    let profile = native::read(include_bytes!("../fixtures/native-1.data")).unwrap();
    let mut amounts = profile.samples.map(|_| Amount::default());
    for &Moment { sample, weight, .. } in &profile.timeline {
        amounts[sample] += Amount::new(1, weight);
    }
    assert_eq!(amounts, profile.samples.map(|sample| sample.amount));
}
