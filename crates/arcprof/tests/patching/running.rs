//! `--calls -p`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use crate::support::*;
use crate::{SAMPLERS, caveats};

struct Server {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    fn start(sandbox: &Sandbox, argument: &str) -> Self {
        sandbox.run("gcc -O2 -pthread $SRC/patching/server.c -o server");
        let mut command = sandbox.command(&format!("exec nice ./server {argument}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// A checksum of its code.
    fn ask(&mut self) -> String {
        let mut answer = String::new();
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        self.answers.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "the server has died: {:?}", self.child.wait());
        answer
    }

    /// Records two requests, and returns the answer to one of them.
    fn record_requests(&mut self, sandbox: &Sandbox, options: &str) -> String {
        let script = format!("exec arcprof record {options} -p {}", self.child.id());
        let mut recorder = sandbox.command(&script).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(recorder.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(said.any(|line| line.contains("Ctrl-C")));
        self.ask();
        let answer = self.ask();
        sandbox.run(&format!("kill -INT {}", recorder.id()));
        let said: Vec<_> = said.collect();
        assert!(recorder.wait().unwrap().success(), "{said:?}");
        answer
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn a_running_process_is_counted_and_then_is_as_before() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, "");
    let before = server.ask();
    for sampler in SAMPLERS {
        for scope in ["--calls", "--calls-in '*'"] {
            assert_ne!(server.record_requests(&sandbox, &format!("{scope} {sampler}")), before);
            assert_eq!(server.ask(), before, "{scope} {sampler}");
            let report = sandbox.report("");
            assert_eq!(report.arc("main", "on_request"), Some(2000), "{scope} {sampler}");
            // Each of the three threads may be inside `middle` at either end.
            let (middle, leaf) = (report.calls("middle").unwrap(), report.calls("leaf").unwrap());
            assert!(middle > 0 && leaf.abs_diff(3 * middle) <= 9, "{middle} and {leaf}");
            assert_eq!(
                ["not_patched", "patches_left"].map(|it| caveats(&report, it).len()),
                [0; 2]
            );
        }
    }
}

#[test]
fn a_process_survives_killed_recorders_and_the_next_one_cleans_up() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, "patient");
    let before = server.ask();
    for milliseconds in (0..400).step_by(25) {
        let script =
            format!("exec arcprof record --calls --duration 0.05 -p {}", server.child.id());
        let mut recorder = sandbox.command(&script).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(milliseconds));
        _ = (recorder.kill(), recorder.wait());
        server.ask();
    }
    server.record_requests(&sandbox, "--calls");
    assert_eq!(sandbox.report("").arc("main", "on_request"), Some(2000));
    assert_eq!(server.ask().split(' ').next_back(), before.split(' ').next_back());
}
