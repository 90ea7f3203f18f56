//! `arcprof step`: its errors, its other outputs, and how it ends.
#![cfg(target_arch = "x86_64")]

mod support;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use support::Sandbox;

fn with_flow() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/step/flow.c -o flow");
    sandbox
}

#[test]
fn a_bad_scope_is_an_error_that_keeps_the_old_profile() {
    let sandbox = with_flow();
    sandbox.run("arcprof step --function main ./flow; cp arcprof.data old");
    sandbox.fails("arcprof step --function jump_tabel ./flow", 1, &["`jump_tabel`", "jump_table"]);
    sandbox.fails("arcprof step --module libz.so ./flow", 1, &["`libz.so`", "libc.so.6"]);
    sandbox.fails("arcprof step --module libc --function is_odd ./flow", 1, &["`is_odd`"]);
    let outside =
        sandbox.fails("arcprof step --range 10-20 ./flow", 1, &["scope is empty", "flow"]);
    assert_eq!(outside.stdout, "", "the program must not run");
    sandbox.fails("arcprof step --range 0x20-0x20 ./flow", 2, &["empty"]);
    sandbox.fails("arcprof step --range 0x20-top ./flow", 2, &["`top`"]);
    sandbox.fails("arcprof step --function '' ./flow", 2, &["--function"]);
    sandbox.fails("arcprof step ./absent", 1, &["absent", "not found"]);
    assert_eq!(sandbox.fails("arcprof step --gmon no/gmon ./flow", 1, &["no/gmon"]).stdout, "");
    sandbox.fails("arcprof step --gmon ./arcprof.data ./flow", 1, &["two files"]);
    sandbox.run("cmp arcprof.data old");
}

#[test]
fn one_unknown_name_does_not_lose_the_others() {
    let sandbox = with_flow();
    sandbox.fails("arcprof step --function is_odd --function absent ./flow", 1, &["`absent`"]);
    assert_eq!(sandbox.report("").calls("is_odd"), Some(11));
}

#[test]
fn a_wrong_name_is_suspected_before_the_program_ends() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 $SRC/step/endless.c -o endless; gcc -O2 -static $SRC/step/endless.c -o static",
    );
    for command in ["./endless", "./static", "--single-step ./endless"] {
        let script =
            format!("exec arcprof step --function wrok --function getpid {command} >/dev/null");
        let mut child = sandbox.command(&script).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        // Progress comes only after five seconds.
        let said: String =
            lines.take_while(|it| !it.contains("goes on") && !it.contains(" after ")).collect();
        _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
        child.wait().unwrap();
        assert!(said.contains("`wrok`") && said.contains("work"), "{said}");
    }
    let outcome = with_flow().run("arcprof step --function is_odd --function malloc ./flow");
    assert!(!outcome.stderr.contains("goes on"), "{outcome:#?}");
}

#[test]
fn an_ignored_signal_interrupts_no_wait() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -static $SRC/ignored_signal.c -o prog; ./prog");
    let counts = ["", "--single-step"].map(|engine| {
        sandbox.run(&format!("arcprof step {engine} --function await ./prog"));
        assert_eq!(sandbox.report("").calls("await"), Some(2));
        sandbox.report("").summary("samples")
    });
    let listing = "objdump -d --no-show-raw-insn --disassemble=await prog | grep -c '^ .*:'";
    assert_eq!(counts, [2.0 * sandbox.json(listing).as_f64().unwrap(); 2]);
}

#[test]
fn refused_ptrace_is_explained() {
    let sandbox = with_flow();
    sandbox.run("gcc $SRC/step/no_ptrace.c -o no_ptrace");
    let outcome = sandbox.fails(
        "./no_ptrace arcprof step ./flow",
        1,
        &["ptrace was refused", "CAP_SYS_PTRACE"],
    );
    assert_eq!((outcome.stdout.as_str(), sandbox.files("arcprof")), ("", vec![]));
}

#[test]
fn a_wrapper_brings_no_false_alarm() {
    let sandbox = with_flow();
    for scope in ["--module flow", "--function is_odd"] {
        let said = sandbox.run(&format!("arcprof step {scope} -- env ./flow")).stderr;
        assert!(!said.contains("never") && !said.contains("was loaded"), "{said}");
        assert_eq!(sandbox.report("").calls("is_odd"), Some(11));
    }
    let range = "--range 0-ffffff";
    sandbox.fails(&format!("arcprof step {range} env ./flow"), 0, &["counted in env", "--module"]);
    sandbox.run(&format!("arcprof step {range} --module flow env ./flow"));
    assert_eq!(sandbox.report("").calls("is_odd"), Some(11));
}

#[test]
fn the_trace_lists_each_instruction_in_order() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -nostdlib -static -DROUNDS=2 $SRC/step/loop.S -o loop");
    sandbox.fails("arcprof step --function spin --trace trace ./loop", 7, &[]);
    let trace = sandbox.run("cat trace").stdout;
    let pc = |line: &str| u64::from_str_radix(&line.split(' ').next().unwrap()[2..], 16).unwrap();
    let offsets: Vec<_> = trace.lines().map(|line| pc(line) - pc(&trace)).collect();
    assert_eq!(offsets, [0, 5, 7, 5, 7, 9, 10]);
}

#[test]
fn the_table_has_every_instruction_by_module_and_thread() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -static -pthread -fcf-protection=none $SRC/step/family.c -o family");
    let table = sandbox.run("arcprof step --table --function work ./family 100").stdout;
    let row = table.lines().find(|line| line.ends_with(" family")).unwrap();
    let others: u64 = row.split_whitespace().nth(2).unwrap().replace(',', "").parse().unwrap();
    assert!(others > 4 * 100 * 5 && table.contains("1,400 in the scope"), "{table}");

    sandbox.run("gcc -nostdlib -static -DROUNDS=10 $SRC/step/loop.S -o loop");
    let table = sandbox.fails("arcprof step --table --function spin ./loop", 7, &[]).stdout;
    assert!(table.contains("34 instructions in all, 23 in the scope"), "{table}");
}

#[test]
fn long_runs_show_progress() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -fcf-protection=none $SRC/step/endless.c -o endless");
    sandbox.run(
        "arcprof step --function work ./endless 2> progress & trap 'kill $!; wait' EXIT
         until grep -q '2,000 instructions after' progress; do kill -0 $!; sleep 0.1; done",
    );
}

#[test]
fn an_early_end_keeps_the_counts_so_far() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $SRC/step/endless.c -o endless");
    for engine in ["", "--single-step --module endless"] {
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
            let mut command = sandbox
                .command(&format!("exec env --default-signal arcprof step {engine} ./endless"));
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
            let (mut child, mut line) = (command.spawn().unwrap(), String::new());
            BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
            let (ours, program) =
                (Pid::from_raw(child.id() as i32), Pid::from_raw(line.trim().parse().unwrap()));
            match signal {
                Signal::SIGINT => killpg(ours, signal),
                Signal::SIGTERM => kill(ours, signal),
                _ => kill(program, signal),
            }
            .unwrap();
            assert_eq!(child.wait().unwrap().code(), Some(128 + signal as i32));
            assert_eq!(sandbox.report("").calls("work"), Some(1000));
            let kind = if signal == Signal::SIGKILL { "signaled" } else { "interrupted" };
            assert_eq!(sandbox.report("").0["summary"]["endings"][0]["kind"], kind);
            assert!(
                sandbox.run("arcprof report; rm arcprof.data").stdout.contains("counts so far")
            );
        }
    }
}

#[test]
fn job_control_and_background_children_work() {
    let sandbox = with_flow();
    let script = "(until grep -q '^State:.[Tt]' /proc/$$/status; do :; done
                   while kill -CONT $$; do sleep 0.05; done; ./flow) & kill -STOP $$; exit 3";
    sandbox.write("script", script);
    sandbox.fails("arcprof step --function is_odd sh script", 3, &[]);
    assert_eq!(sandbox.report("").calls("is_odd"), Some(11));
}
