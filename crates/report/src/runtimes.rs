//! How to have each language's runtime name its code.

use arcprof_profile::analysis::samples_by_module;
use arcprof_profile::{Amount, MetricId, ModuleKind, Profile};

const PYTHON: &str = "Run Python 3.12 or later with `-X perf`";
/// By the start of the name of a module.
const REMEDIES: [(&[&str], &str); 8] = [
    (&["node", "libnode", "electron"], "Run node with `--perf-basic-prof`"),
    (
        &["libjvm"],
        "Run java with `-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit`",
    ),
    (&["python", "libpython"], PYTHON),
    (&["libcoreclr"], "Set `DOTNET_PerfMapEnabled=1`"),
    (&["deno"], "Run deno with `--v8-flags=--perf-basic-prof`"),
    (&["ruby", "libruby"], "Run ruby with `--yjit-perf`"),
    (&["beam."], "Run erl with `+JPperf true`"),
    (&["php", "libphp"], "Set `opcache.jit_debug=0x10`"),
];

/// For generated code that has no names.
pub(crate) fn remedy(profile: &Profile) -> String {
    let is_present = |starts: &[&str]| {
        let mut names = profile.modules.rows().iter().map(|module| module.name());
        names.any(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    let known = REMEDIES.iter().find(|(starts, _)| is_present(starts));
    let remedy = known.map_or("Have the JIT compiler write a perf map or a jitdump", |it| it.1);
    format!("{remedy}, and record again.")
}

/// CPython generates no code unless it is asked to, so nothing is without a name.
pub(crate) fn interpreter_hint(
    profile: &Profile,
    metric: MetricId,
    whole: Amount,
) -> Option<String> {
    let is_loop = |name: &str| name == "_PyEval_EvalFrameDefault";
    let has_names = profile.modules.rows().iter().any(|it| it.kind == ModuleKind::Generated);
    (!has_names && profile.functions.rows().iter().any(|it| is_loop(&it.name))).then_some(())?;
    let interpreting = samples_by_module(profile, metric, |location| {
        is_loop(&profile.functions[location.frame.function].name)
    });
    let interpreting: Amount = interpreting.iter().map(|(_, amount)| *amount).sum();
    (interpreting.weight > whole.weight / 20).then(|| format!("{PYTHON} to see its functions."))
}
