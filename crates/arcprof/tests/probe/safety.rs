//! Probes endanger neither the machine nor the program.

use serde_json::{Value, json};

use crate::built;
use crate::live::{backends, column, parse, values};
use crate::support::{Sandbox, has_tools};

#[test]
fn strings_of_any_length_are_read_whole_and_never_by_the_kernel() {
    let sandbox = built("gcc -O2 -g", "exits.c");
    for backend in backends() {
        let outcome = sandbox
            .run(&format!("arcprof probe --json --backend {backend} 'texts $params' -- ./prog"));
        let texts = ["a", "b", "c"].map(|it| it.repeat(3000));
        assert_eq!(column(&parse(&outcome.stdout), "value"), json!([texts]));
        let served_by = if backend == "patch" { " patch " } else { " ptrace " };
        assert!(outcome.stderr.contains(served_by), "{outcome:?}");
    }
    sandbox.fails("arcprof probe -x prog -D 'texts a:string'", 0, &["`a`", "overflow"]);
    assert_eq!(sandbox.run("arcprof probe -x prog -D 'texts $params'").stderr, "");
}

#[test]
fn returns_are_seen_with_the_return_address_left_alone() {
    for optimisation in ["-O0", "-O2"] {
        let sandbox = built(&format!("gcc {optimisation} -g"), "exits.c");
        for backend in backends() {
            let specs = "'sees_caller%return $retval' 'branches%return n $retval'";
            let outcome =
                sandbox.run(&format!("arcprof probe --json --backend {backend} {specs} -- ./prog"));
            assert_eq!(
                column(&parse(&outcome.stdout), "value"),
                json!([[1], [1, 10], [2, 20], [3, 30]])
            );
            assert_eq!(outcome.stderr.matches(backend).count(), 2, "{outcome:?}");
            let tail = format!("--backend {backend} 'tail%return n $retval' -- ./prog");
            assert_eq!(values(&sandbox, &tail), json!([[2, 30]]));
        }
    }
}

#[test]
fn coroutines_may_share_a_stack() {
    // Unoptimised, only its second return shows that the first was not of the latest call.
    for (optimisation, first) in [("-O2", json!(1)), ("-O0", Value::Null)] {
        let sandbox =
            built(&format!("gcc {optimisation} -g -fcf-protection=none"), "shared_stack.c");
        for backend in backends() {
            let found = values(
                &sandbox,
                &format!("--backend {backend} 'fetch%return id $retval' -- ./prog"),
            );
            assert_eq!(found, json!([[first, 10], [2, 20], [3, 30]]), "{optimisation} {backend}");
        }
    }
}

#[test]
fn go_returns_are_paired_with_their_calls_though_the_stacks_move() {
    // The first may be a newer one, which has no cgo.
    if !has_tools(&["go", "/usr/bin/go"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("export.go", "package main\nimport \"C\"\n//export Run\nfunc Run() { run() }\n");
    sandbox.write("host.c", "void Run(void); int main(void) { Run(); }");
    sandbox.run(
        "export GOCACHE=$ROOT/target/tmp/go GOPATH=$PWD/go; cp $SRC/probe/growing.go .
        go build -o plain growing.go; go build -ldflags=-w -o bare growing.go
        /usr/bin/go build -buildmode=c-shared -o libgrowing.so growing.go export.go
        gcc host.c -L. -lgrowing -Wl,-rpath,$PWD -o host",
    );
    let expected: Vec<_> = (0..=50).flat_map(|depth| vec![json!([depth, depth * 3]); 4]).collect();
    for backend in backends() {
        for (program, arguments) in
            [("plain", "depth $retval"), ("bare", "%ax:s64"), ("host", "depth $retval")]
        {
            let specs = format!("'main.descend%return {arguments}'");
            let outcome = sandbox
                .run(&format!("arcprof probe --json --backend {backend} {specs} -- ./{program}"));
            let mut found = column(&parse(&outcome.stdout), "value").as_array().unwrap().clone();
            found.sort_by_key(|it| it[0].as_i64());
            let wanted = expected
                .iter()
                .map(|it| if program == "bare" { json!([it[1]]) } else { it.clone() });
            assert_eq!(found, wanted.collect::<Vec<_>>(), "{program} {backend}");
            assert!(!outcome.stderr.contains("No return"), "{outcome:?}");
        }
    }
    for backend in backends() {
        // A call that grows its stack starts twice.
        let entered =
            values(&sandbox, &format!("--backend {backend} 'main.descend depth' -- ./plain"));
        assert_eq!(entered.as_array().unwrap().len(), expected.len(), "{backend}");
    }
    let definitions = sandbox.run("arcprof probe -x plain -D 'main.descend%return $retval'").stdout;
    assert!(definitions.lines().count() > 0, "{definitions}");
    assert!(
        definitions.lines().all(|it| it.starts_with("p:") && it.ends_with("=%ax:s64")),
        "{definitions}"
    );
}
