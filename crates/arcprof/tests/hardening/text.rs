//! Text as people and other systems save it.

use crate::support::*;
use crate::with_gmon;

/// Filters that change how a text is laid out, and not what it says.
const LAYOUTS: [&str; 5] =
    [r"sed 's/$/\r/'", "sed G", "sed 's/.*/  & /'", r"tr ' ' '\t'", "head -c -1"];

#[test]
fn a_listing_may_be_laid_out_in_any_way() {
    let sandbox = with_gmon("");
    sandbox.run("mkdir 'mes données'; cp prog 'mes données/a: b'");
    let laid_out = LAYOUTS.map(|layout| format!("nm prog | {layout}"));
    let others = ["nm -A 'mes données/a: b'", "nm -Sl prog", r"printf '\351t\351\n'; nm prog"];
    for listing in laid_out.iter().map(String::as_str).chain(others) {
        sandbox.run(&format!("({listing}) > 'la liste é'"));
        let report = sandbox.report("gmon.out --symbols 'la liste é'");
        assert_eq!(report.arc("often", "work"), Some(30), "{listing}");
    }
}

#[test]
fn kallsyms_may_be_laid_out_in_any_way() {
    let sandbox = Sandbox::new();
    // Its one sample lies in the kernel's `f`.
    let report = |layout: &str| {
        sandbox.run(&format!(
            "cat $ROOT/fuzz/seeds/nm_listing/kallsyms | {layout} > listing
            arcprof report --json $ROOT/fuzz/seeds/perf_data/pipe --symbols listing"
        ))
    };
    for layout in LAYOUTS {
        let report = Report(serde_json::from_str(&report(layout).stdout).unwrap());
        assert_eq!(report.own("f"), 1.0, "{layout}");
    }
    assert!(report("sed 's/^[0-9a-f]*/0000/'").stderr.contains("gives no function an address"));
}

#[test]
fn folded_stacks_with_two_counts_are_pointed_out() {
    let sandbox = Sandbox::new();
    for (text, is_doubtful) in [("a;b 1 2\na;c 3 4\n", true), ("a;case 1 2\na;c 4\n", false)] {
        sandbox.write("stacks", text);
        let shown = sandbox.run("arcprof report stacks").stdout;
        assert_eq!(shown.contains("two numbers"), is_doubtful, "{shown}");
    }
}

#[test]
fn source_may_have_any_line_ending_encoding_and_path() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"mkdir 'mes sources'
        LC_ALL=C sed 's/$/\r/; s/4000000/1000000/; s/hot line/caf\xe9 line/' $SRC/export/calls.c > 'mes sources/é.c'
        gcc -O1 -g -pg 'mes sources/é.c' -o prog && ./prog"#,
    );
    for command in
        ["annotate work gmon.out -x prog --source", "gprof -A prog", "probe -x prog -L work"]
    {
        let shown = sandbox.run(&format!("arcprof {command}")).stdout;
        assert!(
            shown.contains("é.c") && shown.contains("caf\u{fffd} line */\n"),
            "{command}: {shown}"
        );
    }
}
