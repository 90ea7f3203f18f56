//! The `patch` back end, on calls that end in every way and memory that comes and goes.

use serde_json::{Value, json};

use crate::built;
use crate::live::{backends, column, hits, parse, values};
use crate::support::{Sandbox, has_tools, workloads};

fn endings() -> Sandbox {
    built("g++ -O2 -g -pthread", "endings.cc")
}

#[test]
fn calls_that_are_unwound_count_as_unfinished() {
    let sandbox = endings();
    for function in ["throws", "jumps"] {
        let outcome = sandbox.fails(
            &format!("arcprof probe --json '{function}%return n $retval' -- ./prog unwinding"),
            0,
            &[" patch ", "no return was seen for 5 calls"],
        );
        let expected = json!([0, 2, 4, 6, 8].map(|n| [n, n]));
        assert_eq!(column(&parse(&outcome.stdout), "value"), expected);
    }
}

#[test]
fn a_tail_call_ends_when_its_target_returns() {
    let hits = hits(&endings(), "'tail_*%return ms $retval' -- ./prog tails");
    assert_eq!(column(&hits, "value"), json!([[20, 20], [30, 30], [40, 0]]));
    for (hit, slept_ms) in hits.iter().zip([20, 30, 40]) {
        // The program sleeps for a second afterwards.
        let ms = hit["duration_ns"].as_u64().unwrap() / 1_000_000;
        assert!((slept_ms..1000).contains(&ms), "{hit}");
    }
}

#[test]
fn calls_on_several_stacks_keep_their_arguments() {
    let found = values(&endings(), "'yields%return id $retval' -- ./prog fibers");
    assert_eq!(found, json!([[1, 10], [2, 20]]));
}

fn calls_by_value(summary: &Value, name: &str) -> Vec<(Value, u64)> {
    let groups = summary["probes"][0]["groups"].as_array().unwrap();
    let pair = |group: &Value| (group["values"][name].clone(), group["calls"].as_u64().unwrap());
    let mut pairs = Vec::from_iter(groups.iter().map(pair));
    pairs.sort_by_key(|(value, _)| value.to_string());
    pairs
}

#[test]
fn counts_are_exact_in_threads_and_in_handlers_that_interrupt_a_probe() {
    let outcome = endings().run("arcprof probe --json --by m 'plain%return m' -- ./prog busy");
    let ticks = outcome.stderr.lines().find_map(|line| line.strip_prefix("ticks ")).unwrap();
    let expected = [(json!(1), 2_000_000), (json!(2), ticks.parse().unwrap())];
    assert_eq!(calls_by_value(&parse(&outcome.stdout)[0], "m"), expected, "{}", outcome.stderr);
}

#[test]
fn a_program_does_not_wait_for_a_stopped_reader_and_its_calls_are_still_counted() {
    let outcome = endings().run("arcprof probe --json --summary 'plain%return' -- ./prog unheard");
    let summary = &parse(&outcome.stdout)[0];
    assert_eq!(summary["probes"][0]["calls"], 1_000_000, "{outcome:?}");
    assert!(!outcome.stderr.contains(", 0 lost"), "{outcome:?}");
}

#[test]
fn a_value_with_many_forms_is_cut_and_no_call_is_missed() {
    let outcome = endings().run("arcprof probe --json --by n 'plain%return n' -- ./prog busy");
    let summary = &parse(&outcome.stdout)[0];
    let groups = calls_by_value(summary, "n");
    assert!(groups.len() <= 10_001, "{}", groups.len());
    assert!(summary["probes"][0]["calls"].as_u64().unwrap() >= 2_000_000);
    assert!(outcome.stdout.contains("values_cut"), "{}", outcome.stderr);
}

#[test]
fn memory_that_has_gone_is_unavailable() {
    let sandbox = endings();
    let mut expected = vec![json!([97, "a"]); 100];
    expected.extend([json!([null, null]), json!([null, null])]);
    assert_eq!(values(&sandbox, "'looks_at *number text' -- ./prog pointers"), json!(expected));

    let summary = sandbox.json("arcprof probe --json --by n 'looks_at n=*number' -- ./prog race");
    let seen = calls_by_value(&summary, "n");
    assert!(seen.iter().any(|(value, _)| *value == 97), "{seen:?}");
    let is_possible = |value: &Value| !value.is_number() || *value == 97 || *value == 0;
    assert!(seen.iter().all(|(value, _)| is_possible(value)), "{seen:?}");
}

fn marked() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -g -fPIC -shared $SRC/probe/marked.c -o libmarked.so; mkdir my.software
        gcc -O2 -g -DPROGRAM -pthread $SRC/probe/marked.c $PWD/libmarked.so -o prog
        cp prog my.software/a.so.prog",
    );
    sandbox
}

#[test]
fn markers_and_the_thread_locals_of_libraries_are_read() {
    let sandbox = marked();
    for backend in backends() {
        let sold = values(&sandbox, &format!("--backend {backend} '%shop:sold $params' -- ./prog"));
        assert_eq!(sold, json!([[1, -2], [2, -4], [10, -20]]), "{backend}");
        let subtotals =
            values(&sandbox, &format!("--backend {backend} 'report subtotal' -- ./prog"));
        assert_eq!(subtotals, json!([[1], [3], [10]]), "{backend}");
    }
}

#[test]
fn a_program_is_found_however_it_is_named_or_started() {
    let sandbox = marked();
    for backend in backends() {
        for command in ["./prog", "my.software/a.so.prog", "/lib64/ld-linux-x86-64.so.2 ./prog"] {
            let arguments = format!("--backend {backend} 'serve n' 'app.dotted n' -- {command}");
            assert_eq!(values(&sandbox, &arguments), json!([[1], [2], [10], [0]]), "{arguments}");
        }
    }
}

#[test]
fn a_parameter_is_read_before_optimised_code_has_stored_it() {
    if has_tools(&["rustc"]) {
        let sandbox = built("rustc -O -g", "spilled.rs");
        assert_eq!(
            values(&sandbox, "'words $params' -- ./prog label | grep ^{"),
            json!([[5, "label"]])
        );
    }
}

#[test]
fn tail_calls_are_timed_beside_sites_that_have_breakpoints() {
    let Some(folder) = workloads() else { return };
    let outcome = Sandbox::new().run(&format!(
        "arcprof probe --json --summary -o summary '*%return' -- {0}/plain/lua-one {0}/calls.lua 1 >&2
        cat summary",
        folder.display()
    ));
    assert!(outcome.stderr.contains("is probed with ptrace: there is no room"), "{outcome:?}");
    // The script raises no error, so every call returns.
    assert!(!outcome.stderr.contains("Unfinished"), "{}", outcome.stderr);
}

#[test]
fn a_program_that_bolt_has_rewritten_keeps_its_parameters() {
    if has_tools(&["llvm-bolt-16"]) {
        let sandbox = built("gcc -O2 -gdwarf-4 -Wl,--emit-relocs", "requests.c");
        sandbox.run("llvm-bolt-16 prog -o bolted -lite=0 -update-debug-sections");
        let ids = Value::from_iter((0..4000).step_by(100).map(|id| json!([id])));
        assert_eq!(values(&sandbox, "'from_batch id' -- ./bolted"), ids);
    }
}
