//! Published perf.data files from other machines and older versions of perf.

mod support;

use std::collections::BTreeMap;
use std::path::Path;

use support::*;

/// Samples and the sum of their periods, by event and by object; the event's own are under "".
type Figures = BTreeMap<(String, String), (u64, u64)>;

fn expected(folder: &Path) -> Figures {
    let (mut figures, mut event) = (Figures::new(), "");
    let text = std::fs::read_to_string(folder.join("expected.txt")).unwrap();
    for line in text.lines() {
        let [kind, samples, periods, name] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let object = if kind == "event" { (event = name, "").1 } else { name };
        figures.insert(
            (event.into(), object.into()),
            (samples.parse().unwrap(), periods.parse().unwrap()),
        );
    }
    figures
}

fn reported(folder: &Path) -> Figures {
    let (sandbox, file, mut figures) = (Sandbox::new(), folder.join("perf.data"), Figures::new());
    let file = format!("'{}'", file.display());
    for event in sandbox.report(&file).0["summary"]["events"].as_array().unwrap() {
        let name = event["name"].as_str().unwrap();
        let amount = |row: &serde_json::Value, prefix: &str| {
            let number = |field| row[format!("{prefix}{field}")].as_u64().unwrap();
            (number("samples"), number("value"))
        };
        figures.insert((name.into(), String::new()), amount(event, ""));
        let report = sandbox.report(&format!("{file} --by module --event '{name}'"));
        for row in report.rows().iter().filter(|row| row["self_samples"] != 0) {
            let key = (name.into(), row["name"].as_str().unwrap().into());
            assert_eq!(figures.insert(key, amount(row, "self_")), None);
        }
    }
    figures
}

#[test]
fn every_file_matches_perf_by_event_and_by_object() {
    let Some(corpus) = shared("corpus/perf") else { return };
    let entries = corpus.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        assert_eq!(reported(&folder), expected(&folder), "{}", folder.display());
    }
}

#[test]
fn another_machines_code_gets_no_names_from_this_one() {
    let Some(file) = shared("corpus/perf/callgraph/perf.data") else { return };
    let report = Sandbox::new().report(&format!("'{}'", file.display()));
    assert!(report.rows().iter().any(|row| row["module"] == "[vdso]"));
    assert!(report.rows().iter().all(|row| row["name"] == "[unknown]"));
    assert!(report.0["summary"]["warnings"].to_string().contains("another kernel"));
}

#[test]
fn losses_are_reported() {
    let Some(corpus) = shared("corpus/perf") else { return };
    let report = |name| Sandbox::new().report(&format!("'{}/{name}/perf.data'", corpus.display()));
    assert_eq!(report("pipe-lost-samples").summary("lost_samples"), 2.0);
    assert!(
        report("pipe-hw-and-sw").0["summary"]["warnings"].to_string().contains("down 22 times")
    );
}
