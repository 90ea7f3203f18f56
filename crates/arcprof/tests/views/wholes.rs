//! Shares and counts are of the right whole: after a filter, and with time that was not sampled.

use arcprof_profile::formats::native;
use arcprof_profile::*;
use serde_json::Value;

use crate::support::Sandbox;

const MILLISECOND: u64 = 1_000_000;

/// Each row is an event's name and unit, a function, its samples and their weight.
fn saved(rows: &[(&str, Unit, &str, u64, u64)]) -> Sandbox {
    let mut builder = ProfileBuilder::default();
    let thread = builder.thread(Thread { pid: 1, tid: 1, ..Thread::default() });
    for &(event, unit, name, samples, weight) in rows {
        let metric = Metric { frequency: 1000, ..Metric::new(event, unit) };
        let metric = builder.metric(metric);
        let function = Function { name: name.into(), ..Function::default() };
        let location = match name {
            Function::UNSAMPLED => builder.unsampled_marker(),
            _ => builder.bare_location(function, ModuleAddress(0)),
        };
        let (stack, amount) = (builder.stack(None, location), Amount::new(samples, weight));
        let sample = builder.add_sample(Sample { metric, thread, stack, labels: None, amount });
        (0..samples).for_each(|at| {
            builder.add_moment(Moment { microseconds: at * 1000, sample, weight: weight / samples })
        });
    }
    let sandbox = Sandbox::new();
    sandbox.write("arcprof.data", native::write(&builder.finish()).unwrap());
    sandbox
}

#[test]
fn a_filter_counts_the_event_that_is_shown() {
    let sandbox = saved(&[
        ("cpu", Unit::CpuNanoseconds, "work", 30, 30 * MILLISECOND),
        ("cpu", Unit::CpuNanoseconds, "rest", 10, 10 * MILLISECOND),
        ("wait", Unit::WaitNanoseconds, "rest", 60, 60 * MILLISECOND),
        ("faults", Unit::Events, "work", 7, 700),
        ("faults", Unit::Events, "rest", 1, 300),
    ]);
    for (event, expected) in [
        ("", "Filtered: 30 of 100 samples are shown, 30.0% of all wall"),
        ("--event cpu", "Filtered: 30 of 40 samples are shown, 75.0% of all cpu"),
        ("--event faults", "Filtered: 7 of 8 samples are shown, 70.0% of all faults"),
    ] {
        let text = sandbox.run(&format!("arcprof report --focus work {event}")).stdout;
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn every_view_shows_the_time_that_was_not_sampled() {
    let sandbox = saved(&[
        ("cpu", Unit::CpuNanoseconds, "work", 300, 300 * MILLISECOND),
        ("cpu", Unit::CpuNanoseconds, Function::UNSAMPLED, 0, 100 * MILLISECOND),
    ]);
    let has_line = |command: &str, words: &[&str]| {
        let text = sandbox.run(&format!("arcprof {command}")).stdout;
        let has_words = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(text.lines().any(has_words), "{command}: {text}");
    };
    sandbox.run("arcprof export --format pprof -o p.gz; arcprof merge -o merged arcprof.data");
    for view in ["", "--tree", "--by inline", "--by line", "--by module", "p.gz", "merged"] {
        has_line(&format!("report {view}"), &["25.0%", "100 ms", "[not sampled]"]);
    }
    has_line("report --by thread", &["100.0%", "400 ms"]);
    has_line("report --callers work", &["self 300 ms (75.0%)"]);
    has_line("report --focus work", &["300 of 300 samples are shown, 75.0% of all"]);
    has_line("annotate work", &["self 300 ms (75.0%)"]);
    has_line("gprof -b -p arcprof.data", &["25.00", "[not sampled]"]);
    let export = |format: &str| format!("export --format {format} -o -");
    has_line(&export("folded"), &["[not sampled] 100"]);
    has_line(&export("dot"), &["[not sampled]", "100 ms (25.0%)"]);
    has_line(&export("html"), &["[not sampled]", r#""all":400000000"#]);
    has_line(&export("callgrind"), &["totals: 400000000 300"]);
    let flame = sandbox.run(&format!("arcprof {}", export("flamegraph"))).stdout;
    assert!(flame.contains("[not sampled]") && flame.contains("100 ms (25.0%)"));

    let sum = |list: &Value| list.as_array().unwrap().iter().flat_map(Value::as_f64).sum::<f64>();
    let firefox = &sandbox.json(&format!("arcprof {}", export("firefox")))["threads"][0];
    assert_eq!(sum(&firefox["samples"]["weight"]), 400.0);
    let speedscope = &sandbox.json(&format!("arcprof {}", export("speedscope")))["profiles"][0];
    assert_eq!(sum(&speedscope["weights"]), 400e6);
    assert_eq!([&firefox["name"], &speedscope["name"]], ["thread 1"; 2]);
}
