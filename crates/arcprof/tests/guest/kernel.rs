//! Profiles of a real kernel. Reading its symbols is most of the work, so each guest runs once, and
//! the checks look at what it has left.

use crate::support::{Machine, Report, Sandbox, assert_near};

/// The two hashes come and go at one address. The rates are low, since the guest's arcprof is slow.
const SCRIPT: &str = r#"
    insmod af_alg.ko; insmod algif_hash.ko
    arcprof record -q -F 200 -o modules -- bash -ec '
        insmod md4.ko; ./hash md4 200; rmmod md4
        insmod rmd160.ko; ./hash rmd160 200'
    arcprof annotate --asm --all hash_sendmsg modules >module.txt
    arcprof annotate --json ksys_write modules >kernel.json
    arcprof record -q -o events -e syscalls:sys_enter_lseek,sched:sched_process_exec -- ./calls
    arcprof record -q -F 200 --wall -o wall -- ./waits >wall.txt
    arcprof record -q -F 200 -o own_bpf -- ./bpf own 100

    echo +pids >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/group
    arcprof record -q -F 100 --cgroup /sys/fs/cgroup/group -o group -- bash -ec '
        ./bpf outside 100 & echo $$ >/sys/fs/cgroup/group/cgroup.procs; ./hash rmd160 200; wait'

    mkfifo go loaded; ./bpf older 200 wait <>go >loaded & read -r <loaded
    arcprof record -q -F 100 -a -o all -- bash -ec 'sleep 0.5; echo >go; sleep 1'

    TERM=xterm ./terminal rmd160_transform $'\r' Offset q -- \
        arcprof top -F 100 --filter rmd160_transform -- ./hash rmd160 100000 >top.txt

    echo 2 >/proc/sys/kernel/kptr_restrict
    arcprof record -q -F 200 -o hidden -- ./hash rmd160 50
"#;

#[test]
fn an_amd64_kernel_is_profiled() {
    profile_kernel(Machine::AMD64, "amd64");
}

#[test]
fn an_arm64_kernel_is_profiled() {
    profile_kernel(Machine::ARM64, "arm64");
}

fn profile_kernel(machine: Machine, name: &str) {
    if !machine.is_available() {
        return;
    }
    let sandbox = &Sandbox::on(machine);
    sandbox.run(&format!(
        "for name in bpf calls hash terminal waits; do gcc -O2 -g -w -pthread $SRC/kernel/$name.c -o $name; done
        cp \"$ROOT\"/target/tools/guest/{name}/lib/modules/*/kernel/crypto/{{af_alg,algif_hash,md4,rmd160}}.ko ."
    ));
    sandbox.execute(SCRIPT);
    modules_that_come_and_go_keep_their_names_and_fit_their_files(sandbox);
    the_running_kernel_is_annotated_without_any_file(sandbox);
    top_shows_the_kernels_assembly_and_advises_only_its_own_options(sandbox);
    bpf_programs_have_their_names(sandbox);
    a_whole_machines_time_is_either_sampled_or_idle(sandbox);
    a_cgroup_has_only_its_own_processes(sandbox);
    each_hit_of_a_tracepoint_counts_with_its_fields(sandbox);
    waits_come_from_the_scheduler_with_the_kernels_frames(sandbox);
    a_kernel_that_hides_its_addresses_gets_no_wrong_names(sandbox);
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(sandbox.path(name)).unwrap()).into()
}

fn seconds(report: &Report, name: &str) -> f64 {
    report.row(name)["total_seconds"].as_f64().unwrap()
}

/// The share of the BPF program of this name.
fn in_program(report: &Report, name: &str) -> f64 {
    let rows = report.rows().iter().filter(|row| row["module"] == "[bpf]");
    let mut names = rows.map(|row| row["name"].as_str().unwrap());
    names
        .find(|it| it.starts_with("bpf_prog_") && it.ends_with(name))
        .map_or(0.0, |it| report.own(it))
}

fn modules_that_come_and_go_keep_their_names_and_fit_their_files(sandbox: &Sandbox) {
    for (hash, other) in [("md4", "[rmd160]"), ("rmd160", "[md4]")] {
        let report = sandbox.report(&format!("modules --focus {hash}_update -x {hash}.ko"));
        let function = format!("{hash}_transform");
        assert_eq!(report.row(&function)["module"], format!("[{hash}]"));
        assert_near(seconds(&report, &function), 0.2, 0.1);
        assert!(report.rows().iter().all(|row| row["module"] != other));
        assert_eq!(report.row("ksys_write")["module"], "[kernel]");
        let annotation = sandbox.run(&format!("arcprof annotate {function} modules -x {hash}.ko"));
        assert!(annotation.stdout.contains("Instruction"), "{annotation:?}");
        // With the file's code at other addresses, samples would lie inside instructions.
        assert!(!annotation.stderr.contains("not at the start"), "{annotation:?}");
    }
}

fn the_running_kernel_is_annotated_without_any_file(sandbox: &Sandbox) {
    let annotation = sandbox.json("cat kernel.json");
    let instructions = annotation["instructions"].as_array().unwrap();
    let calls = |it: &&serde_json::Value| it["text"].as_str().unwrap().ends_with(" vfs_write");
    let in_calls =
        instructions.iter().filter(calls).map(|it| it["total_samples"].as_u64().unwrap());
    let in_callee = sandbox.report("modules").row("vfs_write")["total_samples"].as_f64().unwrap();
    // Frame pointers skip the caller of a function that has no frame at that moment.
    assert_near(in_calls.sum::<u64>() as f64, in_callee, 2.0);
    // One is the kernel's, and the other that of another module.
    let listing = text(sandbox, "module.txt");
    assert!(
        listing.contains(" lock_sock_nested\n") && listing.contains(" af_alg_make_sg\n"),
        "{listing}"
    );
}

fn top_shows_the_kernels_assembly_and_advises_only_its_own_options(sandbox: &Sandbox) {
    let screens = text(sandbox, "top.txt");
    assert!(screens.contains("Instruction") && screens.contains("--debug-dir"), "{screens}");
    assert!(screens.contains("eor") || screens.contains("xor"), "{screens}");
    // A sample may fall in ld-linux-x86-64.so.2.
    assert!(!screens.replace("-x86", "").contains("-x"), "{screens}");
}

fn bpf_programs_have_their_names(sandbox: &Sandbox) {
    assert!(in_program(&sandbox.report("own_bpf"), "_own") > 0.5);
    assert!(in_program(&sandbox.report("all --process bpf"), "_older") > 0.5);
}

fn a_whole_machines_time_is_either_sampled_or_idle(sandbox: &Sandbox) {
    let report = sandbox.report("all");
    let (idle, sampled) = (report.summary("idle_seconds"), report.summary("sampled_seconds"));
    assert!(idle > 0.1 && sampled > 0.15, "{idle} {sampled}");
    assert_near((idle + sampled) / report.summary("wall_seconds"), 1.0, 0.2);
    assert!(sandbox.run("arcprof report all").stdout.contains("Idle: "));
    assert!(sandbox.report("modules").0["summary"]["idle_seconds"].is_null());
}

fn a_cgroup_has_only_its_own_processes(sandbox: &Sandbox) {
    let report = sandbox.report("group");
    assert!(report.own("rmd160_transform") > 0.6 && report.summary("cpu_seconds") > 0.19);
    assert_near(report.summary("sampled_seconds"), report.summary("cpu_seconds"), 0.05);
    assert_eq!(report.total("bpf_test_run"), 0.0);
}

fn each_hit_of_a_tracepoint_counts_with_its_fields(sandbox: &Sandbox) {
    let count = |filter, name| {
        sandbox.report(&format!("events {filter}")).row(name)["total_value"].as_f64()
    };
    assert_eq!(count("--where fd=77", "seek_many"), Some(300.0));
    assert_eq!(count("--where 'offset>1' --where whence=0", "main"), Some(100.0));
    assert_eq!(count("--where whence=2", "main"), Some(7.0));
    let programs =
        sandbox.run("arcprof report events --event sched:sched_process_exec --by label:filename");
    assert!(programs.stdout.trim_end().ends_with("/calls"), "{programs:?}");
}

fn waits_come_from_the_scheduler_with_the_kernels_frames(sandbox: &Sandbox) {
    assert_eq!(text(sandbox, "wall.txt"), "free\n");
    let report = sandbox.report("wall --event wait");
    for (function, expected) in [("sleeper", 0.3), ("deep", 0.2), ("starved", 0.05)] {
        assert_near(seconds(&report, function), expected, 0.02);
    }
    assert_near(seconds(&report, "napper"), 0.18, 0.05);
    assert_near(seconds(&report, "do_sys_poll"), 0.2, 0.02);
    assert!(report.find("__schedule").is_none());
}

fn a_kernel_that_hides_its_addresses_gets_no_wrong_names(sandbox: &Sandbox) {
    let report = sandbox.report("hidden");
    let mut in_kernel = report.rows().iter().filter(|row| row["module"] == "[kernel]");
    assert!(
        in_kernel.next().is_some_and(|row| row["name"] == "[unknown]")
            && in_kernel.next().is_none()
    );
    assert!(sandbox.run("arcprof report hidden").stdout.contains("kptr_restrict"));
}
