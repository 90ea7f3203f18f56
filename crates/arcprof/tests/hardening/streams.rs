//! Pipes as input, closed pipes and full disks.

use crate::support::*;
use crate::with_gmon;

const FORMATS: &str = "html flamegraph pprof firefox speedscope callgrind folded dot gmon";

/// The commands that write the file that follows them.
fn writers() -> impl Iterator<Item = String> {
    let exports = FORMATS.split(' ').map(|it| format!("export gmon.out -x prog --format {it} -o"));
    let others = [
        "merge gmon.out -x prog -o",
        "diff gmon.out gmon.out -x prog --flamegraph",
        "probe -x prog -F -o",
    ];
    exports.chain(others.map(String::from))
}

fn printers() -> impl Iterator<Item = String> {
    let commands = [
        "report gmon.out -x prog",
        "report gmon.out -x prog --json",
        "annotate work gmon.out -x prog",
        "annotate work gmon.out -x prog --json",
        "diff gmon.out gmon.out -x prog",
        "diff gmon.out gmon.out -x prog --json",
        "view gmon.out -x prog -o page",
        "probe -x prog -D work",
        "probe -x prog -L work",
        "probe -x prog -V work",
        "gprof prog",
        "gprof --help",
        "gmondump -v gmon.out",
        "doctor prog",
        "runtime header",
    ];
    writers().map(|command| command + " -").chain(commands.map(String::from))
}

/// Makes descriptor 4 a pipe whose reader has gone.
const CLOSED_PIPE: &str = "rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-";

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = with_gmon("");
    let live = ["top --batch -- true", "probe work -- ./prog", "step -o steps -- true"];
    let help = ["--help", "report --help", "gmondump --help"];
    for command in printers().chain(live.into_iter().chain(help).map(String::from)) {
        let outcome = sandbox.run(&format!("{CLOSED_PIPE}; BROWSER=true arcprof {command} >&4"));
        assert!(!outcome.stderr.to_lowercase().contains("pipe"), "{command}: {outcome:?}");
    }
}

#[test]
fn a_closed_pipe_does_not_hide_a_regression() {
    let sandbox = Sandbox::new();
    sandbox.run("echo 'f 1000' > old; echo 'f 2000' > new");
    let diff = format!("{CLOSED_PIPE}; arcprof diff old new --fail-above 5 --flamegraph - >&4");
    sandbox.fails(&diff, 1, &["grew"]);
}

#[test]
fn full_standard_output_is_an_error() {
    let sandbox = with_gmon("");
    for command in printers() {
        let script = format!("BROWSER=true arcprof {command} > /dev/full");
        sandbox.fails(&script, 1, &["cannot write standard output", "free some space"]);
    }
}

#[test]
fn a_full_disk_leaves_the_old_file_whole() {
    let sandbox = with_gmon("");
    let mounts = sandbox.try_run("mkdir disk && unshare -rm mount -t tmpfs none disk").code == 0;
    if !available(mounts, "a private mount namespace") {
        return;
    }
    let others = [
        ("view gmon.out -x prog -o disk/old", "old"),
        ("record -o disk/old -- true", "old"),
        ("top --batch -o disk/old -- ./prog", "old"),
        ("step -o disk/old -- true", "old"),
        ("step -o steps --module prog --gmon disk/old -- ./prog", "old"),
        ("probe work -o disk/old -- ./prog", "old"),
        ("gprof -s ../prog ../gmon.out", "gmon.sum"),
        ("gprof -A -y ../prog ../gmon.out", "calls.c-ann"),
    ];
    let commands = writers().map(|command| (command + " disk/old", "old"));
    for (command, file) in commands.chain(others.map(|(command, file)| (command.into(), file))) {
        let folder = if command.starts_with("gprof") { "disk" } else { "." };
        // A first run makes the old file, and the rest of the disk is then filled.
        sandbox.write(
            "script",
            format!(
                "mount -t tmpfs -o size=1m none disk
                run() {{ (cd {folder}; BROWSER=true arcprof {command} > /dev/null); }}
                run 2> /dev/null; cp disk/{file} first; cat /dev/zero > disk/rest 2> /dev/null
                run; echo $?; ls -A disk; test -s first && cmp first disk/{file}"
            ),
        );
        let Outcome { stdout, stderr, .. } = sandbox.run("unshare -rm bash script");
        assert_eq!(stdout, format!("1\n{file}\nrest\n"), "{command}: {stderr}");
        assert!(
            ["cannot write", file, "No space left"].iter().all(|word| stderr.contains(word)),
            "{command}: {stderr}"
        );
    }
}

#[test]
fn a_size_limit_is_an_error_that_leaves_nothing_behind() {
    let sandbox = with_gmon("");
    let export = "arcprof export --format html -o old gmon.out -x prog";
    sandbox.run(&format!("{export}; cp old first; cp $SRC/../fixtures/native-1.data old.data"));
    sandbox.fails(&format!("ulimit -f 1; {export}"), 1, &["cannot write old", "ulimit -f"]);
    let record = "ulimit -f 0; arcprof record --no-calls -o old.data -- true";
    sandbox.fails(record, 1, &["cannot write", "old", "ulimit -f"]);
    sandbox.run("cmp old first; cmp old.data $SRC/../fixtures/native-1.data");
    assert!(sandbox.files(".arcprof").is_empty());
}

#[test]
fn a_program_or_listing_is_never_replaced_by_what_was_made_from_it() {
    let sandbox = with_gmon("");
    sandbox.run("nm prog > listing");
    for command in writers().filter(|command| command.contains("gmon.out")) {
        sandbox.fails(&format!("arcprof {command} prog"), 1, &["one of the inputs"]);
    }
    sandbox.fails("arcprof merge gmon.out --symbols listing -o listing", 1, &["one of the inputs"]);
}

#[test]
fn every_format_can_come_through_a_pipe() {
    let sandbox = with_gmon("");
    sandbox.run(
        "cp $SRC/../fixtures/native-1.data native; cp $SRC/../fixtures/live-1.live live
        for format in pprof folded; do arcprof export native --format $format -o $format; done",
    );
    for (file, options) in
        [("native", ""), ("live", ""), ("pprof", ""), ("folded", ""), ("gmon.out", "-x prog")]
    {
        let expected = sandbox.report(&format!("{file} {options}")).0;
        for input in [format!("<(cat {file})"), format!("- < {file}"), format!("- < <(cat {file})")]
        {
            assert_eq!(sandbox.report(&format!("{input} {options}")).0, expected, "{input}");
        }
    }
    sandbox.fails("head -c 99 native | arcprof report -", 1, &["standard input", "cut short"]);
    sandbox.fails("arcprof report - < /dev/zero", 1, &["standard input", "no known profile"]);
    sandbox.fails("arcprof report <(true)", 1, &["/dev/fd/", "empty", "offset 0"]);
    sandbox.fails("arcprof report .", 1, &["neither a file nor a pipe"]);
}

#[test]
fn perf_can_record_into_a_pipe() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -DROUNDS=4 $SRC/perf/shares.c -o prog");
    let record = "perf record -q -N --no-bpf-event -e cpu-clock -o -";
    if !available(sandbox.try_run(&format!("{record} true")).code == 0, "a perf that may record") {
        return;
    }
    for (option, is_checked) in [("", false), ("--buildid-mmap", true)] {
        let report =
            Report(sandbox.json(&format!("{record} {option} ./prog | arcprof report --json -")));
        assert!(report.own("work") > 0.5);
        let warnings = report.0["summary"]["warnings"].to_string();
        assert_eq!(warnings.contains("A pipe does not say when"), !is_checked, "{warnings}");
    }
}
