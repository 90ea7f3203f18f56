//! The HTML report in a browser, and `arcprof view`.

use arcprof_profile::formats::native;

use crate::fixture::*;
use crate::server::server;
use crate::support::{has_tools, workloads};

fn drive_pages(browser: &str) {
    if !has_tools(&[browser, "node24"]) || !has_npm_packages() {
        return;
    }
    let sandbox = with_gmon();
    Recipe { command: "prog HOSTILE", ..KNOWN }.save(&sandbox, "known");
    sandbox.write("server.data", native::write(&server()).unwrap());
    sandbox.write("hostile", hostile_printed());
    sandbox.run(&format!(
        "seq -f 'statement %g;' 70 > server.c
        arcprof export --format html -o server.html server.data
        arcprof export --format html -o known.html known
        arcprof export --format flamegraph -o known.svg known
        arcprof export --format html -o empty.html known --focus nothing
        arcprof export --format html -o gmon.html gmon.out -x prog
        node24 $SRC/export/page.js {browser}"
    ));
}

#[test]
fn the_page_works_in_chromium() {
    drive_pages("chromium");
}

#[test]
fn the_page_works_in_firefox() {
    drive_pages("firefox-esr");
}

#[test]
fn a_page_opens_with_waiting_time_unless_an_event_is_named() {
    let sandbox = known();
    sandbox.write("arcprof.data", native::write(&server()).unwrap());
    let page = |flag| sandbox.run(&format!("arcprof export --format html -o - {flag}")).stdout;
    assert!(page("").contains(r#""first_event":2"#));
    assert!(page("--event cpu-clock").contains(r#""first_event":0"#));
}

#[test]
fn a_flag_leaves_the_source_out() {
    let sandbox = with_gmon();
    let page = |flag| {
        sandbox.run(&format!("arcprof export --format html -o - gmon.out -x prog {flag}")).stdout
    };
    assert!(page("").contains("hot line"));
    assert!(!page("--no-source").contains("hot line") && page("--no-source").contains("calls.c:7"));
}

#[test]
fn view_hands_a_private_page_to_the_browser() {
    let sandbox = known();
    let path =
        sandbox.run("TMPDIR=$PWD BROWSER='missing-browser:cp %s opened.html' arcprof view").stdout;
    sandbox.run(&format!(
        "cmp opened.html {path} arcprof export --format html -o - | cmp opened.html"
    ));
    assert_eq!(sandbox.run("stat -c %a arcprof-view-*").stdout, "700\n");
    let alone =
        sandbox.run("program=$(command -v arcprof); BROWSER= PATH= $program view -o kept.html");
    assert!(
        alone.stdout.ends_with("/kept.html\n") && alone.stderr.contains("no browser"),
        "{alone:?}"
    );
}

#[test]
fn the_page_of_sqlite_is_small_and_has_its_source() {
    let Some(workloads) = workloads() else { return };
    let script = format!(
        "arcprof record -- {}/pg/sqlite 150000 >&2; arcprof export --format html -o -",
        workloads.display()
    );
    let page = known().run(&script).stdout;
    assert!(page.len() < 3_000_000, "{} bytes", page.len());
    assert!(page.contains("sqlite3VdbeExec") && page.contains("pCur->"));
}
