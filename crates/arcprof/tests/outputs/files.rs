use crate::support::*;
use crate::{RUNNERS, started};

const WAITING: &str = "sh -c 'echo ready; cat' first";

fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("prog.c", "int a; int b;\nint main(void) { return a + b; }\n");
    sandbox.run("gcc -g prog.c -o prog; cp $SRC/../fixtures/native-1.data known");
    sandbox
}

#[track_caller]
fn command_of(sandbox: &Sandbox, file: &str) -> String {
    sandbox.report(file).0["summary"]["command"].as_str().unwrap().to_owned()
}

/// Each writes `out`, with the kind of file that it is.
fn writers() -> Vec<(&'static str, String)> {
    let formats = "html flamegraph pprof firefox speedscope callgrind folded dot gmon".split(' ');
    let exports = formats.map(|it| (it, format!("export known --format {it} -o out")));
    let kind = |runner: &str| if runner.starts_with("probe") { "probe" } else { "profile" };
    let runners = RUNNERS.iter().map(|it| (kind(it), format!("{it} -- ./prog")));
    let others = [
        ("profile", "merge known -o out"),
        ("html", "view known -o out"),
        ("flamegraph", "diff known known --flamegraph out"),
        ("probe", "probe -x prog -D main -o out"),
        ("probe", "probe -x prog -L main -o out"),
        ("probe", "probe -x prog -V main -o out"),
        ("functions", "probe -x prog -F -o out"),
        #[cfg(target_arch = "x86_64")]
        ("probe", "probe main --json -o out -- ./prog"),
        #[cfg(target_arch = "x86_64")]
        ("gmon", "step -o steps --function main --gmon out -- ./prog"),
        ("trace", "step -o steps --function main --trace out -- ./prog"),
    ];
    exports.chain(runners).chain(others.map(|(kind, it)| (kind, it.to_owned()))).collect()
}

#[test]
fn a_command_replaces_its_own_output_and_no_other_file() {
    let sandbox = with_program();
    sandbox.run(
        "mkdir kinds; cp prog prog.c kinds; gcc -shared -fPIC prog.c -o kinds/library
        printf '#!/bin/sh\\nexit 0\\n' > kinds/script; gzip < prog.c > kinds/archive
        echo '<!doctype html><title>Mine</title>' > kinds/page; echo '{\"meta\":1}' > kinds/json",
    );
    for (kind, writer) in writers() {
        let run = format!("BROWSER=true arcprof {writer}");
        sandbox
            .run(&format!("rm -f out*; touch out; {run}; {run}; test -s out; cp out kinds/{kind}"));
    }
    for (kind, writer) in writers() {
        // A list of functions is known only to a command that has read the program.
        let is_answer = writer.starts_with("probe -x");
        let own = match kind {
            _ if is_answer => "kinds/functions | kinds/probe",
            "probe" | "profile" if !writer.starts_with("merge") => "kinds/probe | kinds/profile",
            _ => &format!("kinds/{kind}"),
        };
        sandbox.run(&format!(
            "for file in kinds/*; do
                case $file in {own}) continue; esac
                rm -f out*; cp $file out; echo $file
                BROWSER=true arcprof {writer} 2> said && exit 1
                grep 'cannot write .*out' said; cmp $file out; test ! -e out.old
            done"
        ));
    }
    assert!(sandbox.files(".arcprof").is_empty());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn probe_hits_and_profiles_take_turns_under_one_name_and_no_profile_is_lost() {
    let sandbox = with_program();
    sandbox.run(
        "cp known out; arcprof probe main -o out -- ./prog; grep main out; cmp known out.old
        arcprof record -o out -- ./prog; cmp known out.old",
    );
    assert_eq!(command_of(&sandbox, "out"), "./prog");
}

#[test]
fn the_program_is_refused_by_any_name_before_it_runs() {
    let sandbox = with_program();
    for runner in RUNNERS {
        for link in ["ln -s", "ln"] {
            let script = format!(
                "rm -f out; {link} prog out; arcprof {runner} -- env sh -c 'touch ran; ./prog'"
            );
            sandbox.fails(&script, 1, &["cannot write out", "program"]);
        }
        let script = format!("rm out; cp known out; arcprof {runner} -- cp out ran");
        sandbox.fails(&script, 1, &["one of the inputs"]);
    }
    sandbox.fails("arcprof record -o log -- touch ran > log", 1, &["own output"]);
    assert!(sandbox.files("ran").is_empty());
}

#[test]
fn devices_pipes_and_streams_are_written_in_place() {
    let sandbox = with_program();
    for runner in RUNNERS {
        sandbox.run(&format!("arcprof {} -- ./prog", runner.replace("-o out", "-o /dev/null")));
    }
    sandbox.run(
        "folded='arcprof export known --format folded -o'
        $folded plain; $folded >(cat > piped); wait $!; cmp plain piped
        echo earlier > log; $folded /dev/stdout >> log; cmp log <(echo earlier; cat plain)",
    );
}

#[test]
fn the_previous_profile_is_kept_and_a_failed_start_pushes_none_out() {
    let sandbox = with_program();
    sandbox.run(
        "gcc -shared -fPIC prog.c -o libgone.so
        gcc prog.c -L. -Wl,--no-as-needed -lgone -o broken; rm libgone.so",
    );
    for runner in RUNNERS.iter().filter(|it| !it.starts_with("probe")) {
        sandbox.run(&format!(
            "rm -f out*; cp known out; arcprof {runner} -- ./prog; cmp known out.old; cp out second"
        ));
        for failing in ["./broken", "env ./absent"] {
            sandbox.fails(&format!("arcprof {runner} -- {failing}"), 127, &["did not start"]);
        }
        sandbox.fails(&format!("arcprof {runner} -- ./absent"), 1, &["not found"]);
        sandbox.run("cmp known out.old; cmp second out");
        sandbox.run("cp known out; echo notes > out.old");
        sandbox.fails(&format!("arcprof {runner} -- ./prog"), 1, &["cannot be kept as", "out.old"]);
        assert_eq!(sandbox.run("cmp known out; cat out.old").stdout, "notes\n");
    }
}

#[test]
fn a_file_that_is_being_recorded_is_not_written_by_another() {
    let sandbox = with_program();
    let profilers = || RUNNERS.iter().filter(|it| !it.starts_with("probe"));
    for (index, first) in profilers().enumerate() {
        sandbox.run("rm -f out*");
        let mut child = started(&sandbox, &format!("arcprof {first} -- {WAITING}"));
        if index == 0 {
            sandbox.run("until [ -e out ]; do sleep 0.05; done");
        }
        for second in
            profilers().map(|it| format!("{it} -- true")).chain(["merge known -o out".into()])
        {
            sandbox.fails(&format!("arcprof {second}"), 1, &["another arcprof"]);
        }
        sandbox.run("arcprof record -q -o beside -- true");
        drop(child.stdin.take());
        assert!(child.wait_with_output().unwrap().status.success());
        assert!(command_of(&sandbox, "out").ends_with("first"));
    }
}

#[test]
fn the_next_run_clears_what_a_killed_one_left() {
    let sandbox = Sandbox::new();
    sandbox.write(".arcprof-notes.tmp", "not ours");
    for next in ["out", "other"] {
        let mut child =
            started(&sandbox, &format!("arcprof top --batch --no-calls -o out -- {WAITING}"));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(sandbox.files(".arcprof").len(), 2);
        sandbox.run(&format!("arcprof record -q -o {next} -- true"));
        assert_eq!(sandbox.files(".arcprof"), [".arcprof-notes.tmp"]);
    }
}

#[test]
fn the_program_may_remove_the_output_or_take_its_name() {
    let sandbox = Sandbox::new();
    let record = |script: &str| {
        sandbox.run(&format!("rm -f out*; arcprof record -o out -- sh -c '{script}' first"))
    };
    record("until [ -e out ]; do sleep 0.05; done; rm out");
    assert!(command_of(&sandbox, "out").ends_with("first"));
    record("rm -f .arcprof-*");
    assert!(command_of(&sandbox, "out").ends_with("first"));
    let outcome = record("echo built > new; mv new out");
    assert!(outcome.stderr.contains("The output is in"), "{outcome:?}");
    assert_eq!(sandbox.run("cat out").stdout, "built\n");
    assert!(command_of(&sandbox, "out.1").ends_with("first"));
}
