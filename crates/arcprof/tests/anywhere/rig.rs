//! What these tests share.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

pub use crate::support::Stacks;
use crate::support::{Report, Sandbox, assert_near, available};

/// A sandbox with these programs built. Anyone may write in it.
pub fn built(programs: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "chmod 777 .; for name in {programs}; do gcc -O2 -g -pthread {flags} $SRC/anywhere/$name.c -o $name; done"
    ));
    sandbox
}

/// The script as an ordinary user runs it. The checkout may be closed to that user.
pub fn as_user(script: &str) -> String {
    if !nix::unistd::geteuid().is_root() {
        return script.to_owned();
    }
    format!(
        "[ -e arcprof ] || ln $(command -v arcprof) . 2>/dev/null || cp $(command -v arcprof) .
        export PATH=$PWD:/usr/bin:/bin XDG_CACHE_HOME=$PWD/user-cache
        exec setpriv --reuid 65534 --regid 65534 --clear-groups bash -ec '{script}'"
    )
}

pub fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The options for each sampler that an ordinary user has here.
pub fn samplers() -> Vec<&'static str> {
    let has_perf = setting("perf_event_paranoid").is_some_and(|level| level <= 2);
    let perf = available(has_perf, "perf events, for one of its halves").then_some("-e cpu-clock");
    perf.into_iter().chain(["--no-perf"]).collect()
}

pub fn may_trace_others() -> bool {
    available(setting("yama/ptrace_scope").unwrap_or(0) == 0, "kernel.yama.ptrace_scope=0")
}

#[track_caller]
pub fn assert_seconds(report: &Report, name: &str, expected: f64) {
    assert_near(report.row(name)["total_seconds"].as_f64().unwrap(), expected, expected / 4.0);
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A script that runs beside the test, and is killed if the test fails. It must end in `exec`.
pub struct Background(pub Child);

impl Background {
    pub fn start(sandbox: &Sandbox, script: &str) -> Self {
        let mut command = sandbox.command(script);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Returns once the script has printed a line that holds `word`.
    pub fn until(sandbox: &Sandbox, script: &str, word: &str) -> Self {
        let mut started = Self::start(sandbox, script);
        started.read_until(word);
        started
    }

    #[track_caller]
    pub fn read_until(&mut self, word: &str) -> String {
        let lines = BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).lines();
        let mut seen = Vec::new();
        let mut lines = lines.map(Result::unwrap).inspect(|line| seen.push(line.clone()));
        let is_found = lines.any(|line| line.contains(word));
        assert!(is_found, "no `{word}` in {seen:#?}");
        seen.pop().unwrap()
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Closes its input and waits for it.
    pub fn finish(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The times that the program `family` is built to have.
#[track_caller]
pub fn assert_whole_family(report: &Report) {
    for name in ["in_main", "in_child", "in_new_thread", "after_exec"] {
        assert_seconds(report, name, 0.1);
    }
    assert_seconds(report, "in_old_thread", 0.2);
    assert_near(report.summary("cpu_seconds"), 0.62, 0.1);
    assert!(report.summary("cut_stacks") <= report.summary("samples") / 30.0);
}

/// `measured` has a line for each function: its name, and the CPU seconds that the program itself
/// measured in it. The profile must split their time likewise, within six points. Their sum may fall
/// short by more, since an ordinary user's perf events miss the time in system calls.
#[track_caller]
pub fn assert_true_shares(report: &Report, measured: &str, context: &str) {
    let whole: f64 = report.rows().iter().map(|row| row["self_seconds"].as_f64().unwrap()).sum();
    let part = whole / report.summary("cpu_seconds");
    assert!((part - 1.0).abs() <= 0.04, "{context}: the rows add up to {part:.3} of the CPU time");
    assert!(measured.lines().count() >= 2, "{measured}");
    let functions = Vec::from_iter(measured.lines().map(|line| {
        let (name, seconds) = line.split_once(' ').unwrap();
        let rows = report.rows().iter().filter(|row| row["name"] == name);
        let found: f64 = rows.map(|row| row["total_seconds"].as_f64().unwrap()).sum();
        (name, found, seconds.parse::<f64>().unwrap())
    }));
    let all_found: f64 = functions.iter().map(|it| it.1).sum();
    let all_true: f64 = functions.iter().map(|it| it.2).sum();
    assert_near(all_found / all_true, 1.0, 0.25);
    for (name, found, truth) in functions {
        let (found, truth) = (found / all_found, truth / all_true);
        assert!((found - truth).abs() < 0.06, "{context}: {name} has {found:.3} for {truth:.3}");
    }
}

/// The program `twins` with its two libraries.
pub fn with_twins(flags: &str) -> Sandbox {
    let sandbox = built("twins", "");
    sandbox.run(&format!(
        "for name in first other; do gcc -O2 -shared -fPIC {flags} -DNAME=$name $SRC/anywhere/twins.c -o $name.so; done"
    ));
    sandbox
}

/// Starts `pair 3000`, and returns the ids of its two threads and its child.
pub fn pair(sandbox: &Sandbox) -> (Background, [u32; 3]) {
    let mut process = Background::start(sandbox, &as_user("exec ./pair 3000"));
    let line = process.read_until("ready");
    let ids: Vec<u32> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
    (process, ids.try_into().unwrap())
}

/// Starts to record the process as an ordinary user.
pub fn attach(sandbox: &Sandbox, sampler: &str, process: &Background) -> Background {
    let script = format!("exec arcprof record {sampler} -p {} 2>&1", process.0.id());
    Background::until(sandbox, &as_user(&script), "Recording")
}
