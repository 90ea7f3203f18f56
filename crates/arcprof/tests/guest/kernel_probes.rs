//! Probes in a running kernel: in its own code by BTF, and in a small module by DWARF.

use serde_json::{Value, json};

use crate::support::{Machine, Sandbox, has_tools};

/// What runs in the guest, and the check of the files that it leaves.
type Case = (&'static str, fn(&Sandbox));

#[test]
fn the_amd64_kernel_is_probed() {
    run(Machine::AMD64, &[BY_BTF, BY_DWARF, RECORDED, ATTACHED]);
}

#[test]
fn the_arm64_kernel_is_probed() {
    run(Machine::ARM64, &[BY_BTF, BY_DWARF, RECORDED, LOST]);
}

/// The cases share a guest, since the first run in each takes seconds to list the kernel's symbols.
/// None may leave a definition, or make the kernel warn.
fn run(machine: Machine, cases: &[Case]) {
    if !machine.is_available() || !has_tools(&["llvm-objcopy"]) {
        return;
    }
    let sandbox = prepared(machine);
    let clean = r#"test -z "$(cat $events)"; test $(cat /proc/sys/kernel/tainted) = $taint"#;
    let scripts = String::from_iter(cases.iter().map(|(script, _)| format!("{script}\n{clean}\n")));
    sandbox.execute(&format!(
        "insmod loop.ko; insmod sample.ko
         events=/sys/kernel/tracing/kprobe_events taint=$(cat /proc/sys/kernel/tainted)
         {scripts}"
    ));
    cases.iter().for_each(|(_, check)| check(&sandbox));
}

/// With the program `calls`, the module `sample.ko`, and the guest's own `loop.ko`.
fn prepared(machine: Machine) -> Sandbox {
    let (sandbox, (guest, flags)) = (
        Sandbox::on(machine),
        match machine {
            Machine::Arm64(_) => ("arm64", "-fpatchable-function-entry=2"),
            _ => (
                "amd64",
                "-mcmodel=kernel -mno-red-zone -fcf-protection=none -pg -mfentry -mrecord-mcount",
            ),
        },
    );
    sandbox.run(&format!(
        r#"gcc -g -w $SRC/kernel_probes/calls.c -o calls
           grep -n marked $SRC/kernel_probes/sample.c | cut -d: -f1 >marked
           cp $ROOT/target/tools/guest/{guest}/lib/modules/*/kernel/drivers/block/loop.ko .
           llvm-objcopy --dump-section __versions=versions loop.ko /dev/null
           magic=$(strings -a loop.ko | sed -n 's/^vermagic=//p')
           gcc -O2 -g -w -r -nostdlib -Wl,--build-id -fno-pie -mgeneral-regs-only {flags} \
               -fno-asynchronous-unwind-tables -DVERMAGIC="\"$magic\"" $SRC/kernel_probes/sample.c -o sample.ko"#
    ));
    sandbox
}

fn text(sandbox: &Sandbox, file: &str) -> String {
    std::fs::read_to_string(sandbox.path(file)).unwrap()
}

fn lines(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    text(sandbox, file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Of each hit of that event, each value or else why there is none.
fn values(hits: &[Value], event: &str) -> Value {
    let shown = |it: &Value| it.get("unavailable").unwrap_or(&it["value"]).clone();
    let arguments =
        |hit: &Value| Value::from_iter(hit["args"].as_array().unwrap().iter().map(shown));
    hits.iter().filter(|hit| hit["event"] == event).map(arguments).collect()
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no `{word}` in:\n{text}"));
}

const BY_BTF: Case = (
    r#"while :; do sleep 0.2; test -e /; done & status=0
    arcprof probe --kernel --json -o paths 'stat=vfs_fstatat dfd filename flags' \
        'result=vfs_fstatat%return dfd $retval' 'rename=do_renameat2 from->name to->name' \
        -- ./calls paths 3 2>table || status=$?
    test $status = 3; kill $!
    arcprof probe --kernel --json -o naps --stack --slower-than 250ms \
        'nap=hrtimer_nanosleep $params' -- ./calls naps
    arcprof probe -m loop --json -o module 'close=lo_release disk->disk_name' -- cat /dev/loop3"#,
    btf_gives_functions_their_values_and_stacks,
);

fn btf_gives_functions_their_values_and_stacks(sandbox: &Sandbox) {
    let hits = lines(sandbox, "paths");
    let ours = |event| {
        let all = values(&hits, event).as_array().unwrap().clone();
        Value::from_iter(all.into_iter().filter(|values| values[0] == 77))
    };
    let paths = ["/", "/untouched", "cannot read memory at 0x8", "/child"];
    assert_eq!(ours("stat"), Value::from_iter(paths.map(|path| json!([77, path, 256]))));
    assert_eq!(ours("result"), json!([[77, 0], [77, -2], [77, -14], [77, -2]]));
    // The shell's own calls are left out.
    let pids = std::collections::BTreeSet::from_iter(hits.iter().map(|it| it["pid"].as_u64()));
    assert_eq!(pids.len(), 2);
    // The first name is too long, so its pointer holds an error.
    let renamed = &values(&hits, "rename")[0];
    assert_eq!(renamed[0], "cannot read memory at 0xffffffffffffffdc");
    assert_eq!(renamed[1], "b".repeat(4000));
    assert_has(&text(sandbox, "table"), &["kprobe", "0 lost", "inlined are not seen"]);

    let naps = lines(sandbox, "naps");
    assert_eq!(values(&naps, "nap"), json!([[300_000_000, "HRTIMER_MODE_REL", 0]]));
    assert_eq!(naps[0]["args"][1]["type"], "const enum hrtimer_mode");
    assert!(naps[0]["duration_ns"].as_u64() >= Some(300_000_000));
    let stack = Vec::from_iter(naps[0]["stack"].as_array().unwrap().iter().flat_map(Value::as_str));
    assert!(stack.starts_with(&["hrtimer_nanosleep", "common_nsleep"]), "{stack:?}");
    assert!(stack.windows(3).any(|it| it == ["nap", "long_nap", "main"]), "{stack:?}");

    let closed = lines(sandbox, "module");
    assert_eq!(
        (values(&closed, "close"), &closed[0]["module"]),
        (json!([["loop3"]]), &json!("loop"))
    );
}

const BY_DWARF: Case = (
    r#"go='echo 1 >/sys/module/sample/parameters/go'
    arcprof probe -m ./sample.ko --json -o hits 'add=add amount' "line=sample.c:$(<marked) product" \
        'visit=visit%return node->id node->colour node->tag node->next->name $retval total each_cpu' \
        'jump=jump%return $retval' 'some=[hs]*' -- bash -c "$go" 2>warnings
    arcprof probe --kernel -m ./sample.ko --json -o stacks --stack 'visit depth' -- bash -c "$go"
    arcprof probe -m ./sample.ko --json -o summary --by depth 'visit depth' jump -- bash -c "$go"
    for spec in hidden forbidden early; do
        arcprof probe -m ./sample.ko $spec -- touch ran 2>>refusals || echo "status $?" >>refusals
    done
    arcprof probe -k calls vfs_read -- touch ran 2>>refusals || echo "status $?" >>refusals
    as-user arcprof probe --kernel vfs_read -- true 2>>refusals || echo "status $?" >>refusals
    test ! -e ran
    arcprof probe -k sample.ko -D 'visit node->id total each_cpu' -D 'add amount' >definitions 2>left
    while read -r line; do echo "$line" >>$events; done <definitions
    echo >$events"#,
    dwarf_gives_a_module_its_inlined_sites_lines_and_members,
);

fn dwarf_gives_a_module_its_inlined_sites_lines_and_members(sandbox: &Sandbox) {
    let hits = lines(sandbox, "hits");
    assert_eq!(values(&hits, "add"), json!([[1], [2], [3], [4], [2020]]));
    assert_eq!(values(&hits, "line"), json!([[2020]]));
    assert_eq!(values(&hits, "jump"), json!([[-4]]));
    let bad = |address: u64| format!("cannot read memory at {address:#x}");
    let wild = |at: u64, result: i32, total: u32, per_cpu: &Value| {
        json!([bad(at + 8), bad(at + 12), bad(at + 16), bad(at), result, total, per_cpu])
    };
    let visits = values(&hits, "visit");
    let per_cpu = &visits[0][6];
    assert_has(per_cpu.as_str().unwrap(), &["per-CPU"]);
    let expected = json!([
        [7, "RED", "ab", "last", -2, 1001, per_cpu],
        [-3, "GREEN", "abcd", bad(24), -4, 1003, per_cpu],
        wild(0xdead_0000_0000_0100, -6, 1006, per_cpu),
        wild(0, -8, 1010, per_cpu),
    ]);
    assert_eq!(visits, expected);
    assert_has(&text(sandbox, "warnings"), &["refuses a probe at some=hidden+0x0", "notrace"]);

    let stack = &lines(sandbox, "stacks")[0]["stack"];
    assert_eq!(stack.as_array().unwrap()[..2], ["visit", "set"]);
    let summary = &lines(sandbox, "summary")[0];
    let visit = summary["probes"].as_array().unwrap().iter().find(|it| it["name"] == "visit");
    let visit = visit.unwrap();
    assert_eq!((&visit["calls"], visit["groups"].as_array().unwrap().len()), (&json!(4), 4));
    assert_eq!(visit["callers"][0]["name"], "set");

    let refusals = text(sandbox, "refusals");
    assert_has(&refusals, &["notrace", "blacklist", "init code", "its build id is", "run as root"]);
    assert_eq!(refusals.matches("status 1").count(), 5, "{refusals}");
    let definitions = text(sandbox, "definitions");
    assert!(definitions.starts_with("p:probe/visit sample:visit+0\n"), "{definitions}");
    assert_eq!(definitions.matches("p:probe/add").count(), 2, "{definitions}");
    assert_has(&text(sandbox, "left"), &["`each_cpu` is left out", "per-CPU", "static variable"]);
    let warnings = sandbox.run("arcprof probe -m sample.ko -D '*'").stderr;
    assert_eq!(warnings.lines().count(), 3, "{warnings}");
    assert_has(
        &warnings,
        &[
            "hidden+0x0: its function is notrace",
            "early+0x0: it is init",
            "forbidden+0x0: it is on",
        ],
    );
}

const RECORDED: Case = (
    "arcprof record -q --kernel --probe 'vfs_read count' -- ./calls reads",
    a_recording_labels_its_samples_with_the_kernels_calls,
);

fn a_recording_labels_its_samples_with_the_kernels_calls(sandbox: &Sandbox) {
    let probe = &sandbox.json("arcprof report --json")["probes"][0];
    let calls = |count: u32| {
        let groups = probe["groups"].as_array().unwrap();
        groups.iter().find(|it| it["values"]["count"] == count).unwrap()["calls"].clone()
    };
    assert_eq!([calls(7), calls(1 << 20)], [40, 20]);
    assert_eq!(probe["callers"][0]["name"], "ksys_read");
    // A sample may fall between the probe and the function, but no other is in the call.
    let (all, large) = (sandbox.report(""), sandbox.report("--where count=1048576"));
    assert!(large.total("vfs_read") > 0.8 && large.total("main") > 0.999);
    assert!(large.summary("samples") >= 5.0 && large.summary("samples") < all.summary("samples"));
}

const ATTACHED: Case = (
    r#"start() {
        rm -f log; arcprof probe --kernel --json "$@" 'vfs_fstatat dfd' >seen 2>log & run=$!
        until grep -qs Ctrl-C log; do sleep 0.2; done
    }
    mkfifo gate; (read <gate; ./calls paths) & start -p $! --where dfd=77
    ./calls paths; echo >gate; wait $run; mv seen attached; test -z "$(cat $events)"
    start -a; kill -KILL $run; wait $run || true; grep -q vfs_fstatat $events
    echo 'p:other/kept vfs_read' >>$events
    start -a --where dfd=77; ./calls paths; ./calls paths; kill -TERM $run; wait $run; mv seen all
    cat $events >kept; echo >$events; rm gate"#,
    running_processes_are_probed_and_a_killed_run_is_cleared_away,
);

fn running_processes_are_probed_and_a_killed_run_is_cleared_away(sandbox: &Sandbox) {
    assert_eq!([lines(sandbox, "attached").len(), lines(sandbox, "all").len()], [4, 8]);
    assert_eq!(text(sandbox, "kept"), "p:other/kept vfs_read\n");
}

const LOST: Case = (
    "arcprof probe --kernel --json --summary --stack -o flood vfs_fstatat -- ./calls flood
     arcprof probe --kernel --json --summary -o once vfs_fstatat -- ./calls nothing
     arcprof probe --kernel --json --summary -o crowd pipe_read -- ./calls crowd",
    what_is_lost_or_missed_is_counted,
);

fn what_is_lost_or_missed_is_counted(sandbox: &Sandbox) {
    let [flood, once, crowd] = ["flood", "once", "crowd"].map(|it| lines(sandbox, it).remove(0));
    let figure = |summary: &Value, name: &str| summary["probes"][0][name].as_u64().unwrap_or(0);
    assert_eq!(figure(&flood, "calls"), 1000 + figure(&once, "calls"));
    assert!((1..1000).contains(&figure(&flood, "lost")), "{flood}");
    assert_has(&flood["caveats"].to_string(), &["fell behind"]);
    assert_eq!([figure(&crowd, "calls"), figure(&crowd, "lost")], [4100, 4]);
    assert_eq!(crowd["caveats"].as_array().unwrap().len(), 1);
    assert_has(&crowd["caveats"].to_string(), &["missed the returns of 4 calls"]);
}
