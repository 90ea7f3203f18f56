//! gmon files as input to `arcprof report`, and as output.

mod gmon_support;
mod support;

use arcprof_profile::{Id, MetricId, ModuleId, Unit};
use gmon_support::*;
use support::*;

fn build_hash(sandbox: &Sandbox, name: &str) -> u64 {
    arcprof_gmon::build_hash(arcprof_symbols::Binary::open(&sandbox.path(name)).unwrap().build_id())
}

fn warnings(report: &Report) -> String {
    report.0["summary"]["warnings"].to_string()
}

#[test]
fn glibcs_file_gives_calls_and_estimated_totals() {
    let sandbox = profiled(300);
    sandbox.run("nm prog > listing; objcopy --only-keep-debug prog debug; strip prog -o bare; objcopy --add-gnu-debuglink=debug bare");
    for symbols in ["-x prog", "--symbols listing", "-x bare", "-x debug"] {
        let report = sandbox.report(&format!("gmon.out {symbols}"));
        assert_eq!((report.calls("leaf"), report.arc("helper", "leaf")), (Some(27), Some(20)));
        assert_eq!(report.row("recurse")["recursive_calls"], 36);
        assert_eq!(report.row("helper")["total_is_estimate"], true);
        assert!(report.own("leaf") > 0.7);
    }
    let nameless = sandbox.report("gmon.out");
    assert_eq!(nameless.rows().iter().filter_map(|row| row["calls"].as_u64()).sum::<u64>(), 117);
    assert!(warnings(&nameless).contains("-x"));
}

#[test]
fn another_build_is_a_mismatch() {
    let sandbox = profiled(0);
    for flags in ["-pg -DREBUILT", "-pg -O1", "-pg -no-pie", "", "-pg -DREBUILT -s"] {
        sandbox.run(&format!("gcc {flags} calls.c -o other"));
        sandbox.fails(
            "arcprof report gmon.out -x other",
            1,
            &["mismatch", "gmon.out", "other", "--force"],
        );
        sandbox.fails("arcprof gprof other gmon.out", 1, &["mismatch"]);
        assert_eq!(sandbox.report("gmon.out -x other -x prog").row("leaf")["module"], "prog");
    }
    assert!(warnings(&sandbox.report("gmon.out -x other --force")).contains("mismatch"));
    sandbox.fails("arcprof gprof --force other gmon.out", 0, &["mismatch"]);
}

#[test]
fn a_library_that_profiles_itself_is_rebased() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -g -pg -fPIC -DOWN_PROFILE -c $SRC/gmon/library.c; gcc -shared library.o -o libown.so
         gcc $SRC/gmon/host.c ./libown.so -o host; ./host; mv gmon.out first; ./host",
    );
    let report = sandbox.report("first gmon.out -x libown.so");
    assert_eq!(report.arc("entry", "inner"), Some(54));
    assert!(warnings(&report).contains("load bias"));
}

#[test]
fn calls_into_a_library_are_not_lost_silently() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -pg -fPIC -shared $SRC/gmon/library.c -o lib.so; gcc -pg $SRC/gmon/host.c ./lib.so -o host; ./host");
    assert!(
        warnings(&sandbox.report("gmon.out -x host"))
            .contains("9 calls from host went to libraries")
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn ld_profile_finds_its_library() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -fPIC -shared -Wl,-soname,libdemo.so $SRC/gmon/library.c -o libdemo.so
         gcc $SRC/gmon/host.c -L. -ldemo -Wl,-z,lazy -o host
         LD_LIBRARY_PATH=. LD_PROFILE=libdemo.so LD_PROFILE_OUTPUT=. ./host",
    );
    assert_eq!(sandbox.report("libdemo.so.profile").calls("entry"), Some(9));
}

#[test]
fn pe_and_mach_o_name_their_statics() {
    if !has_tools(&["clang", "lld", "llvm-nm"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(
        "clang --target=x86_64-w64-mingw32 -Dmain=start -c $SRC/gmon/bare.c -o pe.o; ld.lld -m i386pep --entry start pe.o -o pe.exe
         clang --target=x86_64-apple-macos11 -c $SRC/gmon/bare.c -o mac.o
         lld -flavor darwin -arch x86_64 -platform_version macos 11 11 mac.o -o mac",
    );
    let words = |words: [u64; 3]| words.map(u64::to_le_bytes).concat();

    // Moved as by ASLR, and with MinGW's garbage after the count.
    let at = addresses(&sandbox, "llvm-nm pe.exe");
    let (main, hidden) = (at["start"] + 0x7ff5_0000_0000, at["hidden"] + 0x7ff5_0000_0000);
    let histogram = bsd_histogram(main..hidden + 16, &[(hidden + 4, 5)]);
    sandbox
        .write("pe.out", [histogram, words([main + 16, hidden, 0x05bc_05bc_0000_0003])].concat());
    let report = sandbox.report("pe.out -x pe.exe");
    assert_eq!((report.arc("start", "hidden"), report.own("hidden")), (Some(3), 1.0));
    assert!(warnings(&report).contains("0x7ff500000000"));

    let at = addresses(&sandbox, "llvm-nm mac");
    let (main, hidden) = (at["_main"], at["_hidden"]);
    let block = |kind: u32, body: Vec<u8>| {
        [[kind, body.len() as u32].map(u32::to_le_bytes).concat(), body].concat()
    };
    let histogram = block(1, bsd_histogram(main..hidden + 16, &[(hidden + 4, 5)]));
    sandbox.write(
        "mac.out",
        [vec![0xbf, 0xba, 0xef, 0xbe], histogram, block(3, words([hidden, main + 20, 4]))].concat(),
    );
    let report = sandbox.report("mac.out -x mac");
    assert_eq!((report.arc("main", "hidden"), report.own("hidden")), (Some(4), 1.0));
}

/// The files of two processes, as the runtime writes them: a program's each, and a library's.
fn runtime_files() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -Wl,--build-id -fPIC -shared $SRC/gmon/library.c -o lib.so; gcc -Wl,--build-id $SRC/gmon/host.c ./lib.so -o host");
    let file = |binary: &str, function: &str, token: u64, cpu_ms: u64| {
        let address = addresses(&sandbox, &format!("nm {binary}"))[function];
        let histogram = Gmon::stamped(build_hash(&sandbox, binary)).histogram(
            0..0x2000,
            2,
            1000,
            &[(address + 6, 100)],
        );
        let notes = [(1, token), (2, cpu_ms * 1_000_000), (3, 250), (4, 5), (5, 20), (99, 1)];
        notes
            .into_iter()
            .fold(histogram.arc(0, address + 4, 1), |file, (key, value)| file.note(key, value))
            .0
    };
    sandbox.write("gmon.out", file("host", "main", 11, 290));
    sandbox.write("gmon.out.7.lib.so", file("lib.so", "entry", 11, 300));
    sandbox.write("gmon.out.8", file("host", "main", 12, 400));
    sandbox
}

#[test]
fn the_runtimes_files_find_their_binaries_and_count_each_process_once() {
    let sandbox = runtime_files();
    for binaries in ["", "-x host", "-x lib.so -x host"] {
        let report = sandbox.report(&format!("gmon.out* {binaries}"));
        assert_eq!(
            (report.calls("main"), report.calls("entry"), report.rows().len()),
            (Some(2), Some(1), 2)
        );
        assert_eq!(report.row("entry")["module"], "lib.so");
        assert_eq!(
            ["samples", "cpu_seconds", "lost_calls"].map(|field| report.summary(field)),
            [300.0, 0.7, 10.0]
        );
        let sentence = "160 ms lay in other modules, 40.0 ms lay in arcprof's runtime, 200 ms could not be sampled";
        assert!(warnings(&report).contains(sentence), "{}", warnings(&report));
    }
    let origin = arcprof_gmon::origin(&std::fs::read(sandbox.path("gmon.out.8")).unwrap()).unwrap();
    assert_eq!((origin.build_hash, origin.process_token), (build_hash(&sandbox, "host"), 12));
    assert!(sandbox.run("arcprof gmondump gmon.out").stdout.contains("numrawarcs 1\n"));
    assert_eq!(
        Columns::parse(&sandbox.run("arcprof gprof -b host gmon.out*").stdout)
            .arc("<outside>", "entry"),
        Some(1)
    );

    sandbox.run("arcprof gprof -s host gmon.out gmon.out.8");
    assert_eq!(sandbox.report("gmon.sum").summary("cpu_seconds"), 0.69);
    sandbox.fails("arcprof report gmon.out -x lib.so", 1, &["mismatch", "build id"]);
    sandbox.run("gcc -Wl,--build-id -O1 -fPIC -shared $SRC/gmon/library.c -o lib.so");
    sandbox.fails("arcprof report gmon.out.7.lib.so", 1, &["mismatch", "lib.so"]);
}

#[test]
fn sums_do_not_depend_on_order_or_grouping() {
    let sandbox = Sandbox::new();
    sandbox.write("listing", "1000 T a\n1006 T b\n1010 T etext\n");
    for index in 0..40 {
        let file = Gmon::new().histogram(0x1000..0x1010, 4, 100, &[(0x1004, 2 * index + 1)]);
        sandbox.write(
            &format!("part{index:02}"),
            file.arc(0x1001 + u64::from(index % 3), 0x1008, 2).0,
        );
    }
    let samples = |files: &str| {
        let report = sandbox.report(&format!("--symbols listing {files}"));
        ["a", "b"].map(|name| report.row(name)["self_samples"].as_u64().unwrap())
    };
    let (first, second) = (samples("part[01]*"), samples("part[23]*"));
    assert_eq!(samples("part*"), [first[0] + second[0], first[1] + second[1]]);
    assert_eq!(samples("part*").iter().sum::<u64>(), 1600);
    let report = sandbox.report("--symbols listing part*");
    assert_eq!(report.0, sandbox.report("--symbols listing $(ls -r part*)").0);
    assert!(warnings(&report).contains("span several functions"));
}

#[test]
fn exports_are_read_by_gnu_gprof() {
    let sandbox = profiled(200);
    let search = Default::default();
    let programs =
        arcprof_gmon::Programs::open(&[sandbox.path("prog")], None, &search, false).unwrap();
    let files = arcprof_gmon::Files { paths: &[&sandbox.path("gmon.out")], search: &search };
    let mut profile =
        arcprof_gmon::import(files, programs, arcprof_gmon::Detail::Lines).unwrap().profile;
    let (metric, module) = (MetricId::from_index(0), ModuleId::from_index(0));
    sandbox.write("time.out", arcprof_gmon::export(&profile, metric, module).unwrap());
    let (original, exported) = (sandbox.report("gmon.out -x prog"), sandbox.report("time.out"));
    assert_eq!((original.rows(), &original.0["arcs"]), (exported.rows(), &exported.0["arcs"]));

    // Counts past 16 and 32 bits, enough to have the hot stretch written apart.
    profile.metrics[metric].unit = Unit::Instructions;
    profile.samples = profile.samples.map(|sample| {
        let samples = sample.amount.samples * 100_000_000;
        arcprof_profile::Sample {
            amount: arcprof_profile::Amount::new(samples, samples),
            ..*sample
        }
    });
    profile.arcs.iter_mut().for_each(|arc| arc.calls <<= 30);
    sandbox.write("steps.out", arcprof_gmon::export(&profile, metric, module).unwrap());
    let steps = sandbox.report("steps.out");
    assert_eq!(steps.0["summary"]["unit"], "instructions");
    assert_eq!(
        (steps.summary("samples"), steps.calls("leaf")),
        (original.summary("samples") * 1e8, Some(27 << 30))
    );
    sandbox.fails("arcprof report time.out steps.out", 1, &["instructions", "seconds"]);

    if has_tools(&["gprof"]) {
        for file in ["time.out", "steps.out"] {
            let reports = ["gprof", "arcprof gprof"]
                .map(|gprof| sandbox.run(&format!("{gprof} -b prog {file}")).stdout);
            let [theirs, ours] = reports.each_ref().map(|report| Columns::parse(report));
            assert_eq!((theirs.arcs, theirs.seconds["leaf"]), (ours.arcs, ours.seconds["leaf"]));
            assert!(
                reports[0].lines().take(5).eq(reports[1].lines().take(5)),
                "{}\n{}",
                reports[0],
                reports[1]
            );
        }
    }
}

#[test]
fn damage_is_reported_with_its_offset() {
    let sandbox = profiled(0);
    let whole = std::fs::read(sandbox.path("gmon.out")).unwrap();
    let with = |offset: usize, bytes: &[u8]| {
        [&whole[..offset], bytes, &whole[offset + bytes.len()..]].concat()
    };
    let last_arc = format!("offset {}", whole.len() - 20);
    for (bytes, words) in [
        (whole[..10].to_vec(), ["offset 0", "cut short"]),
        (whole[..20].to_vec(), ["offset 20", "no records"]),
        (whole[..100].to_vec(), ["offset 61", "cut short"]),
        (whole[..whole.len() - 3].to_vec(), [&last_arc, "an arc"]),
        (with(37, &[0xff; 4]), ["offset 61", "8589934590 bytes"]),
        (with(4, &[9]), ["offset 4", "version"]),
        (with(20, &[7]), ["offset 20", "tag 7"]),
        (b"not a profile at all, whatever its name says".to_vec(), ["offset 0", "bad"]),
        (Vec::new(), ["empty", "bad"]),
    ] {
        sandbox.write("bad", bytes);
        sandbox.fails("ulimit -v 2000000; arcprof report bad -x prog", 1, &words);
        sandbox.fails("ulimit -v 2000000; arcprof gprof prog bad", 1, &words);
    }
}
