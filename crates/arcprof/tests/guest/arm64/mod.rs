//! The cases that the other tests run on this machine, on aarch64. Starting arcprof is much of the
//! cost there, so one run takes several programs, and its profile is read here.

mod probing;
mod runtime;
mod sampling;
mod tracing;

use crate::support::{Machine, Sandbox};

/// It has pointer authentication, branch target identification and scalable vectors.
const LATEST: Machine = Machine::Arm64("--cpu max,pauth-impdef=on");
const CLANG: &str = "clang --target=aarch64-linux-gnu -Dnoipa=noinline";

/// A sandbox in which `script` has built programs, and in which anyone may write.
fn built(machine: Machine, script: &str) -> Option<Sandbox> {
    machine.is_available().then(|| {
        let sandbox = Sandbox::on(machine);
        sandbox.run(&format!("chmod 777 .; export GOCACHE=$ROOT/target/tmp/go; {script}"));
        sandbox
    })
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap()
}
