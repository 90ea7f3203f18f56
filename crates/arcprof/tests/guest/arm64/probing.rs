//! Live probes, with breakpoints and with uprobes.

use serde_json::{Value, json};

use super::{CLANG, LATEST, built, read};
use crate::support::{Machine, Sandbox, has_tools};

/// The values of each hit in a file of `probe --json`.
fn values(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    let of_hit = |line: &str| {
        let hit: Value = serde_json::from_str(line).unwrap();
        hit["args"].as_array().unwrap().iter().map(|it| it["value"].clone()).collect()
    };
    read(sandbox, name).lines().map(of_hit).collect()
}

#[test]
fn every_kind_of_value_with_either_compiler() {
    let script = format!(
        "for name in abi values; do
            gcc -O2 -g -w $SRC/probe/$name.c -o $name-gcc
            {CLANG} -O0 -g -w -c $SRC/probe/$name.c; gcc $name.o -o $name-clang
        done
        gcc $SRC/aarch64/shell.c -o shell
        gcc -O2 -g -w -fPIC -shared -idirafter /usr/include/x86_64-linux-gnu $SRC/probe/marked.c -o libmarked.so
        gcc -O2 -g -w -pthread -DPROGRAM $SRC/probe/marked.c -L. -lmarked -Wl,-rpath,$PWD -o marked"
    );
    let Some(sandbox) = has_tools(&["clang"]).then(|| built(Machine::ARM64, &script)).flatten()
    else {
        return;
    };
    sandbox.execute(
        "arcprof probe --json --backend ptrace -o hits 'with_* $params' 'scalars $params' 'packed f' \
            'spilled $params' 'half%return $retval n' 'small%return $retval' 'word%return $retval' \
            'countdown n counter' 'cloned $params' -- ./shell 'for name in abi-* values-*; do ./$name || exit; done'
        arcprof probe --json --backend ptrace -o own 'countdown own' 'report subtotal' -- ./shell './values-gcc && ./marked'",
    );
    let abi = json!([
        [2.5, 7], [{"lo": 11, "hi": 22}, 33], [{"a": 1, "b": 2, "c": 3}, 44], [1, 2, 3, 4, 5, 6, 7, 8]
    ]);
    let kinds = json!([
        [-1, 65535, -5_000_000_000_i64, u64::MAX, true, "BLUE", 0.25],
        [{"low": 5, "negative": -3, "wide": 1_u64 << 39}],
        [{"x": 0.5, "n": 6}, 7],
        [2.5, 5],
        [{"x": 1.5, "n": 8}],
        ["hello"],
        [3, 41],
    ]);
    let found = values(&sandbox, "hits");
    assert_eq!(found.len(), 2 * (4 + 9), "{found:?}");
    found[..8].chunks(4).for_each(|run| assert_eq!(json!(run), abi));
    found[8..].chunks(9).for_each(|run| assert_eq!(json!(run[..7]), kinds));
    assert_eq!(json!(found[found.len() - 2..]), json!([[1, 123], [2, 456]]));
    assert_eq!(json!(values(&sandbox, "own")), json!([[77], [1], [3], [10]]));
}

#[test]
fn returns_are_seen_with_their_signed_addresses_left_alone() {
    let script = "gcc -O2 -g -mbranch-protection=standard $SRC/probe/exits.c -o prog";
    let Some(sandbox) = built(LATEST, script) else { return };
    let outcome = sandbox.execute(
        "for backend in ptrace uprobe; do
            arcprof probe --json --backend $backend -o $backend 'sees_caller%return $retval' \
                'branches%return n $retval' -- ./prog
        done
        arcprof probe --backend ptrace --stack -o stack 'tail%return $retval' -- ./prog
        cat /sys/kernel/tracing/uprobe_events",
    );
    for backend in ["ptrace", "uprobe"] {
        assert_eq!(json!(values(&sandbox, backend)), json!([[1], [1, 10], [2, 20], [3, 30]]));
    }
    assert_eq!(outcome.stderr.matches("uprobe").count(), 2, "{outcome:?}");
    assert_eq!(outcome.stdout, "");
    let stack = read(&sandbox, "stack");
    assert!(["=30", "main", "_start"].iter().all(|word| stack.contains(word)), "{stack}");
}

#[test]
fn a_breakpoint_on_any_instruction_changes_nothing() {
    let script = "gcc $SRC/aarch64/relative.S -o prog; gcc -nostdlib -static $SRC/aarch64/exclusive.S -o atomic";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    let outcome = sandbox.execute(
        "arcprof probe --backend ptrace -o hits $(seq 0 4 96 | sed s/^/main+/) -- ./prog
        arcprof probe --backend ptrace -o atomic.hits add_five+8 add_five+20 -- ./atomic",
    );
    assert_eq!(read(&sandbox, "hits").lines().count(), 25);
    assert_eq!(read(&sandbox, "atomic.hits").lines().count(), 5);
    assert!(outcome.stderr.contains("atomic sequence"), "{outcome:?}");
}

#[test]
fn go_returns_are_paired_with_their_calls_though_the_stacks_move() {
    let script = "go build -o prog $SRC/probe/growing.go";
    let Some(sandbox) = has_tools(&["go"]).then(|| built(Machine::ARM64, script)).flatten() else {
        return;
    };
    sandbox.execute(
        "arcprof probe --json --backend ptrace -o hits 'main.descend%return depth $retval' -- ./prog",
    );
    let mut found = values(&sandbox, "hits");
    found.sort_by_key(|it| it[0].as_i64());
    let expected = (0..=50).flat_map(|depth| vec![json!([depth, depth * 3]); 4]);
    assert_eq!(found, Vec::from_iter(expected));
}

#[test]
fn definitions_and_listings_are_the_same_as_on_this_machine() {
    let script = "cp $SRC/probe/shared_entry.c .; gcc -O2 -g shared_entry.c -o prog";
    let Some(sandbox) = built(Machine::ARM64, script) else { return };
    let script = "arcprof probe -x prog -D 'outer $params'; arcprof probe -x prog -V outer
        arcprof probe -x prog -L outer; arcprof probe -x prog -F";
    let there = sandbox.execute(script).stdout;
    assert!(there.contains("dfd=%x0:s32") && there.contains("site_swapped"), "{there}");
    assert_eq!(there, sandbox.run(script).stdout);
}
