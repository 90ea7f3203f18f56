use std::process::Child;

use crate::support::*;
use crate::{RUNNERS, await_line, started};

fn with_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -w -g $SRC/outputs/signals.c -o prog");
    sandbox
}

/// Signals are passed on in order, so once a last SIGUSR1 has come, all that will come have.
#[track_caller]
fn assert_one_of_each(sandbox: &Sandbox, mut child: Child, runner: &str) {
    sandbox.run(&format!("kill -USR1 {}", child.id()));
    await_line(&mut child, "usr1");
    drop(child.stdin.take());
    await_line(&mut child, "1 1");
    assert!(child.wait_with_output().unwrap().status.success(), "{runner}");
    sandbox.run("test -s out; rm out*");
}

#[test]
fn the_program_may_signal_its_parent_and_its_group() {
    let sandbox = with_program();
    for runner in RUNNERS {
        let child = started(&sandbox, &format!("arcprof {runner} -- ./prog send"));
        // Two SIGUSR1 that are pending together are one.
        sandbox.run(&format!(
            "until grep -q 'ShdPnd:\\s0*$' /proc/{}/status; do sleep 0.01; done",
            child.id()
        ));
        assert_one_of_each(&sandbox, child, runner);
    }
}

#[test]
fn a_signal_from_outside_reaches_the_program_once_if_it_expects_it() {
    let sandbox = with_program();
    for runner in RUNNERS {
        for group in ["", "-"] {
            let child = started(&sandbox, &format!("arcprof {runner} -- ./prog"));
            let pid = child.id();
            sandbox.run(&format!(
                "kill -USR2 {pid}; kill -RTMAX {pid}; kill -RTMIN -- {group}{pid}
                until grep -q 'ShdPnd:\\s0*$' /proc/{pid}/status; do sleep 0.01; done"
            ));
            assert_one_of_each(&sandbox, child, runner);
        }
    }
}

#[test]
fn a_request_to_end_reaches_the_program_once_however_it_is_addressed() {
    let sandbox = with_program();
    // What `pidof arcprof` would name, once the relay has started.
    let namesakes = "$(children=$(grep -ls \"^PPid:.$PID$\" /proc/[0-9]*/status || true)
        until grep -q zombie $children; do sleep 0.01; done
        for it in $children; do
            if [ ${it%status}exe -ef /proc/$PID/exe ]; then echo ${it//[^0-9]}; fi
        done) $PID";
    for (argument, whom) in [("", "$PID"), ("", "-$PID"), ("apart", "-$PID"), ("", namesakes)] {
        let mut child = started(&sandbox, &format!("arcprof record -qo out -- ./prog {argument}"));
        sandbox.run(&format!("PID={}; kill -TERM -- {whom}", child.id()));
        await_line(&mut child, "term");
        assert_one_of_each(&sandbox, child, whom);
    }
}

#[test]
fn the_program_inherits_its_dispositions_and_mask() {
    let sandbox = with_program();
    let (env, show) = (
        "env --ignore-signal=USR1,ALRM --block-signal=USR2,RTMIN",
        "grep -E 'Sig(Ign|Blk)' /proc/self/status",
    );
    let alone = sandbox.run(&format!("{env} {show}")).stdout;
    for runner in RUNNERS {
        let runner = runner.replace("main", "exit");
        let under = sandbox.run(&format!("rm -f out; {env} arcprof {runner} -- {show}")).stdout;
        assert!(under.contains(&alone), "{runner}: {under} is not {alone}");
    }
}
