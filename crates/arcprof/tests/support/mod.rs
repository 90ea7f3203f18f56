//! Builds test programs and drives the `arcprof` binary as a user would.
#![allow(dead_code, reason = "each test file uses its own part of this")]

mod machine;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub use machine::Machine;
use serde_json::Value;

/// A fresh folder in which shell commands run. They find `arcprof` in `PATH`, the test programs
/// in `$SRC` (whose `spin.h` is on the include path), and the checkout in `$ROOT`.
pub struct Sandbox {
    folder: tempfile::TempDir,
    machine: Machine,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::on(Machine::Host)
    }

    /// One whose `gcc`, `g++` and `go` compile for `machine`, on which `execute` runs its scripts.
    pub fn on(machine: Machine) -> Self {
        let folder = tempfile::Builder::new().prefix("arcprof-test.").tempdir().unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        Self { folder, machine }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// The names in the folder that start with `prefix`, in order.
    pub fn files(&self, prefix: &str) -> Vec<String> {
        let names = self.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        names.retain(|name| name.starts_with(prefix));
        names.sort();
        names
    }

    pub fn command(&self, script: &str) -> Command {
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
        let binaries = Path::new(env!("CARGO_BIN_EXE_arcprof")).parent().unwrap();
        let tools = root().join("target/tools/bin");
        let path = format!(
            "{}:{}:{}",
            binaries.display(),
            tools.display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("bash");
        let script = format!("{}{script}", self.machine.compilers());
        command.args(["-e", "-o", "pipefail", "-c", &script]).current_dir(self.folder.path());
        command.env("PATH", path).env("SRC", &programs).env("CPATH", &programs).env("ROOT", root());
        command.env("XDG_CACHE_HOME", self.path(".cache")).env_remove("DEBUGINFOD_URLS");
        command.env_remove("ARCPROF_LOG");
        // A test run in the background or under `nohup` ignores these, and so would its programs.
        // SAFETY: `signal` is async-signal-safe, and the default action runs none of our code.
        unsafe {
            command.pre_exec(|| {
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTSTP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            });
        }
        command
    }

    pub fn try_run(&self, script: &str) -> Outcome {
        let Output { status, stdout, stderr } = self.command(script).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let outcome = Outcome {
            code: arcprof_linux::launch::exit_code(status),
            stdout: text(&stdout),
            stderr: text(&stderr),
        };
        assert!(!outcome.stderr.contains("panicked at"), "`{script}`: {outcome:#?}");
        outcome
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        let outcome = self.try_run(script);
        assert_eq!(outcome.code, 0, "`{script}`:\n{}{}", outcome.stdout, outcome.stderr);
        outcome
    }

    /// Runs a script on the sandbox's machine. In a guest, each one has a fresh machine.
    pub fn try_execute(&self, script: &str) -> Outcome {
        self.try_run(&self.machine.wrap(script))
    }

    /// The same for a script that must succeed.
    #[track_caller]
    pub fn execute(&self, script: &str) -> Outcome {
        self.run(&self.machine.wrap(script))
    }

    /// Runs a script that must exit with `code` and say each of `words` on standard error.
    #[track_caller]
    pub fn fails(&self, script: &str, code: u8, words: &[&str]) -> Outcome {
        let outcome = self.try_run(script);
        assert_eq!(outcome.code, code, "`{script}`: {outcome:#?}");
        assert!(
            words.iter().all(|word| outcome.stderr.contains(word)),
            "`{script}` lacks {words:?}: {outcome:#?}"
        );
        outcome
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(script).stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        Report(self.json(&format!("arcprof report --json {arguments}")))
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
}

/// The output of `arcprof report --json`.
pub struct Report(pub Value);

impl Report {
    pub fn rows(&self) -> &[Value] {
        self.0["functions"].as_array().unwrap()
    }

    pub fn find(&self, name: &str) -> Option<&Value> {
        self.rows().iter().find(|row| row["name"] == name)
    }

    #[track_caller]
    pub fn row(&self, name: &str) -> &Value {
        let Some(row) = self.find(name) else {
            panic!(
                "no row `{name}` among {:?}",
                self.rows().iter().map(|row| row["name"].to_string()).collect::<Vec<_>>()
            )
        };
        row
    }

    pub fn summary(&self, field: &str) -> f64 {
        self.0["summary"][field].as_f64().unwrap()
    }

    #[track_caller]
    pub fn calls(&self, name: &str) -> Option<u64> {
        self.row(name)["calls"].as_u64()
    }

    pub fn arc(&self, caller: &str, callee: &str) -> Option<u64> {
        let mut arcs = self.0["arcs"].as_array().unwrap().iter();
        arcs.find(|arc| arc["caller"] == caller && arc["callee"] == callee)?["calls"].as_u64()
    }

    /// The share of all samples taken in the function itself, from 0 to 1.
    pub fn own(&self, name: &str) -> f64 {
        self.share(name, "self_samples")
    }

    /// The share of all samples whose stacks hold the function.
    pub fn total(&self, name: &str) -> f64 {
        self.share(name, "total_samples")
    }

    /// The first function's part of the time in the two themselves. Unlike a share of the whole, it
    /// does not depend on how long the kernel takes to start and end a short program.
    pub fn split(&self, name: &str, other: &str) -> f64 {
        self.own(name) / (self.own(name) + self.own(other))
    }

    fn share(&self, name: &str, field: &str) -> f64 {
        self.find(name).map_or(0.0, |row| row[field].as_f64().unwrap()) / self.summary("samples")
    }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!(
        (found - expected).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Says that the test is skipped, unless `present`; in CI, fails it. Use it as
/// `if !available(..) { return }`.
pub fn available(present: bool, what: &str) -> bool {
    let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(present || !is_ci, "no test may be skipped in CI, and this one needs {what}");
    skip_unless(present, what)
}

fn skip_unless(present: bool, what: &str) -> bool {
    if !present {
        // Written directly, since the harness hides what a passing test prints.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        std::io::stderr()
            .write_all(format!("SKIPPED {test}: it needs {what}\n").as_bytes())
            .unwrap();
    }
    present
}

pub fn has_tools(tools: &[&str]) -> bool {
    tools.iter().all(|tool| {
        available(Sandbox::new().try_run(&format!("command -v {tool}")).code == 0, tool)
    })
}

pub fn is_root() -> bool {
    available(nix::unistd::geteuid().is_root(), "root")
}

/// A path in the optional folder of published profiles beside the checkout.
pub fn shared(path: &str) -> Option<PathBuf> {
    let full = root().join("../shared").join(path);
    skip_unless(full.exists(), &format!("../shared/{path}")).then_some(full)
}

/// The folder with the `plain/` and `pg/` builds of SQLite and Lua, which `scripts/test` makes.
pub fn workloads() -> Option<PathBuf> {
    let folder = root().join("target/workloads");
    available(folder.join("built").exists(), "the workloads that bench/workloads/build.sh builds")
        .then_some(folder)
}

/// The folded stacks of a profile, each with its weight.
#[derive(Debug)]
pub struct Stacks(Vec<(String, u64)>);

impl Stacks {
    pub fn of(sandbox: &Sandbox) -> Self {
        Self::chosen(sandbox, "")
    }

    pub fn chosen(sandbox: &Sandbox, arguments: &str) -> Self {
        let folded =
            sandbox.run(&format!("arcprof export {arguments} --format folded -o -")).stdout;
        let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        let sampled = lines.filter(|(stack, _)| *stack != "[not sampled]");
        Self(sampled.map(|(stack, weight)| (stack.into(), weight.parse().unwrap())).collect())
    }

    pub fn weight(&self, counts: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| counts(stack)).map(|(_, weight)| weight).sum()
    }

    /// Some stacks hold `callee`, and all of those start at the program's entry and hold `callers`.
    #[track_caller]
    pub fn assert_whole(&self, callers: &str, callee: &str) {
        let those = Vec::from_iter(self.0.iter().filter(|(stack, _)| stack.contains(callee)));
        let is_right = |stack: &str| stack.starts_with("_start;") && stack.contains(callers);
        assert!(!those.is_empty(), "{callee}: {self:#?}");
        assert!(those.iter().all(|(stack, _)| is_right(stack)), "{callee}: {those:#?}");
    }
}
