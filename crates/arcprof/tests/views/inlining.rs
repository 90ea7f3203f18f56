//! Inlined functions exist, and keep the calls of their out-of-line copies.

use crate::support::Sandbox;

#[test]
fn inlined_functions_have_callers_and_keep_their_calls() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -pg $SRC/views/inlined.c -o prog; arcprof record -- ./prog");
    assert_eq!(sandbox.report("--by inline").calls("sometimes"), Some(1000));
    assert!(sandbox.run("arcprof report --by inline").stdout.contains("sometimes [also inlined]"));

    let callers = |options: &str| {
        let report = sandbox.report(&format!("--callers {options}")).0;
        let callers = report["callers"].as_array().unwrap().iter();
        let mut names: Vec<_> = callers.map(|it| it["caller"].as_str().unwrap()).collect();
        names.sort();
        names.join(" ")
    };
    assert_eq!(callers("always"), "host");
    assert!(sandbox.run("arcprof report --callers sometimes").stdout.contains("--by inline adds"));
    assert_eq!(callers("sometimes --by inline"), "host main");

    assert_eq!(sandbox.report("--focus '^always$'").total("host"), 1.0);
    assert!(sandbox.run("arcprof annotate always").stdout.contains("sink += turn"));
    sandbox.fails("arcprof annotate host --inlined", 1, &["no inlined copies", "leave --inlined"]);
    sandbox.fails("arcprof report --callers alwys", 1, &["\n  always"]);
}
