//! Each export, read by the tool that it is for.

use serde_json::{Value, json};

use crate::fixture::*;
use crate::support::{Sandbox, has_tools};

/// The words of the line that ends with `ending`.
#[track_caller]
fn words<'a>(text: &'a str, ending: &str) -> Vec<&'a str> {
    let line = text.lines().find(|line| line.trim_end().ends_with(ending));
    line.unwrap_or_else(|| panic!("no `{ending}` in:\n{text}")).split_whitespace().collect()
}

#[test]
fn pprof_finds_time_calls_labels_and_build_ids() {
    if !has_tools(&["go"]) {
        return;
    }
    let sandbox = known();
    sandbox.run("arcprof export --format pprof --label 'site=a=b é' --label rank=3 -o p.gz");
    // Go keeps the compiled tool in the user's cache.
    let pprof = |options: &str| {
        sandbox
            .run(&format!("env -u XDG_CACHE_HOME go tool pprof -nodefraction=0 {options} p.gz"))
            .stdout
    };

    let time = pprof("-top -noinlines -unit=ms");
    assert!(time.contains("of 1000ms total") && time.contains("Build ID: abcdef01"), "{time}");
    let work = words(&time, " work");
    assert_eq!([work[0], work[3]], ["600ms", "700ms"]);
    assert!(time.contains(HOSTILE), "{time}");
    assert_eq!(words(&pprof("-top -sample_index=samples"), "step (inline)")[0], "100");
    assert_eq!(words(&pprof("-top -sample_index=calls"), " work")[0], "5000000007");
    let second = pprof("-top -unit=ms -tagfocus=thread=second");
    assert_eq!(words(&second, " work")[0], "200ms");
    let tags = pprof("-tags -sample_index=samples");
    assert_eq!(
        [words(&tags, ": a=b é")[0], words(&tags, ": 3")[0]].map(|n| n.parse()),
        [Ok(1000.0), Ok(1000.0)]
    );

    sandbox.run("env -u XDG_CACHE_HOME go tool pprof -proto -output twice.gz p.gz p.gz");
    let twice = sandbox.report("twice.gz");
    assert_eq!((twice.summary("samples"), twice.own("work")), (2000.0, 0.6));
    assert_eq!(twice.arc("draw", "work"), Some(6));
}

#[test]
fn callgrind_annotate_finds_own_and_total_time_and_calls() {
    if !has_tools(&["callgrind_annotate"]) {
        return;
    }
    let sandbox = known();
    sandbox.run("arcprof export --format callgrind -o out");
    let annotate = |options: &str| {
        let outcome =
            sandbox.run(&format!("callgrind_annotate --auto=no --threshold=100 {options} out"));
        assert_eq!(outcome.stderr, "");
        outcome.stdout.replace(" [/nowhere/prog]", "")
    };
    let own = annotate("");
    assert_eq!(words(&own, "PROGRAM TOTALS")[..3], ["1,000", "(100.0%)", "1,000,000,000"]);
    assert_eq!(
        [":work", ":draw", &format!(".c:{}", hostile_printed())].map(|name| words(&own, name)[0]),
        ["600", "250", "50"]
    );
    let total = annotate("--inclusive=yes");
    assert_eq!(
        [":work", ":main", ":worker"].map(|name| words(&total, name)[0]),
        ["700", "800", "200"]
    );
    assert_eq!(words(&annotate("--tree=caller"), ":parse (5,000,000,000x)")[0], "400");
}

#[test]
fn graphviz_draws_the_figures_and_keeps_names_as_text() {
    if !has_tools(&["dot"]) {
        return;
    }
    let sandbox = known();
    let texts = |options: &str| {
        let outcome = sandbox.run(&format!("arcprof export --format dot -o - {options} | dot -Tsvg | python3 $SRC/export/svg_texts.py"));
        assert_eq!(outcome.stderr, "");
        serde_json::from_str::<Vec<String>>(&outcome.stdout).unwrap().join("\n")
    };
    let whole = texts("");
    assert!(
        whole
            .contains("work\nprog\nself 600 ms (60.0%)\ntotal 700 ms (70.0%)\n5,000,000,007 calls"),
        "{whole}"
    );
    assert!(
        whole.contains("400 ms (40.0%)\n5,000,000,000 calls") && whole.contains("Sampled 1.00 s"),
        "{whole}"
    );
    assert!(whole.contains(&format!("prog {}", hostile_printed())), "{whole}");

    // Without `parse`, the time that `main` passes through it still reaches `work`.
    let pruned = sandbox.run("arcprof export --format dot -o - --max-nodes 3").stdout;
    assert!(pruned.contains("Showing 3 of 7") && !pruned.contains("parse"), "{pruned}");
    assert!(
        pruned.lines().any(|line| line.contains("400 ms") && line.contains("dashed")),
        "{pruned}"
    );
}

#[test]
fn speedscope_shows_each_thread() {
    if !has_tools(&["chromium", "node24"]) || !has_npm_packages() {
        return;
    }
    let sandbox = known();
    let threads = sandbox.json(
        "arcprof export --format speedscope -o s.json && node24 $SRC/export/speedscope.js s.json 2",
    );
    assert_eq!(threads[0]["main"], json!(["800.00ms (100%)", "0.00ns (<0.01%)"]));
    assert_eq!(threads[0]["work"], json!(["500.00ms (63%)", "400.00ms (50%)"]));
    assert_eq!(threads[0][HOSTILE][1], "50.00ms (6.3%)");
    assert_eq!(threads[1]["work"][0], "200.00ms (100%)");
}

/// What the Firefox Profiler says of the file as a whole, and then to each question.
pub fn firefox_answers(sandbox: &Sandbox, file: &str, questions: &str) -> Vec<Value> {
    // `load` gives up on its daemon after half a second, which goes on loading all the same.
    let start = r#"
        export PROFILER_CLI_SESSION_DIR=$PWD/pq
        pq() { node24 "$ROOT/node_modules/.bin/profiler-cli" "$@"; }
        trap 'pq stop test >&2' EXIT
        pq load "$file" --session test >&2 || true
        until pq profile info --json --session test >info 2>&1; do [ $SECONDS -lt 120 ] || { cat info >&2; exit 1; }; done
        cat info"#;
    let printed = sandbox.run(&format!("file={file}{start}\n{questions}")).stdout;
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

#[test]
fn the_firefox_profiler_shows_each_threads_timeline() {
    if !has_tools(&["node24"]) || !has_npm_packages() {
        return;
    }
    let sandbox = known();
    sandbox.run("arcprof export --format firefox -o f.json");
    let questions = "
        pq thread functions --json --session test --thread t-0
        pq thread functions --json --session test --thread t-1
        pq zoom push 0.4005,0.5005 --session test >&2
        pq thread functions --json --session test --thread t-0";
    let answers = firefox_answers(&sandbox, "f.json", questions);
    let samples = |answer: usize, name: &str| {
        let row = answers[answer]["functions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == name)?;
        row["selfSamples"].as_u64().zip(row["totalSamples"].as_u64())
    };
    assert_eq!(answers[0]["threadCount"], 2);
    let first = ["main", "work", "step", HOSTILE].map(|name| samples(1, name).unwrap());
    assert_eq!(first, [(0, 800), (300, 500), (100, 100), (50, 50)]);
    assert_eq!(samples(2, "work"), Some((200, 200)));
    // From 400 to 500 ms, the first thread was in `leaf`.
    assert!(samples(3, "leaf").is_some_and(|(own, _)| own >= 99) && samples(3, HOSTILE).is_none());
}

#[test]
fn folded_stacks_have_a_line_each() {
    let sandbox = known();
    let hostile = hostile_printed().replace(';', "；");
    assert_eq!(
        sandbox.run("arcprof export --format folded -o -").stdout,
        format!(
            "main;{hostile} 50\nmain;draw 250\nmain;draw;work;work;leaf 100\nmain;parse;work 400\nworker;work 200\n"
        )
    );
    let detailed = sandbox.run("arcprof export --format folded --inline --by-thread -o -").stdout;
    assert!(detailed.contains("\nfirst (100);main;parse;work;step_[i] 100\n"), "{detailed}");
}

#[test]
fn the_flame_graph_is_well_formed_and_marks_estimates() {
    let texts = "arcprof export --format flamegraph -o - $INPUT | python3 $SRC/export/svg_texts.py";
    let measured: Vec<String> = serde_json::from_value(known().json(texts)).unwrap();
    assert!(measured.contains(&"all: 1.00 s (100.0%), 1,000 samples".into()), "{measured:?}");
    assert!(
        measured.contains(&format!("{}: 50.0 ms (5.0%), 50 samples", hostile_printed())),
        "{measured:?}"
    );

    let estimated = with_gmon().run(&texts.replace("$INPUT", "gmon.out -x prog")).stdout;
    assert!(
        estimated.contains("\"often: ~") && estimated.contains("estimated from call counts"),
        "{estimated}"
    );
}

#[test]
fn gprof_reads_the_gmon_export() {
    if !has_tools(&["gprof"]) {
        return;
    }
    let sandbox = with_gmon();
    sandbox.run("arcprof merge -o twice.data gmon.out gmon.out -x prog && arcprof export --format gmon -o out twice.data");
    assert_eq!(words(&sandbox.run("gprof -b -p prog out").stdout, " work")[3], "80");
    sandbox.fails(
        "arcprof export --format gmon -o out twice.data --module libno.so",
        1,
        &["libno.so", "among: prog"],
    );
}

#[test]
fn a_profile_without_samples_exports_in_every_format() {
    let sandbox = known();
    for format in [
        "html",
        "flamegraph",
        "pprof",
        "firefox",
        "speedscope",
        "callgrind",
        "folded",
        "perf-script",
        "dot",
        "gmon",
    ] {
        sandbox.run(&format!(
            "arcprof export --format {format} --focus nothing -o {format} && test -e {format}"
        ));
    }
}

#[test]
fn wrong_usage_and_a_destructive_output_are_refused() {
    let sandbox = known();
    sandbox.fails("arcprof export --format pprof -o p --label nokey", 2, &["KEY=VALUE"]);
    sandbox.fails("arcprof export --format folded -o p --label a=b", 2, &["--format pprof"]);
    sandbox.fails("arcprof export --format folded -o ./arcprof.data", 1, &["one of the inputs"]);
    assert_eq!(sandbox.report("").summary("samples"), 1000.0);
}
