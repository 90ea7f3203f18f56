//! The commands that the README and the manual's walk-throughs show, run as they stand.

mod support;

use std::path::Path;

use support::*;

/// Runs a page's `sh` blocks and the prompted lines of its `console` blocks in one shell, and
/// returns what each command printed.
fn run_page(sandbox: &Sandbox, page: &str) -> Vec<(String, String)> {
    // One runs this test, and `scripts/check-install` covers the others.
    const LEFT_OUT: [&str; 3] = ["scripts/test", "scripts/package", "cargo install"];
    let text = std::fs::read_to_string(root().join(page)).unwrap();
    let mut commands = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", lines) => commands.extend(lines.lines()),
            ("console", lines) => {
                commands.extend(lines.lines().filter_map(|it| it.strip_prefix("$ ")))
            }
            _ => {}
        }
    }
    commands.retain(|command| !LEFT_OUT.iter().any(|start| command.starts_with(start)));
    let script: String =
        commands.iter().map(|command| format!("printf '\\0'; {command}\n")).collect();
    let setting = r#"cp -r "$ROOT/examples" .; export ARCPROF=arcprof BROWSER=true TMPDIR=$PWD
        exec 2>&1; unset CARGO_TARGET_DIR RUSTFLAGS; set +o pipefail; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT"#;
    let printed = sandbox.run(&format!("{setting}\n{script}")).stdout;
    let printed = printed.split('\0').skip(1).map(str::to_owned);
    commands.into_iter().map(str::to_owned).zip(printed).collect()
}

#[track_caller]
fn assert_prints(outputs: &[(String, String)], start: &str, words: &[&str]) {
    let (_, printed) = outputs.iter().find(|(command, _)| command.starts_with(start)).expect(start);
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(printed.lines().any(has_all), "no line of `{start}` has {words:?}:\n{printed}");
}

#[test]
fn the_readme_works() {
    let outputs = run_page(&Sandbox::new(), "README.md");
    assert_prints(&outputs, "arcprof record --calls", &["30,000", "render_page"]);
    assert_prints(&outputs, "arcprof report --slower-than", &["%", "scan_table"]);
    assert_prints(&outputs, "arcprof view", &["/report.html"]);
    assert_prints(&outputs, "examples/run", &["2,000,000", "libwords.so", "edit_distance"]);
}

#[test]
fn the_slow_line_of_the_spelling_checker_is_found() {
    let outputs = run_page(&Sandbox::new(), "docs/slow-overall.md");
    assert_prints(&outputs, "arcprof report --callers", &["2,000,000", "nearest_word"]);
    assert_prints(&outputs, "arcprof annotate", &["%", "row[j] = least("]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_leak_and_the_holder_of_the_lock_are_found() {
    let outputs = run_page(&Sandbox::new(), "docs/memory.md");
    assert_prints(&outputs, "arcprof report --event leaked", &["200,000", "remember_user"]);
    let outputs = run_page(&Sandbox::new(), "docs/waiting.md");
    assert_prints(&outputs, "arcprof report --event lock-held", &["%", "save_table"]);
}

#[test]
fn getting_started_works_for_cmake_fortran_and_rust() {
    if !has_tools(&["cmake", "make", "gfortran", "cargo"]) {
        return;
    }
    let outputs = run_page(&Sandbox::new(), "docs/getting-started.md");
    assert_prints(&outputs, "arcprof report --callers split", &["300,000", "wordcount", "main"]);
    assert_prints(&outputs, "arcprof annotate count", &["counts[word]++"]);
    assert_prints(&outputs, "arcprof report --callers relax", &["2,000", "MAIN__"]);
    assert_prints(&outputs, "arcprof annotate relax", &["%", "new(i, j) = "]);
    assert_prints(&outputs, "arcprof doctor target", &["ok", "record --calls"]);
    assert_prints(&outputs, "arcprof report --by inline", &["is_multiple_of [inlined]"]);
    assert_prints(&outputs, "arcprof annotate is_prime", &["%", "divisors.all("]);
    assert_prints(&outputs, "arcprof report --callers is_prime", &["1,999,998", "primes::main"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_slow_requests_of_redis_are_found() {
    if !has_tools(&["redis-server"]) {
        return;
    }
    let outputs = run_page(&Sandbox::new(), "docs/slow-requests.md");
    assert_prints(&outputs, "arcprof probe --by", &["ms", "command=keys"]);
    assert_prints(&outputs, "arcprof probe --by", &["command=get"]);
    assert_prints(&outputs, "arcprof probe --slower-than", &["client=", r#"first="user:*""#]);
    assert_prints(&outputs, "arcprof report --slower-than", &["redis-server", "keysCommand"]);
    assert_prints(&outputs, "arcprof report --by", &["%", "command=keys"]);
}

#[test]
fn a_view_by_line_says_how_to_get_lines() {
    let sandbox = Sandbox::new();
    sandbox.run(r#"cc -O2 "$ROOT"/examples/{spell,words}.c -o spell; arcprof record -- ./spell"#);
    let advice = "! Samples without lines: spell (";
    assert!(sandbox.run("arcprof report --by line").stdout.contains(advice));
    assert!(!sandbox.run("arcprof report").stdout.contains(advice));
}

#[test]
fn stepping_a_cxx_function_counts_it_and_not_its_stub() {
    let sandbox = Sandbox::new();
    sandbox.run(
        r#"c++ -O1 -fPIC -shared "$ROOT/examples/cmake/text.cc" -o libtext.so
        c++ -O1 "$ROOT/examples/cmake/main.cc" ./libtext.so -o wordcount
        arcprof step --function count -- ./wordcount"#,
    );
    let report = sandbox.report("");
    let row = &report.rows()[0];
    assert_eq!(
        (row["module"].as_str(), row["calls"].as_u64()),
        (Some("libtext.so"), Some(300_000))
    );
}

#[test]
fn the_manual_has_no_broken_link_and_no_unlisted_page() {
    let pages = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<_> =
        pages.filter(|path| path.extension().is_some_and(|it| it == "md")).collect();
    let readme = root().join("README.md");
    let links = |page: &Path| -> Vec<_> {
        let text = std::fs::read_to_string(page).unwrap();
        let targets = text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        targets.filter(|it| !it.contains(':')).map(|it| page.parent().unwrap().join(it)).collect()
    };
    for page in &pages {
        assert!(links(&readme).contains(page), "the README does not list {page:?}");
    }
    for page in pages.iter().chain([&readme]) {
        links(page).iter().for_each(|link| assert!(link.exists(), "{page:?} links to {link:?}"));
    }
}
