//! `arcprof annotate`

mod support;

use serde_json::Value;
use support::*;

/// Records `prog`, which `compiler` builds from a copy of regions.c in a folder with an odd name.
fn recorded(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "mkdir 'my é'; cp $SRC/annotate/regions.c 'my é'; touch -d '1 hour ago' 'my é'/regions.c
         {compiler} -O2 -g 'my é'/regions.c -o prog; arcprof record -- ./prog"
    ));
    sandbox
}

fn sum(rows: &Value) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row["samples"].as_u64().unwrap()).sum()
}

#[test]
fn hot_regions_come_first_and_cold_ones_are_folded() {
    let sandbox = recorded("gcc");
    let source = sandbox.run("arcprof annotate work --source").stdout;
    assert!(source.find("hot loop").unwrap() < source.find("warm loop").unwrap(), "{source}");
    assert!(
        !source.contains("cold middle") && source.contains("folded") && !source.contains("mul")
    );

    let whole = sandbox.run("arcprof annotate work --source --all").stdout;
    assert!(
        ["warm loop", "cold middle", "hot loop"].map(|text| whole.find(text).unwrap()).is_sorted()
    );

    let assembly = sandbox.run("arcprof annotate work --asm").stdout;
    assert!(assembly.contains("mul") && assembly.contains("work+0x") && !assembly.contains("SPIN"));
    let both = sandbox.run("arcprof annotate work").stdout;
    assert!(both.contains("mul") && both.contains("regions.c:20  SPIN(3 * rounds)"), "{both}");

    let annotation = sandbox.json("arcprof annotate work --json");
    let samples = sandbox.report("").row("work")["self_samples"].as_u64().unwrap();
    assert_eq!((sum(&annotation["lines"]), sum(&annotation["instructions"])), (samples, samples));
    let hot =
        annotation["lines"].as_array().unwrap().iter().find(|line| line["line"] == 20).unwrap();
    assert_near(hot["samples"].as_f64().unwrap() / samples as f64, 0.75, 0.15);

    sandbox.fails("arcprof annotate wrok", 1, &["no function is named `wrok`", "\n  work"]);
    sandbox.fails("arcprof annotate work --source --asm", 2, &["cannot be used with"]);
    assert_eq!(sandbox.run("arcprof annotate work --all | head -c 4").stdout, "work");
}

#[test]
fn perf_data_is_annotated_from_perfs_copy_of_a_binary_that_is_gone() {
    if !has_tools(&["perf"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let annotation = sandbox.json(
        "export PERF_BUILDID_DIR=$PWD/cache; gcc -O2 -g $SRC/annotate/regions.c -o prog
         perf --buildid-dir $PWD/cache record -q -e cpu-clock:u -o perf.data ./prog; cp --remove-destination /bin/true prog
         arcprof annotate work perf.data --json",
    );
    let instructions = &annotation["instructions"];
    assert!(sum(instructions) > 0 && annotation["samples"] == sum(instructions));
    assert!(instructions.as_array().unwrap().iter().all(|it| it["text"].is_string()));
}

#[test]
fn call_sites_have_their_counts() {
    let sandbox = recorded("gcc -pg -O0 -fno-inline");
    sandbox.run("gcc -pg -O1 -g 'my é'/regions.c -o pg; ./pg");
    for input in ["arcprof.data", "gmon.out -x pg"] {
        let annotation = sandbox.json(&format!("arcprof annotate caller --json {input}"));
        let counted = |rows: &str, field: &str| -> Vec<(Value, u64)> {
            let rows = annotation[rows].as_array().unwrap().iter();
            rows.filter_map(|row| Some((row[field].clone(), row["calls"].as_u64()?))).collect()
        };
        assert_eq!(
            counted("lines", "line"),
            [(24.into(), 1200), (25.into(), 3), (26.into(), 1)],
            "{input}"
        );
        let targets = counted("instructions", "text").into_iter();
        let targets: Vec<_> = targets
            .map(|(text, _)| text.as_str().unwrap().rsplit(' ').next().unwrap().to_owned())
            .collect();
        assert_eq!(targets, ["often", "seldom", "often"]);
        let text = sandbox.run(&format!("arcprof annotate caller --source {input}")).stdout;
        assert!(
            text.lines().any(|line| line.contains("1,200") && line.ends_with("→ often")),
            "{text}"
        );
    }
}

#[test]
fn an_inlined_function_is_annotated_under_its_own_name() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/symbols/forms.c -o prog; arcprof record -- ./prog");
    assert!(
        sandbox
            .run("arcprof annotate hidden_hot --asm")
            .stdout
            .contains("forms.c:2 leaf_inl [inlined]")
    );
    let annotation = sandbox.json("arcprof annotate leaf_inl --json");
    assert_eq!(
        sandbox.report("--by inline").row("leaf_inl")["self_samples"],
        sum(&annotation["instructions"])
    );
    let instructions = annotation["instructions"].as_array().unwrap();
    assert!(
        instructions
            .iter()
            .all(|it| it["part"] == "hidden_hot" && it["line"] == 2 && it["text"].is_string())
    );
}

#[test]
fn a_changed_or_missing_binary_is_said_and_never_disassembled() {
    for compiler in ["gcc", "gcc -Wl,--build-id=none"] {
        let sandbox = recorded(compiler);
        sandbox.run(&format!("mv prog old; {compiler} -O0 -g 'my é'/regions.c -o prog"));
        let changed = sandbox.run("arcprof annotate work");
        assert!(changed.stderr.contains("mismatch") && changed.stderr.contains("has changed"));
        assert!(changed.stdout.contains("hot loop") && !changed.stdout.contains("mul"));
        sandbox.fails("arcprof annotate work --asm", 1, &["mismatch", "--force"]);
        assert!(sandbox.run("arcprof annotate work --asm --force").stderr.contains("mismatch"));

        sandbox.run("rm prog");
        assert!(sandbox.run("arcprof annotate work").stderr.contains("prog is missing"));
        let annotation = sandbox.json("arcprof annotate work --json");
        assert_eq!(annotation["samples"], sum(&annotation["instructions"]));
        assert!(sandbox.run("arcprof annotate work -x old").stdout.contains("mul"));
    }
}

#[test]
fn a_changed_or_missing_source_is_said() {
    let sandbox = recorded("gcc");
    assert!(!sandbox.run("arcprof annotate work").stderr.contains("source"));
    sandbox.run("mv 'my é' moved");
    let missing = sandbox.run("arcprof annotate work --source");
    assert!(
        missing.stderr.contains("regions.c is missing") && missing.stdout.contains("regions.c:")
    );

    let mapped = "arcprof annotate work --source-map \"$PWD/my é=moved\"";
    assert!(sandbox.run(mapped).stdout.contains("hot loop"));
    sandbox.run("sed -i '1i // new' moved/regions.c");
    assert!(sandbox.run(mapped).stderr.contains("may have changed"));
    sandbox.run("sed -i '5,$d' moved/regions.c");
    assert!(sandbox.run(mapped).stderr.contains("has changed"));
}

#[test]
fn a_checksum_tells_an_edit_from_a_new_checkout() {
    let sandbox = recorded("clang");
    let before = sandbox.run("arcprof annotate work");
    sandbox.run("sed -i 's/$/\\r/' 'my é'/regions.c");
    let after = sandbox.run("arcprof annotate work");
    assert_eq!((after.stdout, after.stderr), (before.stdout, before.stderr));

    sandbox.run("sed -i 's/hot loop/\\x1b[2J\\xff/' 'my é'/regions.c; touch -d '1 hour ago' 'my é'/regions.c");
    let edited = sandbox.run("arcprof annotate work");
    assert!(edited.stderr.contains("has changed") && !edited.stdout.contains("SPIN"));
    assert!(
        sandbox.run("arcprof annotate work --force").stdout.contains("/* \\u{1b}[2J\u{fffd} */")
    );
}

#[test]
fn other_architectures_are_disassembled_with_their_calls() {
    let Some(matrix) = shared("corpus/matrix") else { return };
    for (folder, call) in [
        ("i686", "call"),
        ("aarch64", "bl"),
        ("ppc64le", "bl"),
        ("ppc64-elfv1", "bl"),
        ("riscv64", "jal"),
        ("mingw64", "call"),
    ] {
        let folder = matrix.join(folder).display().to_string();
        let annotation = Sandbox::new()
            .json(&format!("arcprof annotate main --json {folder}/gmon.out -x {folder}/prog*"));
        let mut instructions = annotation["instructions"].as_array().unwrap().iter();
        let text = instructions.find(|it| it["calls"] == 20).unwrap()["text"].as_str().unwrap();
        assert!(text.starts_with(call) && text.contains(" static_helper"), "{folder}: {text}");
    }
}

#[test]
fn a_large_function_agrees_with_objdump_and_stays_short() {
    let Some(workloads) = workloads() else { return };
    let (sandbox, plain) = (Sandbox::new(), workloads.join("plain").display().to_string());
    sandbox.run(&format!("arcprof record -- {plain}/sqlite 100000"));
    let annotation = sandbox.json("arcprof annotate sqlite3VdbeExec --json");
    let instructions = annotation["instructions"].as_array().unwrap();
    let ours = instructions
        .iter()
        .filter(|it| it["part"].is_null())
        .map(|it| &it["address"].as_str().unwrap()[2..]);
    let dump = sandbox
        .run(&format!("objdump --no-show-raw-insn --disassemble=sqlite3VdbeExec {plain}/libsq.so"))
        .stdout;
    let theirs = dump.lines().filter_map(|line| Some(line.split_once(":\t")?.0.trim()));
    assert!(ours.eq(theirs));
    assert!(
        sandbox.run("arcprof annotate sqlite3VdbeExec --asm").stdout.lines().count()
            < instructions.len() / 10
    );
}
