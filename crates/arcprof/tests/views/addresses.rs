//! File offsets are never taken for link-time addresses, nor the other way round.

use crate::support::{Sandbox, available, has_tools};

const FAR: &str = "-Wl,--section-start=.far=0x900000";

fn with_pprof(flags: &str, bias: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O1 -g -Wl,--build-id {flags} $SRC/views/offsets.c -o prog
        python3 $SRC/views/nameless_pprof.py prog p.pb {bias}"
    ));
    sandbox
}

#[test]
fn a_binary_names_a_pprof_profile_in_any_layout() {
    if !has_tools(&["ld.lld", "python3"]) {
        return;
    }
    for (flags, bias) in [
        ("-fuse-ld=lld", "0x555555554000"),
        ("-no-pie", "0"),
        (&format!("-no-pie {FAR}"), "0"),
        (&format!("-fuse-ld=lld {FAR}"), "0x7f0000000000"),
        ("-no-pie -Wl,--build-id=none", "0"),
        ("-no-pie", "-1"),
    ] {
        let sandbox = with_pprof(flags, bias);
        assert!(sandbox.run("arcprof report p.pb").stdout.contains("`arcprof report -x BINARY`"));
        sandbox.run(
            "arcprof merge -o plain.data p.pb; arcprof merge -o named.data p.pb -x prog
            arcprof export --format pprof -o named.gz named.data",
        );
        for input in ["p.pb -x prog", "plain.data -x prog", "named.data", "named.gz -x prog"] {
            let report = sandbox.report(input);
            let found = ["spin", "far"].map(|name| report.row(name)["self_value"].as_u64());
            assert_eq!(found, [Some(100), Some(50)], "{flags}: {input}");
        }
        let listing = sandbox.run("arcprof annotate spin p.pb -x prog --asm").stdout;
        assert!(listing.lines().any(|it| it.contains("100.0%") && it.contains("nop")), "{listing}");
    }
}

#[test]
fn what_cannot_place_file_offsets_says_so() {
    let sandbox = with_pprof("-no-pie", "0");
    sandbox.run("objcopy --only-keep-debug prog prog.dbg; strip prog -o bare");
    let said = sandbox.run("arcprof report p.pb -x prog.dbg");
    assert!(said.stderr.contains("name the binary with -x too") && !said.stdout.contains(" pad"));
    assert_eq!(sandbox.report("p.pb -x prog.dbg -x bare").row("spin")["self_value"], 100);

    sandbox.fails("arcprof export --format gmon -o g p.pb", 1, &["file offsets", "-x"]);
    sandbox.run("arcprof export --format gmon -o g p.pb -x prog");
    assert_eq!(sandbox.report("g -x prog").row("spin")["self_samples"], 100);
}

#[test]
fn a_gmon_file_merged_without_its_binary_is_named_later() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O1 -g -pg -no-pie $SRC/views/inlined.c -o prog; ./prog; mkdir sent; mv gmon.out sent
        arcprof merge -o all.data sent/gmon.out",
    );
    assert!(sandbox.run("arcprof report all.data").stdout.contains("name it with -x"));
    assert_eq!(sandbox.report("all.data -x prog").calls("sometimes"), Some(1000));
    assert!(!sandbox.run("arcprof report all.data -x prog").stdout.contains("name it with -x"));
}

#[test]
fn perf_data_merged_without_its_binary_is_named_later() {
    let can_record = Sandbox::new().try_run("perf record -N -e cpu-clock true").code == 0;
    if !available(can_record, "perf, and perf events") || !has_tools(&["ld.lld"]) {
        return;
    }
    for flags in ["-no-pie", "-fuse-ld=lld"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "gcc -O1 -g -Wl,--build-id {flags} $SRC/views/inlined.c -o prog
            perf record -N -e cpu-clock -o perf.data ./prog
            mv prog moved; arcprof merge -o all.data perf.data"
        ));
        assert!(sandbox.run("arcprof report all.data").stdout.contains("give it with -x"));
        let [before, after] = ["perf.data", "all.data"]
            .map(|file| sandbox.report(&format!("{file} -x moved")).own("host"));
        assert!(before > 0.0 && before == after, "{flags}: {before}, then {after}");
    }
}

#[test]
fn a_binary_or_listing_is_never_ignored_in_silence() {
    let sandbox = with_pprof("-pg", "0");
    sandbox.run(
        "./prog; gcc -shared -fPIC $SRC/views/offsets.c -o lib.so; nm prog > names
        gcc $SRC/views/inlined.c -o other; echo 'a;b 1' > folded",
    );
    sandbox.fails("arcprof report p.pb -x other", 1, &["mismatch", "other"]);
    for input in ["folded", "p.pb -x prog", "gmon.out -x prog"] {
        let said = sandbox.run(&format!("arcprof report {input} -x lib.so")).stderr;
        assert_eq!(said, "arcprof: lib.so is not used: the profile has no addresses in it\n");
    }
    for input in ["folded", "p.pb"] {
        let said = sandbox.run(&format!("arcprof report {input} --symbols names")).stderr;
        assert!(said.contains("--symbols is not used"), "{said}");
    }
}
