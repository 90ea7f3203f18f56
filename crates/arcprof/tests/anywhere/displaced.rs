//! Code that is not where its file is has its names and stacks, for an ordinary user too.

use std::io::Write;

use super::rig::*;

#[test]
fn moved_text_and_deleted_libraries_are_named() {
    let sandbox = built("displaced", "-Wl,-z,now");
    sandbox.run("gcc -O2 -fPIC -shared $SRC/anywhere/displaced.c -o libdisplaced.so");
    let assert_named = |context: &str| {
        let stacks = Stacks::of(&sandbox);
        let named =
            stacks.weight(|it| it.starts_with("_start") && it.contains("main;middle;heavy"));
        assert!(named > stacks.weight(|_| true) * 3 / 4, "{context}: {stacks:?}");
    };
    for how in ["moved", "deleted", "memfd"] {
        sandbox.run(&as_user(&format!("arcprof record -- ./displaced {how}")));
        assert_named(how);
        for sampler in samplers().into_iter().filter(|_| may_trace_others()) {
            let script = as_user(&format!("exec ./displaced {how} wait"));
            let mut process = Background::until(&sandbox, &script, "ready");
            let mut recorder = attach(&sandbox, sampler, &process);
            writeln!(process.0.stdin.take().unwrap()).unwrap();
            assert_eq!((process.finish(), recorder.finish()), (Some(0), Some(0)));
            assert_named(&format!("{how} {sampler}"));
        }
    }
}
