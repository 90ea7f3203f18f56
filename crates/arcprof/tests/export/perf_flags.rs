//! perf's flags and commands are accepted, or answered with what to use instead.

use crate::fixture::known;
use crate::support::{Sandbox, has_tools};

#[test]
fn no_flag_or_command_of_perfs_gets_a_bare_parser_error() {
    if !has_tools(&["perf"]) {
        return;
    }
    let sandbox = Sandbox::new();
    // --help ends each before it can run, and comes too late to hide an unknown flag.
    let script = r#"
        for command in record report annotate top stat script diff probe list; do
            for flag in $(perf $command -h 2>&1 | grep -oE '^ +(-., )?-[-_[:alnum:]]+' | tr -d ,); do
                echo "$command $flag: $(arcprof $command $flag --help 2>&1 | head -n 1)"
            done
        done
        for command in $(perf --list-cmds); do
            echo "$command: $(arcprof $command --help 2>&1 | head -n 1)"
        done"#;
    let answers = sandbox.run(script).stdout;
    let bare =
        answers.lines().filter(|it| it.contains("unexpected") || it.contains("unrecognized"));
    let bare = bare.filter(|it| !it.starts_with("help:"));
    assert_eq!(Vec::from_iter(bare), [""; 0]);
    assert!(answers.lines().count() > 400, "{answers}");

    let all = "record report annotate top stat script diff probe list export gprof ''";
    let helps = sandbox.run(&format!("for it in {all}; do arcprof $it --help; done")).stdout;
    let advice =
        answers.lines().filter_map(|it| Some(it.split_once("perf's")?.1.split_once(": ")?.1));
    let words =
        advice.filter(|it| !it.contains("`perf ")).flat_map(|it| it.split([' ', '`', ',', ';']));
    let unknown = words.filter(|word| word.starts_with("--") && !helps.contains(word));
    assert_eq!(Vec::from_iter(unknown), [""; 0]);
}

#[test]
fn the_answer_names_what_to_use() {
    let sandbox = known();
    for (command, words) in [
        ("record -D 500 touch ran", ["perf's -D", "--delay S"]),
        ("record -gC0 touch ran", ["perf's -C", "taskset"]),
        ("report --time=1,2", ["perf's --time", "--from"]),
        ("report -n --stdio", ["--limit", "If you mean perf's -n"]),
        ("annotate work -M intel", ["perf's -M", "--intel"]),
        ("sched record", ["`sched`", "--wall"]),
        ("report --nonsense", ["unexpected argument", "--nonsense"]),
    ] {
        sandbox.fails(&format!("arcprof {command}"), 2, &words);
    }
    assert!(sandbox.files("ran").is_empty());
}

#[test]
fn flags_that_change_nothing_leave_the_command_and_its_own_flags_alone() {
    let flags = "-g -z -N -m 64 -k mono --call-graph=fp --compression-level=3 --freq 99";
    let outcome = Sandbox::new().run(&format!("arcprof record {flags} echo -g -C 0"));
    assert_eq!(outcome.stdout, "-g -C 0\n");
}

#[test]
fn annotate_takes_its_function_and_file_as_perfs_does() {
    let sandbox = known();
    sandbox.run("mv arcprof.data other.data");
    let printed = |words: &str| sandbox.run(&format!("arcprof annotate {words}")).stdout;
    for words in
        ["--stdio -i other.data draw", "-s draw other.data", "--symbol=draw --input other.data"]
    {
        assert_eq!(printed(words), printed("draw other.data"), "{words}");
    }
    assert_eq!(printed("-i other.data"), printed("work other.data"));
}
