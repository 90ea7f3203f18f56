//! Damaged, enormous and untidy input, and output that cannot be written.

mod damage;
#[cfg(target_arch = "x86_64")]
mod dwarf;
mod limits;
mod plans;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod text;

use support::Sandbox;

/// 2 GB of memory, and so much CPU time that only an endless loop uses it up.
const CAPPED: &str = "prlimit --as=2000000000 --cpu=60 --core=0";

/// Holds `prog` and its `gmon.out`, in which `often` calls `work` 30 times and `seldom` 10 times.
fn with_gmon(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "sed s/4000000/1000000/ $SRC/export/calls.c > calls.c
        gcc -O1 -g -pg {flags} calls.c -o prog && ./prog"
    ));
    sandbox
}
