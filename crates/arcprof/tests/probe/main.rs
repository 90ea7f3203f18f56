//! `arcprof probe`, on programs whose values are known by construction, and against gdb.

mod definitions;
#[cfg(target_arch = "x86_64")]
mod in_process;
#[cfg(target_arch = "x86_64")]
mod processes;
#[cfg(target_arch = "x86_64")]
mod safety;
#[cfg(target_arch = "x86_64")]
mod sqlite;
#[cfg(target_arch = "x86_64")]
mod summaries;
#[path = "../support/mod.rs"]
mod support;
#[cfg(target_arch = "x86_64")]
mod values;

use support::Sandbox;

const CLANG: &str = "clang -Dnoipa=noinline";

/// A sandbox with `source` built as `prog`.
fn built(compiler: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} $SRC/probe/{source} -o prog"));
    sandbox
}

#[cfg(target_arch = "x86_64")]
mod live {
    use serde_json::Value;

    use super::*;

    /// Patches, ptrace, and uprobes if this machine allows them.
    pub fn backends() -> Vec<&'static str> {
        let has_uprobes = std::path::Path::new("/sys/bus/event_source/devices/uprobe").exists();
        let is_allowed = support::is_root() && support::available(has_uprobes, "uprobes");
        ["patch", "ptrace"].into_iter().chain(is_allowed.then_some("uprobe")).collect()
    }

    pub fn parse(lines: &str) -> Vec<Value> {
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn hits(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
        parse(&sandbox.run(&format!("arcprof probe --json {arguments}")).stdout)
    }

    /// One field of each argument of each hit.
    pub fn column(hits: &[Value], field: &str) -> Value {
        let arguments = |hit: &Value| {
            hit["args"].as_array().unwrap().iter().map(|it| it[field].clone()).collect::<Value>()
        };
        hits.iter().map(arguments).collect()
    }

    #[track_caller]
    pub fn values(sandbox: &Sandbox, arguments: &str) -> Value {
        column(&hits(sandbox, arguments), "value")
    }
}
