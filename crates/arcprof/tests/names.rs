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

#[test]
fn cpp_names_are_spelled_as_by_gnus_tools() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "for compiler in g++ clang++; do $compiler -w -std=c++17 -c $SRC/names/forms.cc -o $compiler.o; done
        { nm *.o; nm -D $(g++ -print-file-name=libstdc++.so); } | grep -o ' _Z[^.@]*' | tr -d ' ' >symbols",
    );
    let symbols = std::fs::read_to_string(sandbox.path("symbols")).unwrap();
    let expected = sandbox.run("c++filt --no-verbose <symbols").stdout;
    let known: Vec<_> = symbols.lines().zip(expected.lines()).filter(|(a, b)| a != b).collect();
    assert!(known.len() > 5000);
    for (symbol, name) in known {
        assert_eq!(arcprof_symbols::demangle(symbol), name, "{symbol}");
    }
}

#[test]
fn a_coroutine_is_named_and_annotated_by_its_body() {
    for (compiler, body) in
        [("g++", "net::serve(int).actor"), ("clang++", "net::serve(int).resume")]
    {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "{compiler} -std=c++20 -O2 -g $SRC/names/coroutine.cc -o prog; arcprof record -- ./prog"
        ));
        let report = sandbox.report("");
        assert!(report.own(body) > 0.5, "{:?}", names(&report));
        let annotation = sandbox.json("arcprof annotate serve --json");
        assert_eq!(annotation["function"], body);
        assert_eq!(annotation["samples"], report.row(body)["self_samples"]);
        if cfg!(target_arch = "x86_64") {
            // Here the part that starts it has a row too.
            sandbox.run("arcprof record --calls -- ./prog");
            assert_eq!(sandbox.json("arcprof annotate serve --json")["function"], body);
            assert!(sandbox.run("arcprof annotate 'net::serve(int)'").stderr.contains(body));
        }
    }
}

fn recorded_as(symbol: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O2 -DSYMBOL='\"{symbol}\"' $SRC/names/symbol.c -o prog; arcprof record -- ./prog"
    ));
    sandbox
}

#[test]
fn an_ocaml_function_has_its_source_name() {
    let sandbox = recorded_as("camlCalc__heavy_271");
    assert!(sandbox.report("").own("Calc.heavy_271") > 0.5);
    assert_eq!(sandbox.json("arcprof annotate heavy --json")["function"], "Calc.heavy_271");
}

#[test]
fn a_huge_name_is_cut_and_can_still_be_asked_for() {
    // `void big<T>()`, where `T` is `Pair<X, X>` nested 30 deep.
    let seconds: String =
        "123456789ABCDEFGHIJKLMNOPQRST".chars().map(|it| format!("S{it}_E")).collect();
    let sandbox = recorded_as(&format!("_Z3bigI4PairI{}iiE{seconds}Evv", "S0_I".repeat(29)));
    let annotation = sandbox.json("arcprof annotate big --json");
    let name = annotation["function"].as_str().unwrap();
    assert!(name.starts_with("void big<Pair<") && name.contains("[cut ") && name.len() < 200);
    assert!(sandbox.report("").own(name) > 0.5);
}

#[test]
fn instances_of_a_rust_generic_are_told_apart_and_still_paired() {
    if !has_tools(&["rustc"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(
        "rustc -O -g $SRC/names/generic.rs -o prog; arcprof record -o lines.data -- ./prog
        strip --strip-debug prog; arcprof record -o bare.data -- ./prog
        arcprof merge bare.data lines.data -o both.data",
    );
    let instances = ["generic::churn::<u32>", "generic::churn::<u8>"];
    let churns = |rows: &[serde_json::Value]| {
        let names = rows.iter().map(|row| row["name"].as_str().unwrap().to_owned());
        let mut names: Vec<_> = names.filter(|name| name.contains("::churn")).collect();
        names.sort();
        names
    };
    assert_eq!(churns(sandbox.report("lines.data").rows()), instances);
    assert_eq!(churns(sandbox.report("both.data").rows()), instances);
    let diff = sandbox.json("arcprof diff bare.data lines.data --json");
    assert_eq!(churns(diff["functions"].as_array().unwrap()), instances);
}

#[test]
fn generated_code_goes_by_its_functions_name() {
    let sandbox = Sandbox::new();
    let [slow, fast] = ["JS:~fib /app.js:3:12", "JS:*fib /app.js:3:12"];
    sandbox.run(&format!(
        "gcc -O2 $SRC/names/tiers.c -o prog
        arcprof record -- ./prog 'py::walk:/x.py' '{slow}' '{fast}' >map; xargs rm <map"
    ));
    let annotation = sandbox.json("arcprof annotate fib --json");
    assert_eq!(annotation["function"], fast);
    assert!(annotation["warnings"].to_string().contains(slow));
    assert_eq!(sandbox.json("arcprof annotate 'JS:~fib' --json")["function"], slow);
    let callers = sandbox.run("arcprof report --callers fib").stdout;
    assert!(callers.contains(slow) && callers.contains(fast), "{callers}");
    assert_eq!(sandbox.json("arcprof annotate walk --json")["function"], "py::walk:/x.py");
}
