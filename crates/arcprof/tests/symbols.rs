//! Every sample gets the name of the code that it was in.

mod support;

mod symbols {
    mod go;
    mod kernel;
    mod stubs;
}

use support::*;

/// Builds `prog` with `command` and records it.
fn recorded(command: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{command} -o prog && arcprof record -- ./prog"));
    sandbox
}

#[track_caller]
fn assert_sampled(report: &Report, names: &[&str]) {
    for name in names {
        assert!(report.row(name)["self_samples"].as_u64() > Some(0), "{name} has no samples");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn symbols_without_a_size_are_reported_and_annotated_from_their_first_instruction() {
    let sandbox = recorded("gcc -O2 -g $SRC/symbols/bare.{c,S}");
    sandbox.run("gcc -O2 -g -pg $SRC/symbols/bare.{c,S} -o pg && ./pg");
    for input in ["arcprof.data", "gmon.out -x pg"] {
        let report = sandbox.report(input);
        assert_sampled(&report, &["bare_hot", "bare_notype", "sized"]);
        assert!(report.find("inner_label").is_none() && report.own("never_run") == 0.0, "{input}");

        let annotation = sandbox.json(&format!("arcprof annotate --json bare_hot {input}"));
        let instructions = annotation["instructions"].as_array().unwrap();
        let column = |name: &str| {
            instructions.iter().map(|it| it[name].as_u64().unwrap()).collect::<Vec<_>>()
        };
        let samples = column("samples");
        assert_eq!(column("offset"), [0, 2, 6, 9, 11]);
        assert!(samples[0] > 0 && samples[1..].iter().sum::<u64>() > 0, "{input}: {samples:?}");
        assert_eq!(report.row("bare_hot")["self_samples"], samples.iter().sum::<u64>());
    }
    let unsampled = sandbox.json("arcprof annotate --json never_run");
    assert_eq!(
        (&unsampled["samples"], &unsampled["instructions"][0]["text"]),
        (&0.into(), &"ret".into())
    );
    assert_eq!(sandbox.json("arcprof annotate --json inner_label")["function"], "sized");
}

#[test]
fn stubs_are_named_after_their_targets() {
    let library = "gcc -O2 -g -fPIC -shared $SRC/symbols/plt_lib.c -o libp.so";
    let ibt = cfg!(target_arch = "x86_64").then_some("-fcf-protection -Wl,-z,ibtplt");
    for flags in ["", "-fuse-ld=lld"].into_iter().chain(ibt) {
        let sandbox = recorded(&format!(
            "{library}; gcc -O2 -g $SRC/symbols/plt.c -L. -lp -Wl,-rpath,$PWD {flags}"
        ));
        let report = sandbox.report("");
        // Which instructions of so short a loop are sampled depends on the processor.
        assert!(report.own("hot_b@plt") + report.own("local_pick@plt") > 0.0, "{flags}");
        for idle in ["_init", ".plt", "cold_a@plt", "cold_c@plt", "local_resolver", "[unknown]"] {
            assert!(report.own(idle) < 0.015, "{flags}: {idle}");
        }
        let listing = sandbox.run("arcprof annotate main --asm --all").stdout;
        for stub in ["cold_a", "cold_c", "pick", "hot_b", "local_pick"] {
            assert!(listing.contains(&format!(" {stub}@plt")), "{flags}: {listing}");
        }
    }
}

#[test]
fn a_static_program_has_stubs_for_its_ifuncs() {
    let sandbox = recorded("gcc -O2 -static $SRC/symbols/plt{,_lib}.c");
    assert!(sandbox.run("arcprof annotate main --asm --all").stdout.contains(" local_pick@plt"));
}

const NAMES: &str = "-O2 -ffunction-sections $SRC/symbols/names{,_other}.c";

#[test]
fn aliases_cold_parts_and_statics_that_share_a_name() {
    let sandbox = recorded(&format!("gcc -g -freorder-blocks-and-partition {NAMES}"));
    let report = sandbox.report("");
    assert_sampled(&report, &["original", "left", "right", "has_cold"]);
    assert!(report.find("alias").is_none() && report.find("has_cold.cold").is_none());
    assert_eq!(sandbox.json("arcprof annotate --json alias")["function"], "original");

    let cold = sandbox.json("arcprof annotate --json has_cold");
    let parts =
        cold["instructions"].as_array().unwrap().iter().filter(|it| it["part"] == "has_cold.cold");
    assert!(
        parts.map(|it| it["samples"].as_u64().unwrap()).sum::<u64>() * 2
            > cold["samples"].as_u64().unwrap()
    );

    assert_eq!(report.rows().iter().filter(|row| row["name"] == "helper").count(), 2);
    sandbox.fails(
        "arcprof annotate helper",
        1,
        &["ambiguous", "  names.c:helper", "  names_other.c:helper"],
    );
    assert!(sandbox.run("arcprof annotate names_other.c:helper").stdout.contains("SPIN(n + 4)"));
}

#[test]
fn without_lines_a_shared_name_is_told_apart_by_address() {
    let sandbox = recorded(&format!("gcc {NAMES}"));
    let error = sandbox.fails("arcprof annotate helper", 1, &["ambiguous"]).stderr;
    let choices: Vec<_> =
        error.split_whitespace().filter(|word| word.starts_with("prog:0x")).collect();
    assert_eq!(choices.len(), 2, "{error}");
    for choice in choices {
        let annotation = sandbox.json(&format!("arcprof annotate --json {choice}"));
        assert_eq!(annotation["instructions"][0]["address"], choice["prog:".len()..]);
    }
}

#[test]
fn folded_functions_are_one_row_that_names_them_all() {
    let mut builds = vec!["-g -fuse-ld=lld", "-fuse-ld=lld"];
    builds.extend(has_tools(&["ld.gold"]).then_some("-g -fuse-ld=gold"));
    for flags in builds {
        let sandbox = recorded(&format!("gcc {flags} -Wl,--icf=all {NAMES}"));
        assert_sampled(&sandbox.report(""), &["left = right"]);
        assert!(sandbox.run("arcprof annotate right").stderr.contains("folded"));
    }
}

#[test]
fn a_stripped_function_does_not_take_the_name_of_a_bare_symbol_before_it() {
    let label = r#"echo 'asm(".text; .globl label; label: ret");' >label.c"#;
    let sandbox = recorded(&format!(
        "{label}; gcc -O2 -s -Wl,--export-dynamic-symbol=label label.c $SRC/symbols/forms.c"
    ));
    let report = sandbox.report("");
    assert!(
        report.rows()[0]["name"].as_str().unwrap().starts_with("[prog+0x"),
        "{}",
        report.rows()[0]
    );
}

fn fileless(what: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -g $SRC/symbols/fileless.c -o prog; arcprof record -- ./prog {what} >map; xargs -r rm <map"));
    sandbox
}

#[test]
fn the_vdso_is_named_and_disassembled() {
    let sandbox = fileless("vdso");
    let report = sandbox.report("");
    let hottest = report.rows().iter().find(|row| row["module"] == "[vdso]").unwrap();
    let name = hottest["name"].as_str().unwrap();
    assert!(name.contains("clock_gettime"), "{name}");
    let annotation = sandbox.json(&format!("arcprof annotate --json '[vdso]:{name}'"));
    let instructions = annotation["instructions"].as_array().unwrap();
    assert!(!instructions.is_empty() && instructions.iter().all(|it| it["text"].is_string()));
}

#[test]
fn kernel_functions_are_named_and_annotated_by_offset() {
    let sandbox = fileless("kernel");
    let report = sandbox.report("");
    let is_named =
        |row: &&serde_json::Value| row["module"] == "[kernel]" && row["name"] != "[unknown]";
    let Some(hottest) = report.rows().iter().find(is_named) else {
        available(false, "samples in the kernel, and its addresses");
        return;
    };
    let name = hottest["name"].as_str().unwrap();
    assert!(std::fs::read_to_string("/proc/kallsyms").unwrap().contains(&format!(" {name}")));
    assert!(report.rows().iter().any(|row| row["name"].as_str().unwrap().contains("sys_read")));
    let annotation = sandbox.json(&format!("arcprof annotate --json '[kernel]:{name}'"));
    let samples = annotation["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["samples"].as_u64().unwrap());
    assert_eq!(hottest["self_samples"], samples.sum::<u64>());
    assert!(annotation["warnings"][0].as_str().unwrap().contains("vmlinux"));
}

#[test]
fn generated_code_is_named_by_its_perf_map() {
    let sandbox = fileless("jit");
    assert!(sandbox.report("").own("JS:*hot loop app.js:3") > 0.5);
    assert!(
        sandbox.run("arcprof annotate 'JS:*hot loop app.js:3'").stderr.contains("generated code")
    );
}

#[test]
fn a_program_that_was_deleted_before_it_started_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/symbols/names{,_other}.c -o prog; exec 7<prog; rm prog; arcprof record -- /dev/fd/7");
    assert_sampled(&sandbox.report(""), &["original", "left"]);
    let outcome = sandbox.run("arcprof annotate left");
    assert!(
        outcome.stderr.contains("is missing") && outcome.stdout.contains("SPIN(n + 2)"),
        "{outcome:?}"
    );
}

#[test]
fn a_program_in_another_mount_namespace_is_not_mistaken_for_ours() {
    let sandbox = Sandbox::new();
    if !available(sandbox.try_run("unshare -rm mount --bind . .").code == 0, "mount namespaces") {
        return;
    }
    sandbox.run(
        "mkdir ours theirs
         gcc -O2 -g $SRC/symbols/forms.c -o ours/prog
         gcc -O2 -g $SRC/symbols/names{,_other}.c -o theirs/prog
         arcprof record -- unshare -rm sh -c 'mount --bind theirs ours && exec ours/prog'",
    );
    let report = sandbox.report("");
    assert_sampled(&report, &["original", "left"]);
    assert!(report.find("hidden_hot").is_none());
}
