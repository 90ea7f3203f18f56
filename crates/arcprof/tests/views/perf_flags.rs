//! `report` takes the flags of `perf report`.

use crate::fixture::known;

#[test]
fn each_gives_what_its_equivalent_gives() {
    let sandbox = known();
    let report = |options: &str| sandbox.run(&format!("arcprof report {options}")).stdout;
    for (perfs, ours) in [
        ("--stdio --no-children", ""),
        ("--children", "--sort total"),
        ("--children --no-children -g none", ""),
        ("--sort dso", "--by module"),
        ("-s comm", "--by thread"),
        ("--sort pid,tid", "--by thread"),
        ("--sort comm,pid", "--by process"),
        ("--sort=overhead,dso,symbol", ""),
        ("--sort sym,srcline,total", "--by line --sort total"),
        ("-g --stdio", "--tree"),
        ("-g graph,20,caller --no-children", "--tree --min-percent 20"),
        ("--call-graph=callee", "--inverted"),
        ("--no-children -g", "--inverted"),
        ("--inline", "--by inline"),
        ("--inline --no-inline", ""),
    ] {
        assert_eq!(report(perfs), report(ours), "{perfs}");
    }
}

#[test]
fn what_has_no_equivalent_says_what_to_use() {
    let sandbox = known();
    let outcome = sandbox.run("arcprof report --sort comm,dso,sym");
    assert_eq!(outcome.stdout, sandbox.run("arcprof report").stdout);
    assert!(outcome.stderr.contains("adds up all threads"), "{outcome:?}");
    for (options, advice) in [
        ("--sort sym,parent", "--callers"),
        ("--sort module", "use --by module"),
        ("--sort nonsense", "self, total, calls"),
        ("--sort dso --by thread", "leave one out"),
        ("-g folded", "--format folded"),
        ("-g arcprof.data", "goes before -g"),
        ("--tree --min-percent 101", "0 to 100"),
    ] {
        sandbox.fails(&format!("arcprof report {options}"), 2, &[advice]);
    }
}
