//! Every command understands the same names.

mod support;

use support::*;

const GET: &str = "store::Box<long>::get[abi:v2](int) const";
const SPELLINGS: [&str; 5] =
    ["Box::get", "store::Box::get", "Box<long>::get", GET, "_ZNK5store3BoxIlE3getB2v2Ei"];

fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O1 -g -fno-ipa-sra $SRC/names/box.cc -o prog");
    sandbox
}

fn names(report: &Report) -> Vec<&str> {
    report.rows().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn step_and_the_views_take_each_spelling() {
    let sandbox = built();
    sandbox.run("arcprof step --module prog -o all.data -- ./prog");
    for name in SPELLINGS {
        sandbox.run(&format!("arcprof step --function '{name}' -- ./prog"));
        let stepped = sandbox.report("");
        assert_eq!(stepped.calls(GET), Some(3), "{name}");
        assert!(stepped.find("store::MailBox::get(int) const").is_none(), "{name}");
        sandbox.run("arcprof diff arcprof.data arcprof.data --fail-above 1");

        let callers = sandbox.run(&format!("arcprof report all.data --callers '{name}'")).stdout;
        let titles: Vec<_> = callers.lines().filter(|line| line.ends_with(" in prog")).collect();
        assert_eq!(titles, [format!("{GET} in prog")], "{name}");
        let annotation = sandbox.json(&format!("arcprof annotate '{name}' all.data --json"));
        assert_eq!(annotation["function"], GET, "{name}");
    }
}

#[test]
fn filters_take_a_name_as_well_as_a_regular_expression() {
    let sandbox = built();
    sandbox.run("arcprof step --module prog -- ./prog");
    for name in ["store::Box::get", "Box<long>::get", GET] {
        let focused = sandbox.report(&format!("--focus '{name}'"));
        assert_eq!(focused.own(GET), 1.0, "{name}: {:?}", names(&focused));
        assert_eq!(sandbox.report(&format!("--ignore '{name}'")).own(GET), 0.0, "{name}");
        let folded = format!("arcprof export --format folded -o - --focus '{name}'");
        assert_eq!(sandbox.run(&folded).stdout.lines().count(), 1, "{name}");
    }
    let top = sandbox.run("arcprof top --batch --filter store::Box::get -- ./prog 2 3").stdout;
    assert!(top.contains(GET) && !top.contains("MailBox"), "{top}");
}

#[test]
fn probe_takes_each_spelling() {
    let sandbox = built();
    for name in SPELLINGS {
        let definitions = sandbox.run(&format!("arcprof probe -x prog -D '\"{name}\"'")).stdout;
        assert_eq!(definitions.lines().count(), 1, "{name}: {definitions}");
        assert!(definitions.starts_with("p:probe_prog/get "), "{name}: {definitions}");
    }
}

#[test]
fn a_glob_means_every_function_that_fits() {
    let sandbox = built();
    sandbox.run("arcprof step --function '*Box::get' -- ./prog");
    let report = sandbox.report("");
    let calls = [GET, "store::MailBox::get(int) const"].map(|name| report.calls(name));
    assert_eq!(calls, [Some(3), Some(1)]);
    sandbox.fails("arcprof annotate '*Box::get'", 1, &["ambiguous", "these 2 functions"]);
    sandbox.fails("arcprof report --callers Box::gett", 1, &["nearest names", GET]);
}
