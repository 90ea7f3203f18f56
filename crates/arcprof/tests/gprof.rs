//! `arcprof gprof` and `arcprof gmondump` on real programs.

mod gmon_support;
mod support;

use gmon_support::*;
use support::*;

fn gprof(sandbox: &Sandbox, arguments: &str) -> Columns {
    Columns::parse(&sandbox.run(&format!("arcprof gprof -b {arguments}")).stdout)
}

fn names(columns: &Columns) -> Vec<&str> {
    columns.seconds.keys().map(String::as_str).collect()
}

#[test]
fn calls_and_time_are_known_by_construction() {
    let sandbox = profiled(400);
    let columns = gprof(&sandbox, "prog");
    let arcs: Vec<_> =
        columns.arcs.iter().map(|((from, to), calls)| format!("{from} {to} {calls}")).collect();
    assert_eq!(
        arcs.join(", "),
        "helper leaf 20, main helper 20, main leaf 7, main ping 3, main recurse 4, ping pong 15, \
         pong ping 12, recurse recurse 36"
    );
    assert!(columns.seconds["leaf"] > 0.1);
    assert_near(columns.totals["helper"], columns.seconds["leaf"] * 20.0 / 27.0, 0.03);

    let explained = sandbox.run("cp prog a.out; ln -s $(command -v arcprof) gprof; ./gprof").stdout;
    assert_eq!(Columns::parse(&explained), columns);
    assert!(explained.contains("is an estimate") && explained.contains("helper (calls.c)"));
}

#[test]
fn gprof2dot_reads_the_report() {
    if !has_tools(&["gprof2dot"]) {
        return;
    }
    let sandbox = profiled(200);
    for options in ["", "-b", "-b -z", "-b -l"] {
        let dot = sandbox.run(&format!("arcprof gprof {options} prog | gprof2dot -n0 -e0"));
        assert!(!dot.stderr.contains("unrecognized"), "{}", dot.stderr);
        assert!(dot.stdout.contains("27×") && dot.stdout.contains("leaf"), "{}", dot.stdout);
    }
}

#[test]
fn options_are_spelled_as_gprof_allows() {
    let sandbox = profiled(0);
    let expected = sandbox.run("arcprof gprof -b -pleaf prog gmon.out").stdout;
    assert_eq!(names(&Columns::parse(&expected)), ["leaf"]);
    sandbox.write("options", "-b\r\n'--flat-profile=leaf' prog\r\n");
    for arguments in [
        "prog --br --flat=leaf",
        "-bpleaf -- prog",
        "@options",
        "-b -pcalls.c:leaf prog - < gmon.out",
        "-b -p11 -d -O magic prog",
    ] {
        assert_eq!(
            sandbox.run(&format!("arcprof gprof {arguments}")).stdout,
            expected,
            "{arguments}"
        );
    }
    assert_eq!(names(&gprof(&sandbox, "-pcalls.c -Pleaf prog")).len(), 5);
    assert!(sandbox.run("arcprof gprof --help").stdout.contains("Examples:"));
    assert!(sandbox.run("arcprof gprof -v").stdout.contains("gprof"));

    sandbox.fails("arcprof gprof --file prog", 1, &["ambiguous", "--file-info"]);
    sandbox.fails("arcprof gprof -g prog", 1, &["invalid option"]);
    sandbox.fails("arcprof gprof --brief=1 prog", 1, &["--brief"]);
    sandbox.fails("arcprof gprof -w wide prog", 1, &["whole number"]);
    sandbox.fails("arcprof gprof -O prof prog", 1, &["not supported"]);
    sandbox.fails("arcprof gprof -O bsd prog", 1, &["GNU format"]);
    sandbox.fails("arcprof gprof -r -R map prog", 1, &["only one of"]);
    sandbox.fails("echo @loop > loop; arcprof gprof @loop", 1, &["includes itself"]);
    sandbox.fails("arcprof gprof", 1, &["a.out"]);
    sandbox.fails("arcprof gprof prog absent", 1, &["absent", "no such file"]);
}

#[test]
fn an_empty_report_says_why() {
    let sandbox = profiled(0);
    let unmatched = sandbox.run("arcprof gprof -b -pabsent prog");
    assert_eq!(Columns::parse(&unmatched.stdout), Columns::default());
    assert!(unmatched.stderr.contains("'absent' matches no function"));

    let etext = addresses(&sandbox, "nm prog")["etext"];
    sandbox.write("idle.out", Gmon::new().histogram(0..etext.next_multiple_of(4), 4, 100, &[]).0);
    let idle = sandbox.run("arcprof gprof prog idle.out").stderr;
    assert!(
        idle.contains("There are no samples") && idle.contains("No calls were counted"),
        "{idle}"
    );
    sandbox.fails("arcprof gprof -q prog idle.out", 1, &["missing call-graph data"]);
    sandbox.fails("strip prog; arcprof gprof -l prog", 0, &["stripped", "no line information"]);
}

#[test]
fn hidden_statics_give_their_calls_to_no_other_function() {
    let sandbox = profiled(200);
    let outcome = sandbox.run("arcprof gprof -b -a prog");
    assert!(!outcome.stdout.contains("helper"));
    let columns = Columns::parse(&outcome.stdout);
    assert_eq!(
        (columns.calls["leaf"], columns.arc("main", "leaf"), columns.arc("leaf", "leaf")),
        (27, Some(7), None)
    );
}

#[test]
fn the_static_graph_has_backward_calls() {
    let columns = gprof(&profiled(0), "-c -z prog");
    let arcs = [("main", "never_called"), ("never_called", "leaf"), ("main", "leaf")];
    assert_eq!(
        arcs.map(|(caller, callee)| columns.arc(caller, callee)),
        [Some(0), Some(0), Some(7)]
    );
}

#[test]
fn lines_and_source() {
    let sandbox = profiled(200);
    let lines = gprof(&sandbox, "-l prog");
    let in_loop = |name: &str| {
        ["12", "13", "14"].iter().any(|line| name.starts_with(&format!("leaf (calls.c:{line} @ ")))
    };
    let in_loop: f64 =
        lines.seconds.iter().filter(|(name, _)| in_loop(name)).map(|(_, seconds)| seconds).sum();
    assert!(in_loop > 0.8 * lines.seconds.values().sum::<f64>(), "{lines:?}");
    let graph = sandbox.run("arcprof gprof -b -l -q prog").stdout;
    assert!(graph.contains("7/27          main (calls.c:58 @ "), "{graph}");
    assert!(gprof(&sandbox, "--inline-file-names prog").calls.contains_key("leaf (calls.c:11)"));
    assert!(sandbox.run("arcprof gprof -Cleaf prog").stdout.ends_with(") 27 executions\n"));

    let source = sandbox.run("arcprof gprof -A -m 5 prog").stdout;
    for line in [
        "          27 -> KEEP void leaf(void) {",
        "       ##### -> KEEP void recurse(",
        "       11         27",
    ] {
        assert!(source.contains(line), "{source}");
    }
    sandbox.fails(
        "mkdir moved; sed 's/$/\\r/' calls.c > moved/calls.c; rm calls.c; arcprof gprof -A prog",
        0,
        &["locate", "-I"],
    );
    assert_eq!(sandbox.run("GPROF_PATH=moved arcprof gprof -A -m 5 prog").stdout, source);
    let written = sandbox.run("arcprof gprof -A -y -m 5 -I moved prog; cat calls.c-ann").stdout;
    assert!(written.contains("27 -> KEEP void leaf") && source.ends_with(&written), "{written}");
}

#[test]
fn orders_put_busy_callers_by_their_callees() {
    let sandbox = profiled(0);
    let order = sandbox.run("arcprof gprof -r prog").stdout;
    assert!(
        order.starts_with("main\nhelper\nleaf\n") && order.contains("\nnever_called\n"),
        "{order}"
    );
    sandbox.write(
        "map",
        "cold.o:0000 T never_called\ncold.o:  U leaf\nleaf.o:0000 T leaf\nmain.o:0000 T main\n",
    );
    assert_eq!(sandbox.run("arcprof gprof -R map prog").stdout, "main.o\nleaf.o\ncold.o\n");
}

#[test]
fn a_listing_supplies_the_names() {
    let sandbox = profiled(0);
    sandbox.run("nm -S prog | sed 's/ leaf$/ renamed/; s/$/\\r/' > listing");
    for operands in ["prog gmon.out", "gmon.out", "/bin/true gmon.out", ""] {
        assert_eq!(gprof(&sandbox, &format!("-S listing {operands}")).calls["renamed"], 27);
    }
    sandbox.fails("arcprof gprof -S calls.c gmon.out", 1, &["calls.c", "nm PROGRAM"]);
}

#[test]
fn sums_do_not_wrap() {
    let sandbox = profiled(0);
    let at = addresses(&sandbox, "nm prog");
    let range = 0..at["etext"].next_multiple_of(4096);
    let file = Gmon::new().histogram(range, 4, 100, &[(at["leaf"] + 24, 60_000)]);
    sandbox.write("big.out", file.arc(at["main"], at["leaf"], 3_000_000_000).0);
    assert_eq!(
        sandbox
            .run("arcprof gprof -s prog big.out big.out; arcprof gprof -s prog gmon.sum big.out")
            .stdout,
        ""
    );
    let mut reports =
        vec![gprof(&sandbox, "prog gmon.sum"), gprof(&sandbox, "prog big.out big.out big.out")];
    if has_tools(&["gprof"]) {
        reports.push(Columns::parse(&sandbox.run("gprof -b prog gmon.sum").stdout));
    }
    for columns in reports {
        assert_eq!((columns.seconds["leaf"], columns.calls["leaf"]), (1800.0, 9_000_000_000));
    }
    assert_eq!(
        sandbox.run("arcprof gprof -i prog gmon.sum").stdout,
        "File `gmon.sum' (version 1) contains:\n\t3 histogram records\n\t3 call-graph records\n\t0 basic-block count records\n"
    );
    sandbox.fails("arcprof gprof -s -O 4.4bsd prog gmon.sum", 1, &["65,535"]);
    sandbox.fails("arcprof gprof -s prog gmon.out big.out", 1, &["differ", "arcprof merge"]);
    for format in ["bsd", "4.4bsd"] {
        sandbox.run(&format!("arcprof gprof -s -O {format} prog gmon.out"));
        assert_eq!(gprof(&sandbox, &format!("-O {format} prog gmon.sum")), gprof(&sandbox, "prog"));
    }
}

#[test]
fn a_recording_has_measured_children() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -g -pg $SRC/gmon/dear.c -o prog; arcprof record -- ./prog");
    for operands in ["prog arcprof.data", "arcprof.data", "- < arcprof.data"] {
        let columns = gprof(&sandbox, operands);
        assert_eq!(
            (columns.arc("cheap", "work"), columns.arc("dear", "work")),
            (Some(99), Some(1))
        );
        assert!(columns.totals["dear"] > 0.2 && columns.totals["cheap"] < 0.03, "{columns:?}");
    }
    for operands in ["prog arcprof.data", "arcprof.data"] {
        let lines = gprof(&sandbox, &format!("-l {operands}"));
        assert!(
            lines
                .seconds
                .iter()
                .any(|(name, time)| name.starts_with("work (dear.c:1") && *time > 0.05)
        );
    }
    sandbox.fails("arcprof gprof /bin/true arcprof.data", 1, &["mismatch"]);

    sandbox.run("arcprof gprof -s -O 4.4bsd arcprof.data");
    assert_eq!(gprof(&sandbox, "-O 4.4bsd prog gmon.sum").arc("cheap", "work"), Some(99));
    let part = sandbox.run("arcprof gprof -s --to 0.1 arcprof.data");
    assert!(part.stderr.contains("Call counts are left out"), "{part:?}");
}

#[test]
fn gmondump_goes_on_after_a_bad_file() {
    let sandbox = Sandbox::new();
    let arcs = [0x1004, 0x1028, 7u64].map(u64::to_le_bytes);
    sandbox.write(
        "full",
        [&bsd_histogram(0x1000..0x1040, &[(0x1008, 3), (0x1030, 2)]), arcs.as_flattened()].concat(),
    );
    sandbox.write("bare", Gmon::new().histogram(0..32, 16, 1000, &[]).0);
    let outcome = sandbox.run(
        "echo text > bad; ln -s $(command -v arcprof) gmondump; ./gmondump -v full bad absent bare",
    );
    assert_eq!(
        outcome.stdout,
        "file full, gmon version 0x51879, sample rate 100
  address range 0x1000..0x1040, address increment 4/bucket
  numbuckets 16, hitbuckets 2, hitcount 5, numrawarcs 1
  format 4.4BSD, 64-bit little-endian, unit seconds
  bucket data follows...
    address 0x1008, hitcount 3
    address 0x1030, hitcount 2
  rawarc data follows...
    from 0x1004, self 0x1028, count 7
file bare, gmon version 0x1, sample rate 1000
  address range 0x0..0x20, address increment 16/bucket
  numbuckets 2, hitbuckets 0, hitcount 0, numrawarcs 0
  format GNU, 64-bit little-endian, unit seconds
  no bucket data
  no rawarc data
"
    );
    assert!(outcome.stderr.contains("bad: at offset 0") && outcome.stderr.contains("absent"));
    sandbox.fails("arcprof gmondump", 1, &["FILE"]);
}
