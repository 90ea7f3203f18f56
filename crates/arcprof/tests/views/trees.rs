//! Trees in both directions, paths of callers, folded recursion, orders and short names.

use serde_json::Value;

use crate::fixture::known;
use crate::support::Sandbox;

fn with_stacks(folded: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("arcprof.data", folded);
    sandbox
}

/// Each node as its indented name and its total.
fn nodes(list: &Value) -> Vec<String> {
    let node = |it: &Value| {
        let (indent, name) = (it["depth"].as_u64().unwrap() as usize, it["name"].as_str().unwrap());
        format!("{:indent$}{name} {}", "", it["total_samples"])
    };
    list.as_array().unwrap().iter().map(node).collect()
}

/// Each row of the table whose names stand under `heading`, as its indented name and first share.
fn rows(sandbox: &Sandbox, options: &str, heading: &str) -> Vec<String> {
    let text = sandbox.run(&format!("arcprof report {options}")).stdout;
    let mut lines = text.lines().skip_while(|line| !line.ends_with(heading));
    let column = lines.next().expect(&text).len() - heading.len();
    let share = |line: &str| {
        Some(line.split_whitespace().next().filter(|it| it.ends_with('%'))?.to_owned())
    };
    lines.map_while(|line| Some(format!("{1} {0}", share(line)?, &line[column..]))).collect()
}

const ALLOCATING: &str = "main;load;operator new;malloc 600\nmain;draw;operator new;malloc 290\n\
    main;draw;malloc;brk 100\nmain;rare;operator new;malloc 10\nmain;draw 1000\n";

#[test]
fn the_inverted_tree_shares_out_self_time_among_callers() {
    let sandbox = with_stacks(ALLOCATING);
    let expected =
        ["draw 1000", " main 1000", "malloc 900", " operator new 900", "brk 100", " malloc 100"];
    assert_eq!(nodes(&sandbox.report("--tree --inverted --depth 2").0["tree"]), expected);
    assert_eq!(
        rows(&sandbox, "--tree --inverted --min-percent 10", "Function, then its callers"),
        [
            "draw 50.0%",
            " main 50.0%",
            "malloc 45.0%",
            " operator new 45.0%",
            "  load 30.0%",
            "   main 30.0%",
            "  draw 14.5%",
            "   main 14.5%"
        ]
    );
    let cut = sandbox.run("arcprof report --inverted --depth 1 --min-percent 10 -n 1").stdout;
    assert!(["1 more row", "--min-percent", "--depth"].iter().all(|it| cut.contains(it)), "{cut}");
}

#[test]
fn callers_lead_past_a_wrapper() {
    let sandbox = with_stacks(ALLOCATING);
    assert_eq!(
        rows(&sandbox, "--callers malloc --depth 2", "Callers, then theirs"),
        ["operator new 90.0%", " load 60.0%", " draw 29.0%", "draw 10.0%", " main 10.0%"]
    );
    assert!(
        rows(&sandbox, "--callers malloc", "Callers, then theirs").contains(&"  main 60.0%".into())
    );
    assert!(!sandbox.run("arcprof report --callers malloc --depth 1").stdout.contains("load"));
    let report = sandbox.report("--callers malloc --depth 2").0;
    assert_eq!(
        nodes(&report["caller_paths"]),
        [
            "malloc 1000",
            " operator new 900",
            "  load 600",
            "  draw 290",
            "  rare 10",
            " draw 100",
            "  main 100"
        ]
    );
    assert_eq!(report["callers"].as_array().unwrap().len(), 2);
}

#[test]
fn recursion_is_folded_and_every_function_keeps_its_time() {
    let mut folded = String::new();
    for depth in 1..=100 {
        folded += &format!("main{};leaf 2\n", ";walk".repeat(depth));
        folded += &format!("main{0} 1\nmain{0};even 1\n", ";even;odd".repeat(depth));
    }
    let sandbox = with_stacks(&folded);
    assert_eq!(
        rows(&sandbox, "--tree --sort name", "Function"),
        [
            "main 100.0%",
            " even 50.0%",
            "  odd [recursive] 50.0%",
            "   even [recursive] 25.0%",
            " walk [recursive] 50.0%",
            "  leaf 50.0%"
        ]
    );
    let tree = |options| nodes(&sandbox.report(options).0["tree"]);
    assert_eq!(tree("--tree --recursion fold").len(), 6);
    assert_eq!(tree("--tree").len(), 1 + 200 + 201);
    assert_eq!(tree("--inverted")[..3], ["leaf 200", " walk 200", "  main 200"]);
    assert_eq!(tree("--inverted --recursion keep")[..3], ["leaf 200", " walk 200", "  walk 198"]);
    assert_eq!(rows(&sandbox, "--tree --recursion keep --min-percent 0", "Function").len(), 402);
    let paths = sandbox.report("--callers walk").0;
    assert_eq!(nodes(&paths["caller_paths"]), ["walk 200", " main 200"]);
    assert_eq!(paths["caller_paths"][0]["is_recursive"], true);
}

#[test]
fn inlined_frames_are_marked_where_they_are_inlined() {
    let sandbox = Sandbox::new();
    let stacks = [(0, "main|a+step|work", 300), (0, "main|b|step|work", 100)];
    crate::fixture::Recipe { stacks: &stacks, ..crate::fixture::EMPTY }
        .save(&sandbox, "arcprof.data");
    assert!(sandbox.run("arcprof report --tree").stdout.contains("see --inline"));
    let tree = rows(&sandbox, "--tree --inline", "Function");
    assert_eq!((&*tree[2], &*tree[5]), ("  step [inlined] 75.0%", "  step 25.0%"));
    assert_eq!(
        rows(&sandbox, "--callers work --inline --depth 2", "Callers, then theirs"),
        ["step [also inlined] 100.0%", " a 75.0%", " b 25.0%"]
    );
    let tree = &sandbox.report("--tree --inline").0["tree"];
    assert_eq!([&tree[2]["is_inlined"], &tree[5]["is_inlined"]], [true, false]);
}

#[test]
fn rows_are_sorted_by_any_column_before_they_are_cut() {
    let sandbox = known();
    for (key, first) in [
        ("self", ["work", "draw"]),
        ("total", ["main", "work"]),
        ("calls", ["work", "<"]),
        ("name", ["<", "draw"]),
    ] {
        let (json, text) = (
            sandbox.report(&format!("--sort {key}")),
            rows(&sandbox, &format!("--sort {key} -n 2"), "Function"),
        );
        for (position, start) in first.into_iter().enumerate() {
            assert!(json.rows()[position]["name"].as_str().unwrap().starts_with(start), "{key}");
            assert!(text[position].starts_with(start), "{key}: {text:?}");
        }
    }
    assert_eq!(rows(&sandbox, "--tree", "Function")[1], " parse 40.0%");
    assert_eq!(rows(&sandbox, "--tree --sort self", "Function")[1], " draw 35.0%");
}

#[test]
fn names_are_short_only_on_request() {
    let long = "long ns::Table<std::pair<int, long> >::operator[]<char>(std::string const&) const";
    let short = "ns::Table<…>::operator[]<…>(…) const";
    let sandbox = with_stacks(&format!("main;{long};leaf 5\n"));
    for view in ["", "--tree", "--inverted", "--callers leaf"] {
        assert!(sandbox.run(&format!("arcprof report {view}")).stdout.contains(long));
        let text = sandbox.run(&format!("arcprof report {view} --short-names")).stdout;
        assert!(text.contains(&format!(" {short}")) && !text.contains("long ns"), "{text}");
    }
    let report = sandbox.report("--tree --short-names");
    assert_eq!([&report.row(long)["short_name"], &report.0["tree"][1]["short_name"]], [short; 2]);
}
