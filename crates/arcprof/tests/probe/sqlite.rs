//! SQLite at -O2, against gdb.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::live::parse;
use crate::support::{Sandbox, has_tools, workloads};

#[test]
fn every_parameter_that_gdb_reads_has_the_same_value() {
    if let Some(folder) = workloads().filter(|_| has_tools(&["gdb"])) {
        compare_with_gdb(&folder, "ptrace", Value::clone);
        // Our own mappings move those of the libraries by whole pages.
        compare_with_gdb(&folder, "patch", |value| match value.as_str() {
            Some(address) if address.starts_with("0x7ff") => json!(address[address.len() - 3..]),
            _ => value.clone(),
        });
    }
}

fn compare_with_gdb(folder: &std::path::Path, backend: &str, comparable: fn(&Value) -> Value) {
    let sandbox = Sandbox::new();
    // Both runs get the same addresses: no randomisation, and no environment.
    sandbox.run(&format!(
        "cp {}/plain/{{sqlite,libsq.so}} .
         env -i $(command -v setarch) -R $(command -v arcprof) probe --json --backend {backend} -o ours.json -x libsq.so \
             '*[Bb]tree* $params' '*Expr* $params' -- $PWD/sqlite 3",
        folder.display()
    ));
    let read = |name| parse(&std::fs::read_to_string(sandbox.path(name)).unwrap());
    let site =
        |hit: &Value| ["address", "function"].map(|field| hit[field].as_str().unwrap().to_owned());
    let mut ours: BTreeMap<_, Vec<_>> = BTreeMap::new();
    read("ours.json").into_iter().for_each(|hit| ours.entry(site(&hit)).or_default().push(hit));

    let anchor = sandbox.run("nm libsq.so | awk '$3 == \"sqlite3_open\" { print $1 }'").stdout;
    let anchor = u64::from_str_radix(anchor.trim(), 16).unwrap();
    sandbox.write("sites.json", json!([anchor, ours.keys().collect::<Vec<_>>()]).to_string());
    sandbox.run("gdb -q -batch -nx -x $SRC/probe/parameters.gdb --args $PWD/sqlite 3");

    let mut compared = BTreeSet::new();
    for theirs in read("gdb.json") {
        let hit = &ours[&site(&theirs)][theirs["index"].as_u64().unwrap() as usize];
        for (name, value) in
            theirs["values"].as_object().unwrap().iter().filter(|(_, value)| !value.is_null())
        {
            let argument =
                hit["args"].as_array().unwrap().iter().find(|argument| argument["name"] == *name);
            let found = argument.map(|argument| comparable(&argument["value"]));
            assert_eq!(found, Some(comparable(value)), "{name} in {hit}");
            compared.insert(hit["function"].to_string());
        }
    }
    assert!(compared.len() >= 50, "{compared:?}");
}

#[test]
fn every_function_resolves_and_no_name_repeats() {
    let Some(folder) = workloads() else { return };
    let listing = Sandbox::new()
        .run(&format!("arcprof probe -x {}/plain/libsq.so -V '*%return' -V '*'", folder.display()));
    let sites: Vec<_> = listing.stdout.split("\t@<").skip(1).collect();
    assert!(sites.len() > 5000);
    for site in sites {
        let names: Vec<_> = site.lines().filter_map(|line| line.split('\t').nth(3)).collect();
        assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len(), "{site}");
    }
}
