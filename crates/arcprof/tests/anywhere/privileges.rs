//! Programs and processes of other users.

use super::rig::*;
use crate::support::*;

/// `privileged` prints its effective user, which is 1, and then uses CPU time.
fn with_setuid_program() -> Option<Sandbox> {
    let sandbox = is_root().then(|| built("privileged", ""))?;
    sandbox.run("chown 1 privileged; chmod 4755 privileged");
    available(sandbox.run("./privileged").stdout == "1\n", "a folder that honours setuid")
        .then_some(sandbox)
}

#[test]
fn a_setuid_command_keeps_its_privileges_and_is_sampled_where_permitted() {
    let Some(sandbox) = with_setuid_program() else { return };
    for sampler in samplers() {
        let record = format!("arcprof record {sampler} -o $UID.data -- ./privileged");
        assert_eq!(sandbox.run(&record).stdout, "1\n");
        assert_seconds(&sandbox.report("0.data"), "main", 0.2);
        assert_eq!(
            sandbox.fails(&as_user(&record), 0, &["could not be sampled", "as root"]).stdout,
            "1\n"
        );
    }
}

#[test]
fn privileges_that_ptrace_withholds_are_reported() {
    let Some(sandbox) = with_setuid_program() else { return };
    let commands = ["record --no-perf", "step", "probe --backend ptrace main"];
    for command in &commands[..if cfg!(target_arch = "x86_64") { 3 } else { 1 }] {
        let script = as_user(&format!("arcprof {command} -- env ./privileged"));
        sandbox.fails(&script, 0, &["ran without its privileges"]);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_probed_program_starts_others_with_their_privileges() {
    let Some(sandbox) = with_setuid_program() else { return };
    let probed = as_user("arcprof probe main -- env ./privileged");
    let outcome = sandbox.fails(&probed, 1, &["privileged is not probed", "as root"]);
    assert_eq!(outcome.stdout, sandbox.run(&as_user("env ./privileged")).stdout);
}

#[test]
fn another_users_process_is_refused_with_the_remedy() {
    if is_root() {
        let sandbox = built("family", "");
        let process = Background::until(&sandbox, "exec ./family wait", "ready");
        sandbox.fails(
            &as_user(&format!("arcprof record -p {}", process.0.id())),
            1,
            &["another user's", "as root"],
        );
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn libraries_that_cannot_be_seen_are_reported() {
    let sandbox = built("secretive", "");
    sandbox.fails(&as_user("arcprof step ./secretive"), 1, &["not dumpable", "root"]);
    for (backend, cause) in [("ptrace", "not dumpable"), ("patch", "forbids access")] {
        let script = as_user(&format!("arcprof probe --backend {backend} main -- ./secretive"));
        sandbox.fails(&script, 0, &[cause, "root"]);
    }
}
