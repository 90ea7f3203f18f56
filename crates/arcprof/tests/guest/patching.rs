//! `--calls` and the `patch` back end on aarch64, with the programs of tests/patching and tests/probe.
//!
//! Each test has one guest, which leaves files for the host to read.

#[path = "../patching/cases.rs"]
mod cases;

use serde_json::{Value, json};

use self::cases::{assert_counts_shapes, caveats};
use crate::support::{Machine, Sandbox, has_tools};

/// With pointer authentication, BTI and SVE.
const NEWEST: Machine = Machine::Arm64("--cpu max,pauth-impdef=on");

/// The guest's own libraries are not in a system folder, so `--calls` would take them too. Samples
/// of the kernel would take reading its symbols.
const FUNCTIONS: &str = r#"count() { arcprof record -e cpu-clock:u --calls-in 'my-*' -o "$@"; }
    probe() { arcprof probe --json -o "$1" "${@:2}" 2>"$1.err" || { cat "$1.err" >&2; false; }; }"#;

fn run_in(machine: Machine, build: &str, script: &str) -> Option<Sandbox> {
    let sandbox = machine.is_available().then(|| Sandbox::on(machine))?;
    sandbox.run(&format!("P=$SRC/patching\n{build}"));
    sandbox.execute(&format!("{FUNCTIONS}\n{script}"));
    Some(sandbox)
}

fn text(sandbox: &Sandbox, file: &str) -> String {
    std::fs::read_to_string(sandbox.path(file)).unwrap()
}

/// What a probe has written, all of it through patches.
#[track_caller]
fn lines(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    let said = text(sandbox, &format!("{file}.err"));
    assert!(said.contains(" patch ") && !said.contains("ptrace"), "{file}: {said}");
    text(sandbox, file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn values(sandbox: &Sandbox, file: &str) -> Value {
    let arguments = |hit: &Value| {
        hit["args"].as_array().unwrap().iter().map(|it| it["value"].clone()).collect::<Value>()
    };
    lines(sandbox, file).iter().map(arguments).collect()
}

/// The number that a program has written after this word.
fn number_after(word: &str, said: &str) -> u64 {
    said.lines().find_map(|line| line.strip_prefix(word)).expect(said).trim().parse().unwrap()
}

#[test]
fn hard_entries_loops_and_tail_calls_have_their_known_calls() {
    let build = "echo 'char beyond_a_branch[300 << 20];' >large.c
        gcc -O2 -static $P/shapes.c $P/shapes-aarch64.S large.c -o my-static
        echo 'long in_library(long n) { return 2 * n + 100; }' >library.c
        gcc -O2 -fPIC -shared library.c -o my-library.so
        sed s/5000000/5000/ $P/jumps.c >jumps.c
        gcc -O2 -fno-pie -no-pie jumps.c ./my-library.so -o my-lazy
        gcc -O2 $P/fragile.c -o my-fragile";
    let script = "for name in static lazy fragile; do count $name -- ./my-$name; done";
    let Some(sandbox) = run_in(Machine::ARM64, build, script) else { return };
    assert_counts_shapes(&sandbox.report("static"), "my-static", "static");
    let (report, callers) =
        (sandbox.report("lazy"), ["through_a_pointer", "through_a_stub", "main"]);
    assert_eq!(callers.map(|it| report.arc(it, "in_library")), [Some(100), Some(200), None]);
    assert_eq!(["interprets", "late"].map(|it| report.calls(it)), [Some(1); 2]);
    assert!(caveats(&sandbox.report("fragile"), "functions_uncounted")[0].contains("safe_fetch"));
}

#[test]
fn landing_pads_signed_returns_and_scalable_vectors_stay_sound() {
    // The C library's start-up files have no landing pads, so only a library can be guarded.
    let build = "guard=-mbranch-protection=standard
        gcc $guard -shared -nostdlib -Wl,-z,force-bti,-Bsymbolic $P/shapes-aarch64.S -o my-shapes.so 2>/dev/null
        gcc -O2 $guard $P/shapes.c ./my-shapes.so -o my-shapes
        sed 's/i < 100/i < 3/' $P/unwinding.cc >unwinding.cc
        g++ -O2 -g $guard -pthread unwinding.cc -o my-unwinding
        gcc -O2 -g $P/scalable.c -o scalable";
    let script = "count shapes --probe calls_its_argument%return --probe jumps_short%return \
            --probe loops_to_second_byte%return -- ./my-shapes
        ./my-unwinding >plain; count unwinding -- ./my-unwinding >patched
        probe vectors 'work%return *n' -- ./scalable";
    let Some(sandbox) = run_in(NEWEST, build, script) else { return };
    assert_counts_shapes(&sandbox.report("shapes"), "my-shapes.so", "guarded");
    let summary = sandbox.report("shapes").0;
    for (name, calls) in
        [("calls_its_argument", 2000), ("jumps_short", 1000), ("loops_to_second_byte", 1000)]
    {
        let probe = summary["probes"].as_array().unwrap().iter().find(|it| it["name"] == name);
        let probe = probe.expect(name);
        assert_eq!([&probe["calls"], &probe["unfinished"]], [calls, 0], "{name}");
        let from_main = probe["callers"].as_array().unwrap().iter().find(|it| it["name"] == "main");
        assert_eq!(from_main.expect(name)["calls"], 1000, "{name}");
    }

    let report = sandbox.report("unwinding");
    let names = ["thrower", "jumper", "yielder", "in_handler", "handler", "depth"];
    assert_eq!(names.map(|name| report.calls(name)), [Some(3); 6]);
    let outputs = ["plain", "patched"].map(|file| text(&sandbox, file));
    let [plain, patched] = outputs.each_ref().map(|it| it.lines().next().unwrap());
    assert!(plain.starts_with("3 4 3 ") && plain == patched, "{plain} and {patched}");
    assert_eq!(values(&sandbox, "vectors"), json!([[0]]));
}

#[test]
fn threads_forks_programs_and_plugins_lose_no_call() {
    let build = "gcc -O2 -pthread -DDIVISOR=100 $P/family.c -o my-family
        for name in a b; do gcc -O2 -fPIC -shared -DNAME=$name $P/reloaded.c -o my-$name.so; done
        gcc -O2 $P/reloader.c -o my-host; gcc -O2 -g -static $P/sharing.c -o my-sharing";
    let script = "arcprof record --no-perf --calls-in 'my-*' -o family -- ./my-family
        count plugins -- ./my-host ./my-a.so 3 ./my-b.so 50 ./my-a.so 4 ./my-a.so 1
        count sharing -- ./my-sharing 2>sharing.err
        probe ids 'work id' -- ./my-sharing";
    let Some(sandbox) = run_in(Machine::ARM64, build, script) else { return };
    let report = sandbox.report("family");
    let callers = ["thread_2000000", "crowd_100", "fork_3000000", "killed_30", "program_7"];
    let calls = callers.map(|caller| report.arc(caller, "work"));
    assert_eq!(calls, [80_000, 30_000, 120_000, 30, 35].map(Some));
    assert_eq!(caveats(&report, "not_patched"), [""; 0]);

    let report = sandbox.report("plugins");
    assert_eq!(["run_a", "run_b"].map(|it| report.arc(it, "callback")), [Some(8), Some(50)]);
    assert_eq!(["start_a", "start_b"].map(|it| report.calls(it)), [Some(3), Some(1)]);

    let made = number_after("made", &text(&sandbox, "sharing.err"));
    assert_eq!(sandbox.report("sharing").arc("through_one_site", "counted"), Some(made));
    let hits = lines(&sandbox, "ids");
    assert_eq!(hits.len(), 7);
    hits.iter().for_each(|hit| assert_eq!(hit["tid"], hit["args"][0]["value"], "{hit}"));
}

#[test]
fn a_program_may_confine_itself_and_lock_or_limit_its_memory() {
    let build = "gcc -O2 -fPIC -shared -DNAME=a $P/reloaded.c -o a.so
        gcc -O2 $P/confined.c -o my-confined; gcc -O2 $P/limited.c -o my-limited; chmod 777 .";
    // 178 is `gettid`.
    let script = "count 178 -- ./my-confined 178
        ulimit -l 8192
        for way in lock limit; do as-user arcprof record --calls-in 'my-*' -o $way -- ./my-limited $way; done";
    let Some(sandbox) = run_in(Machine::ARM64, build, script) else { return };
    for (name, calls, has_gaps) in [("178", 2, true), ("lock", 1, true), ("limit", 2, false)] {
        let report = sandbox.report(name);
        let found = (report.calls("work"), !caveats(&report, "not_patched").is_empty());
        assert_eq!(found, (Some(calls), has_gaps), "{name}");
    }
}

#[test]
fn go_is_counted_and_timed_on_stacks_that_move() {
    if !has_tools(&["go"]) {
        return;
    }
    let build = "GOCACHE=$ROOT/target/tmp/go go build -o my-go $SRC/probe/growing.go";
    let script = "count go --probe main.descend%return -- ./my-go";
    let Some(sandbox) = run_in(Machine::ARM64, build, script) else { return };
    let report = sandbox.report("go");
    assert_eq!(report.calls("main.descend"), Some(204));
    let probe = &report.0["probes"][0];
    assert_eq!([&probe["calls"], &probe["unfinished"]], [204, 0]);
}

#[test]
fn a_running_process_is_counted_and_is_as_before_even_after_a_killed_recorder() {
    let build = "gcc -O2 -pthread $P/server.c -o my-server";
    let script = r#"mkfifo questions answers said
        (renice -n 19 -p $BASHPID; exec ./my-server patient) <questions >answers & server=$!
        exec 3>questions 4<answers
        ask() { echo >&3; read -r answer <&4; echo "$answer"; }
        attach() {
            arcprof record -e cpu-clock:u --calls-in my-server -p $server 2>said & recorder=$!
            exec 5<said; until [[ ${line:-} = *Ctrl-C* ]]; do read -r line <&5; done; line=
        }
        ask >before
        attach; kill -KILL $recorder; wait $recorder || true; ask >left
        attach; ask; ask; kill -INT $recorder; cat <&5; wait $recorder
        ask >after; kill $server"#;
    let Some(sandbox) = run_in(Machine::ARM64, build, &format!("set -m; {script}")) else { return };
    let [before, left, after] = ["before", "left", "after"].map(|file| text(&sandbox, file));
    assert!(left != before && after == before, "{before}, {left} and {after}");
    let report = sandbox.report("");
    assert_eq!(report.arc("main", "on_request"), Some(2000));
    // Each of the three threads may be inside `middle` at either end.
    let (middle, leaf) = (report.calls("middle").unwrap(), report.calls("leaf").unwrap());
    assert!(middle > 0 && leaf.abs_diff(3 * middle) <= 9, "{middle} and {leaf}");
    assert_eq!(["not_patched", "patches_left"].map(|it| caveats(&report, it).len()), [0; 2]);
}

#[test]
fn probed_calls_end_in_every_way_and_memory_comes_and_goes() {
    let build = "g++ -O2 -g -pthread -static-libstdc++ -Wl,--gc-sections -DDIVISOR=100 $SRC/probe/endings.cc -o prog";
    let script = "probe hits -x prog 'throws%return n $retval' 'jumps%return n $retval' \
            'tail_*%return ms $retval' 'yields%return id $retval' 'looks_at *number text' \
            -- ./prog unwinding tails fibers pointers
        probe busy -x prog --by m 'plain%return m' -- ./prog busy
        probe unheard -x prog --summary plain%return -- ./prog unheard";
    let Some(sandbox) = run_in(Machine::ARM64, build, script) else { return };
    let returned = [[0, 2, 4, 6, 8].map(|n| [n, n]); 2];
    let ends =
        returned.as_flattened().iter().chain(&[[20, 20], [30, 30], [40, 0], [1, 10], [2, 20]]);
    let mut expected = Vec::from_iter(ends.map(|it| json!(it)));
    expected.extend(vec![json!([97, "a"]); 100]);
    expected.extend([json!([null, null]), json!([null, null])]);
    assert_eq!(values(&sandbox, "hits"), json!(expected));
    for (hit, slept_ms) in lines(&sandbox, "hits")[10..].iter().zip([20, 30, 40]) {
        // The program sleeps for a second afterwards.
        let ms = hit["duration_ns"].as_u64().unwrap() / 1_000_000;
        assert!((slept_ms..1000).contains(&ms), "{hit}");
    }

    let summary = lines(&sandbox, "busy").remove(0);
    let groups = summary["probes"][0]["groups"].as_array().unwrap().iter();
    let mut groups = Vec::from_iter(groups.map(|it| json!([it["values"]["m"], it["calls"]])));
    groups.sort_by_key(Value::to_string);
    let ticks = number_after("ticks", &text(&sandbox, "busy.err"));
    assert_eq!(groups, [json!([1, 20_000]), json!([2, ticks])]);

    assert_eq!(lines(&sandbox, "unheard")[0]["probes"][0]["calls"], 10_000);
    assert!(!text(&sandbox, "unheard.err").contains(", 0 lost"));
}

#[test]
fn samples_carry_the_values_of_their_calls_and_hits_have_stacks() {
    let build = "sed 's/id < 4000/id < 400/' $SRC/probe/requests.c >requests.c
        gcc -O0 -g requests.c -o prog";
    let script =
        "arcprof record -e cpu-clock:u --probe 'handle%return kind=request->kind' -- ./prog
        probe stacks --stack 'from_batch%return id' -- ./prog";
    let Some(sandbox) = run_in(Machine::ARM64, build, script) else { return };
    let (all, slow) = (sandbox.report(""), sandbox.report("--where kind=2"));
    let probe = &all.0["probes"][0];
    let callers = probe["callers"].as_array().unwrap().iter();
    let mut callers = Vec::from_iter(callers.map(|it| json!([it["name"], it["calls"]])));
    callers.sort_by_key(Value::to_string);
    assert_eq!(callers, [json!(["from_batch", 4]), json!(["from_client", 396])]);
    assert_eq!(slow.row("scan_table")["total_samples"], all.row("scan_table")["total_samples"]);
    assert!(slow.find("look_up").is_none() && slow.find("tidy_up").is_none());

    assert_eq!(values(&sandbox, "stacks"), json!([[0], [100], [200], [300]]));
    assert_eq!(
        lines(&sandbox, "stacks")[0]["stack"].as_array().unwrap()[..2],
        ["from_batch", "main"]
    );
}
