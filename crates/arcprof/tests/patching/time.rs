use crate::SAMPLERS;
use crate::support::*;

const COST: &str = "[arcprof counting calls]";

#[test]
fn displaced_instructions_keep_their_function_and_their_stack() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $SRC/patching/moved.c -o prog");
    for sampler in SAMPLERS {
        sandbox.run(&format!("arcprof record --calls {sampler} -- ./prog"));
        let report = sandbox.report("");
        assert_eq!(report.arc("caller", "root"), Some(20_000_000));
        assert!(report.own("root") > 0.5, "{sampler}: {}", report.own("root"));
        assert!(report.total("main") + report.own(COST) > 0.75, "{sampler}");
        assert!(report.rows().iter().all(|row| row["module"] != "[jit]"), "{sampler}");
    }
}

#[test]
fn the_cost_of_counting_is_in_no_functions_total() {
    let Some(workloads) = workloads() else { return };
    let (sandbox, folder) = (Sandbox::new(), workloads.display());
    for (option, build) in [("--calls", "plain"), ("", "pg")] {
        sandbox.run(&format!(
            "arcprof record {option} -- '{folder}/{build}/lua-one' '{folder}/calls.lua' 30"
        ));
        let report = sandbox.report("");
        assert!(report.own(COST) > 0.0, "{build}");
        assert!(report.total("main") + report.own(COST) <= 1.0, "{build}");
        assert!(report.find("mcount").is_none_or(|row| row["self_samples"] == 0), "{build}");
    }
}
