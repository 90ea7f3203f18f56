//! Debug information in every form, and wherever it is kept.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use arcprof_profile::*;
use support::*;

/// `cc` builds `prog`, `$types` gives it type units, and `split` moves its debug information to
/// `prog.dbg`.
const PRELUDE: &str = "cp $SRC/symbols/forms.c .
    cc() { gcc -O2 -g forms.c -o prog \"$@\"; }
    types='-fdebug-types-section -include stdio.h -fno-eliminate-unused-debug-types'
    split() { objcopy --only-keep-debug prog prog.dbg; strip prog; }";

fn recorded(build: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{PRELUDE}\n{build}\narcprof record -- ./prog"));
    sandbox
}

#[track_caller]
fn assert_functions(sandbox: &Sandbox, arguments: &str) {
    let report = sandbox.report(arguments);
    assert!(report.own("hidden_hot") > 0.5, "{}", report.0);
    assert!(
        report.total("main") >= report.total("middle")
            && report.total("middle") >= report.total("hidden_hot")
    );
}

#[track_caller]
fn assert_lines(sandbox: &Sandbox, arguments: &str) {
    assert_functions(sandbox, arguments);
    let report = sandbox.report(&format!("--by inline {arguments}"));
    assert!(report.own("leaf_inl") > 0.5, "{}", report.0);
    for (name, line) in [("leaf_inl", 2), ("hidden_hot", 3), ("middle", 4), ("main", 6)] {
        let row = report.row(name);
        assert!(
            row["file"].as_str().unwrap().ends_with("/forms.c") && row["line"] == line,
            "{row}"
        );
    }
    let annotation = sandbox.json(&format!("arcprof annotate --json hidden_hot {arguments}"));
    let hottest = annotation["lines"]
        .as_array()
        .unwrap()
        .iter()
        .max_by_key(|it| it["samples"].as_u64())
        .unwrap();
    assert_eq!((&hottest["function"], &hottest["line"]), (&"leaf_inl".into(), &2.into()));
    assert!(hottest["text"].as_str().unwrap().contains("SPIN(n)"));
    assert!(annotation["instructions"].as_array().unwrap().iter().all(|it| it["text"].is_string()));
}

macro_rules! forms {
    ($($name:ident $tools:tt $build:literal,)+) => {$(
        #[test]
        fn $name() {
            if has_tools(&$tools) {
                assert_lines(&recorded($build), "");
            }
        }
    )+};
}

forms! {
    plain [] "cc",
    lld ["ld.lld"] "cc -fuse-ld=lld",
    lto [] "cc -flto",
    clang5 ["clang"] "clang -O2 -g forms.c -o prog",
    dwo [] "cc -gsplit-dwarf",
    dwo_with_type_units [] "cc -gsplit-dwarf $types; test $(readelf -SW *.dwo | grep -c debug_info.dwo) -gt 1",
    dwo4_with_type_units [] "cc -gdwarf-4 -gsplit-dwarf $types",
    compressed_dwo_with_type_units [] "cc -gsplit-dwarf $types; objcopy --compress-debug-sections *.dwo",
    dwo_by_clang ["clang"] "clang -O2 -g -gsplit-dwarf -c forms.c; clang forms.o -o prog",
    dwp ["llvm-dwp"] "cc -gdwarf-4 -gsplit-dwarf; llvm-dwp -e prog -o prog.dwp; rm *.dwo",
    dwp5 ["clang", "llvm-dwp"]
        "clang -O2 -g -gsplit-dwarf -c forms.c; clang forms.o -o prog; llvm-dwp -e prog -o prog.dwp; rm *.dwo",
    zlib [] "cc; objcopy --compress-debug-sections=zlib prog",
    zlib_gnu [] "cc; objcopy --compress-debug-sections=zlib-gnu prog",
    zstd [] "cc; objcopy --compress-debug-sections=zstd prog",
    link [] "cc; split; objcopy --add-gnu-debuglink=prog.dbg prog",
    link_without_build_id [] "cc -Wl,--build-id=none; split; objcopy --add-gnu-debuglink=prog.dbg prog",
    dframe [] "cc -fno-asynchronous-unwind-tables",
    dwz ["dwz"] "cc; cp prog twin; dwz -m common prog twin",
    dwz5 ["dwz"] "cc; cp prog twin; dwz --dwarf-5 -m common prog twin",
    discarded_code_at_address_zero []
        "(echo 'volatile int v; void unused(void) {'; yes 'v++;' | head -n 2000 || true; echo '}') >big.c
         gcc -O2 -g big.c forms.c -ffunction-sections -Wl,--gc-sections -o prog",
}

#[test]
fn mini() {
    if has_tools(&["xz"]) {
        let build = "cc; split; strip -g prog.dbg; xz prog.dbg; objcopy --add-section .gnu_debugdata=prog.dbg.xz prog";
        assert_functions(&recorded(build), "");
    }
}

#[test]
fn a_debug_file_of_another_build_is_not_used() {
    let sandbox = recorded("cc -O1; split; cc -s; objcopy --add-gnu-debuglink=prog.dbg prog");
    assert!(sandbox.report("--debug-dir .").find("hidden_hot").is_none());
}

#[test]
fn a_missing_split_or_shared_file_is_said_and_can_be_supplied() {
    let dwz =
        has_tools(&["dwz"]).then_some("cc; cp prog twin; dwz -m common prog twin; mv common kept");
    for build in ["cc -gsplit-dwarf; mv *.dwo kept"].into_iter().chain(dwz) {
        let sandbox = recorded(&format!("mkdir kept; {build}"));
        assert_functions(&sandbox, "");
        assert!(sandbox.run("arcprof report").stdout.contains("--debug-dir"), "{build}");
        assert!(
            sandbox.run("arcprof annotate hidden_hot").stderr.contains("--debug-dir"),
            "{build}"
        );
        assert_lines(&sandbox, "--debug-dir kept");
        assert!(!sandbox.run("arcprof report --debug-dir kept").stdout.contains("--debug-dir"));
    }
}

#[test]
fn a_recording_of_a_stripped_program_is_named_later() {
    let sandbox = recorded("cc; mkdir kept; cp prog kept/whole; split; mv prog.dbg kept");
    assert!(sandbox.report("").find("hidden_hot").is_none());
    sandbox.run(
        "id=$(readelf -n prog | awk '/Build ID/ { print $3 }')
         mkdir -p tree/.build-id/${id:0:2}; cp kept/prog.dbg tree/.build-id/${id:0:2}/${id:2}.debug",
    );
    for arguments in ["--debug-dir kept", "--debug-dir tree", "-x kept/prog.dbg"] {
        assert_lines(&sandbox, arguments);
    }
    sandbox.run("rm prog");
    assert_lines(&sandbox, "-x kept/whole");
    assert_functions(&sandbox, "--debug-dir tree");
    assert_eq!(
        sandbox.report("-x kept/whole").summary("samples"),
        sandbox.report("").summary("samples")
    );
    sandbox.fails("arcprof report --debug-dir nowhere", 2, &["no such folder"]);
}

#[test]
fn a_module_that_could_not_be_read_is_named_from_its_file_offsets() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{PRELUDE}\ncc -no-pie"));
    let found = sandbox.run("objdump -F --disassemble=middle prog | sed -n 's/.*<middle> (File Offset: 0x\\(.*\\)):/\\1/p'");
    let offset = ModuleAddress(u64::from_str_radix(found.stdout.trim(), 16).unwrap());

    let mut builder = ProfileBuilder::default();
    let module = Some(builder.module(Module { path: sandbox.path("prog"), ..Module::default() }));
    let unknown = Function {
        module,
        name: "[unknown]".into(),
        kind: FunctionKind::Unnamed,
        ..Function::default()
    };
    let location = builder.bare_location(unknown, offset);
    let metric = builder.metric(Metric::new("any", Unit::Events));
    let (thread, stack) = (builder.thread(Thread::default()), builder.stack(None, location));
    builder.add_sample(Sample { metric, thread, stack, labels: None, amount: Amount::new(1, 1) });
    sandbox.write("arcprof.data", formats::native::write(&builder.finish()).unwrap());

    assert_eq!(sandbox.report("--debug-dir .").own("[unknown]"), 1.0);
    assert_eq!(sandbox.report("-x prog").own("middle"), 1.0);
    assert!(sandbox.run("arcprof report -x prog").stdout.contains("cannot tell"));
}

#[test]
fn the_wrong_binary_is_a_mismatch() {
    for flags in ["", "-Wl,--build-id=none"] {
        let sandbox =
            recorded(&format!("cc {flags}; cp prog copy; gcc -O0 -g forms.c {flags} -o other"));
        assert_lines(&sandbox, "-x copy");
        sandbox.fails("arcprof report -x other", 1, &["mismatch", "other", "--force"]);
        assert!(sandbox.run("arcprof report -x other --force").stdout.contains("mismatch"));
    }
}

#[test]
fn damaged_debug_information_leaves_the_names() {
    let damage = "head -c 300 /dev/zero | tr '\\0' '\\371' >junk; objcopy --update-section";
    for section in [".debug_info", ".debug_abbrev", ".debug_line"] {
        let sandbox = recorded(&format!("cc; {damage} {section}=junk prog"));
        assert_functions(&sandbox, "");
        assert!(
            sandbox.run("arcprof annotate hidden_hot").stderr.contains("is damaged"),
            "{section}"
        );
    }
}

#[test]
fn paths_need_not_be_utf8() {
    let build = r"folder=$'caf\xe9'; mkdir $folder; mv forms.c $folder
        (cd $folder; gcc -O2 -g -gsplit-dwarf -c forms.c); gcc $folder/forms.o -o prog";
    let sandbox = recorded(build);
    assert_lines(&sandbox, "");
    assert!(
        sandbox.report("").row("middle")["file"].as_str().unwrap().ends_with(r"/caf\xe9/forms.c")
    );
    for place in ["middle", r"caf\xe9/forms.c"] {
        let listing = sandbox.run(&format!("arcprof probe -x prog -L '{place}'")).stdout;
        assert!(listing.contains("KEEP void middle(long n)"), "{listing}");
    }

    sandbox.run(r"mkdir $'\xfc'; mv caf*/forms.c $'\xfc'");
    assert!(sandbox.run("arcprof annotate middle").stderr.contains(r"caf\xe9/forms.c is missing"));
    for old in [r"$'caf\xe9'", r"'caf\xe9'"] {
        let shown =
            sandbox.run(&format!(r"arcprof annotate middle --source-map $PWD/{old}=$'\xfc'"));
        assert!(shown.stdout.contains("KEEP void middle(long n)"), "{old}: {shown:#?}");
    }
}

#[test]
fn gprof_finds_source_whose_path_is_not_utf8() {
    let script = format!(
        r"{PRELUDE}
        mkdir $'\xe9'; mv forms.c $'\xe9/\xe9.c'; gcc -O1 -g -pg $'\xe9/\xe9.c' -o prog; ./prog; arcprof gprof -A prog"
    );
    assert!(Sandbox::new().run(&script).stdout.contains("1 -> KEEP void middle(long n)"));
}

#[test]
fn a_function_inside_another_has_its_own_lines() {
    let sandbox = recorded(
        "cat >nested.c <<END
#include \"spin.h\"
static inline __attribute__((always_inline)) void leaf_inl(long n) { SPIN(n); }
KEEP void outer(long n) {
    KEEP void inner(void) { leaf_inl(n); }
    inner(); NO_TAIL_CALL;
}
struct After { int field; } after;
int main(void) { outer(60000000); return 0; }
END
gcc -O2 -g -fno-toplevel-reorder nested.c -o prog",
    );
    let report = sandbox.report("--by inline");
    assert!(report.own("leaf_inl") > 0.5, "{}", report.0);
    let inner = report.rows().iter().find(|row| row["name"].as_str().unwrap().starts_with("inner"));
    assert_eq!(inner.unwrap()["line"], 4);
}

/// Two statics of one name, an alias, and a function that is neither.
const NAMESAKES: &str = r##"for file in a b; do
        echo "#include \"spin.h\"
        KEEP static void twin(void) { SPIN(40000000); }
        void run_$file(void) { twin(); NO_TAIL_CALL; }" >$file.c
    done
    echo 'void run_a(void), run_b(void);
        void run_both(void) { run_a(); run_b(); __asm__ volatile(""); }
        void both(void) __attribute__((alias("run_both")));
        int main(void) { both(); return 0; }' >main.c
    gcc -O1 -g -fno-inline a.c b.c main.c -o whole; strip whole -o prog"##;

#[test]
fn a_view_without_lines_has_the_rows_of_a_profile_with_them() {
    let sandbox = recorded(NAMESAKES);
    sandbox.run("arcprof merge arcprof.data -x whole -o named.data");
    let rows = |arguments: &str| {
        let text = sandbox.run(&format!("arcprof report {arguments}")).stdout;
        text.split_once("\n\n").unwrap().1.to_owned()
    };
    let flat = rows("-x whole");
    assert!(
        ["twin [a.c:2]", "twin [b.c:2]", "run_both"].iter().all(|row| flat.contains(row)),
        "{flat}"
    );
    assert_eq!(flat, rows("named.data"));
}

#[test]
fn only_a_view_that_needs_lines_reads_them() {
    let sandbox = recorded(
        "cc; split; head -c 300 /dev/zero | tr '\\0' '\\371' >junk
         objcopy --update-section .debug_line=junk prog.dbg",
    );
    let reads_lines = |view: &str| {
        let text = sandbox.run(&format!("arcprof report -x prog.dbg {view}")).stdout;
        assert!(text.contains("prog"), "{text}");
        text.contains("is damaged")
    };
    assert_eq!(["", "--tree", "--by module"].map(reads_lines), [false; 3]);
    let views = ["--by line", "--by inline", "--json", "--focus middle", "--callers middle"];
    assert_eq!(views.map(reads_lines), [true; 5]);
}

/// Builds `prog.dbg`, whose compressed debug information is large enough to be cached, with `$1`
/// blank lines before the source. Every build has the same id and the same code.
const LARGE: &str = "large() {
        (yes '' | head -n $1 || true; cat $SRC/symbols/forms.c) >forms.c
        seq -f 'struct s%g { int a, b, c; };' 5000 >types.h
        cc -include types.h -fno-eliminate-unused-debug-types -gz -Wl,--build-id=0x0123456789abcdef; split
    }";

#[test]
fn the_cache_changes_no_result() {
    let sandbox = recorded(&format!("{LARGE}; large 0; export XDG_CACHE_HOME=/dev/null"));
    let report = "arcprof report --json --by inline -x prog.dbg";
    let uncached = || sandbox.run(&format!("XDG_CACHE_HOME=/dev/null {report}")).stdout;
    let expected = uncached();
    let entry = ".cache/arcprof/0123456789abcdef-*.debug_info";
    for before in [
        "".to_owned(),
        format!("printf XXXXXXXXXXXXXXXX | dd of=$(ls {entry}) bs=1 seek=4 conv=notrunc"),
        format!("truncate -s 1000 {entry}"),
        format!("truncate -s 0 {entry}"),
        format!("name=$(ls {entry}); rm $name; mkfifo $name"),
        "unset XDG_CACHE_HOME; export HOME=$PWD/absent".into(),
        "touch file; export XDG_CACHE_HOME=$PWD/file".into(),
    ] {
        assert_eq!(sandbox.run(&format!("{before}\n{report}")).stdout, expected, "{before}");
    }
    assert!(!sandbox.path("absent").exists());

    // An entry that is used is not written again.
    let inode = || sandbox.run(&format!("stat -c '%i %a' {entry}")).stdout;
    let first = inode();
    assert_eq!(sandbox.run(report).stdout, expected);
    assert!(inode() == first && first.ends_with(" 600\n"), "{first}");

    sandbox.run(&format!("{PRELUDE}\n{LARGE}; large 7"));
    assert_eq!(sandbox.run(report).stdout, uncached());
    assert_eq!(sandbox.report("-x prog.dbg").row("middle")["line"], 4 + 7);
}

/// A debuginfod server on loopback. It gives its address and the requests so far.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let log = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            log.lock().unwrap().push(path.to_owned());
            let found = files.iter().find(|(ending, _)| path.ends_with(ending));
            let (status, body) = found.map_or((404, &[][..]), |(_, body)| (200, body));
            _ = write!(stream, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
            _ = stream.write_all(body);
        }
    });
    (url, requests)
}

#[test]
fn debuginfod_is_asked_only_when_it_is_named() {
    let sandbox =
        recorded("cc -Wl,--build-id=0x0123456789abcdef; split; gcc -O0 -g forms.c -o other");
    let take = |name| {
        let bytes = std::fs::read(sandbox.path(name)).unwrap();
        std::fs::remove_file(sandbox.path(name)).unwrap();
        bytes
    };
    let (liar, _) = serve(vec![("/debuginfo", take("other"))]);
    let (url, requests) = serve(vec![
        ("/buildid/0123456789abcdef/debuginfo", take("prog.dbg")),
        ("/buildid/0123456789abcdef/executable", take("prog")),
        ("/forms.c", take("forms.c")),
    ]);
    sandbox.fails("arcprof annotate hidden_hot", 1, &["no function"]);
    let annotate =
        |urls| format!("no_proxy=127.0.0.1 DEBUGINFOD_URLS='{urls}' arcprof annotate hidden_hot");
    sandbox.fails(&annotate(liar.clone()), 1, &["no function"]);
    assert!(requests.lock().unwrap().is_empty());

    for _ in 0..2 {
        let listing = sandbox.run(&annotate(format!("{liar} {url}/"))).stdout;
        assert!(
            listing.contains("leaf_inl(long n) { SPIN(n); }") && listing.contains("mul"),
            "{listing}"
        );
    }
    let ours =
        requests.lock().unwrap().iter().filter(|path| path.contains("0123456789abcdef")).count();
    assert_eq!(ours, 3, "each file is downloaded once");
}
