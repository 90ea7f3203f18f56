//! One estimate serves every view of a gmon file, on an interpreter that is one large cycle.

use serde_json::Value;

use crate::support::{Sandbox, assert_near, has_tools, workloads};

const MEMBER: &str = "luaD_callnoyield";
const CYCLE: &str = "<cycle 1>";

/// The numbers before each `%`.
fn percentages(text: &str) -> Vec<f64> {
    let number = |before: &str| before.rsplit([' ', '~', '(', '\n']).next()?.parse().ok();
    text.rsplit_once('%').map_or("", |it| it.0).split('%').filter_map(number).collect()
}

#[test]
fn every_view_gives_a_cycle_and_its_members_the_same_totals() {
    let Some(workloads) = workloads() else { return };
    if !has_tools(&["callgrind_annotate"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "cp {}/pg/lua-one lua; ./lua <(echo 'local t = {{}}
            for i = 1, 150000 do t[i] = tostring(i * 7919 % 100003) end
            table.sort(t, function(a, b) return a < b end)') 0",
        workloads.display()
    ));
    let text = |command: &str| sandbox.run(&format!("arcprof {command} gmon.out -x lua")).stdout;
    let report = sandbox.report("gmon.out -x lua --tree");
    let all = report.summary("sampled_seconds");
    let share = |row: &Value| 100.0 * row["total_seconds"].as_f64().unwrap() / all;
    assert_eq!(report.row(MEMBER)["cycle"], 1);
    assert!(share(report.row(CYCLE)) > 50.0 && share(report.row(MEMBER)) < 50.0);

    let again = [
        sandbox.report("gmon.out -x lua --by inline"),
        sandbox.report("<(arcprof export --format pprof -o - gmon.out -x lua)"),
    ];
    let diff = sandbox.json("arcprof diff gmon.out gmon.out -x lua --json");
    let (flame, dot) = (text("export --format flamegraph -o -"), text("export --format dot -o -"));
    let inclusive = sandbox.run(
        "arcprof export --format callgrind -o cg gmon.out -x lua
        callgrind_annotate --inclusive=yes --auto=no --threshold=100 --show=Nanoseconds cg",
    );
    let members = report.rows().iter().filter(|row| row["cycle"] == 1 && share(row) > 3.0);
    let members = members.map(|row| row["name"].as_str().unwrap());
    for name in members.chain([CYCLE, MEMBER, "main"]) {
        let expected = share(report.row(name));
        let agrees = |found: f64| assert_near(found, expected, 0.2);
        let named = |rows: &Value| -> Vec<Value> {
            rows.as_array().unwrap().iter().filter(|row| row["name"] == name).cloned().collect()
        };
        agrees(named(&report.0["tree"]).iter().map(share).sum());
        agrees(share(again[1].row(name)));
        assert!(share(again[0].row(name)) >= expected - 0.01);
        agrees(100.0 * named(&diff["functions"])[0]["total"]["new"].as_f64().unwrap() / all);

        let callers = text(&format!("report --callers '{name}'"));
        assert!(percentages(&callers).iter().all(|&share| share <= 100.0), "{callers}");
        agrees(percentages(callers.lines().find(|it| it.starts_with("self ")).unwrap())[1]);

        let title = format!("<title>{}: ", name.replace('<', "&lt;").replace('>', "&gt;"));
        let frames = flame.split("<svg class=\"frame").filter(|frame| frame.contains(&title));
        let widths = frames.map(|frame| frame.split("width=\"").nth(1).unwrap());
        agrees(widths.map(|width| percentages(width)[0]).sum());
        if expected > 3.0 {
            let node = dot.lines().find(|line| line.contains(&format!("label=\"{name}\\n")));
            agrees(percentages(node.unwrap())[1]);
            let line = inclusive.stdout.lines().find(|line| line.contains(&format!(":{name} ")));
            agrees(percentages(line.unwrap())[0]);
        }
    }
    assert!(text("report").contains(&format!("{MEMBER} {CYCLE}")));
    assert!(text(&format!("report --callers {MEMBER}")).contains("--callers 'cycle 1'"));
    assert!(text("report --callers 'cycle 1'").contains(MEMBER));
}
