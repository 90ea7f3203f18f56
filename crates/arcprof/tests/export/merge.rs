//! `arcprof merge`

use arcprof_profile::Unit;

use crate::fixture::*;
use crate::support::{Sandbox, has_tools};

/// Files `p10` to `p69`, where file N has N samples and N calls.
fn fleet() -> Sandbox {
    let sandbox = Sandbox::new();
    for pid in 10..70 {
        let (stack, count) = (format!("main|f{}|g{}", pid % 3, pid % 4), u64::from(pid));
        let recipe = Recipe {
            stacks: &[(pid % 2, &stack, count)],
            arcs: &[("main", "f0", count)],
            pid,
            ..EMPTY
        };
        recipe.save(&sandbox, &format!("p{pid}"));
    }
    sandbox
}

#[test]
fn the_file_is_the_same_in_any_order_and_grouping() {
    let sandbox = fleet();
    sandbox.run(
        "arcprof merge -o whole p*
        RAYON_NUM_THREADS=11 arcprof merge -o reversed $(ls -r p*) && cmp whole reversed
        arcprof merge -o odd p?[13579] && arcprof merge -o sum p10
        arcprof merge -o sum p[2-6][02468] odd sum p1[2468] && cmp whole sum",
    );
    let report = sandbox.report("whole");
    assert_eq!((report.summary("samples"), report.calls("f0")), (2370.0, Some(2370)));
}

#[test]
fn threads_are_joined_by_name_unless_they_are_kept() {
    let sandbox = fleet();
    sandbox.run("arcprof merge -o joined p* && arcprof merge -o kept --keep-threads p*");
    assert_eq!(
        ["joined", "kept"].map(|file| sandbox.report(&format!("{file} --by thread")).rows().len()),
        [2, 60]
    );
}

#[test]
fn the_first_bad_file_is_named_and_the_output_is_kept() {
    let sandbox = fleet();
    sandbox.run("cp p10 sum");
    for name in ["p33", "p66"] {
        Recipe { unit: Unit::Instructions, ..KNOWN }.save(&sandbox, name);
    }
    sandbox.fails("arcprof merge -o sum p*", 1, &["cannot add p33", "exact instructions", "p10"]);
    sandbox.fails("truncate -s -3 p20; arcprof merge -o sum p*", 1, &["p20", "cut short"]);
    sandbox.run("cmp p10 sum");
    sandbox.fails("arcprof merge -o no/sum p*", 1, &["no/sum", "folder"]);
}

#[test]
fn gmon_files_add_up_and_can_be_merged_again() {
    let sandbox = with_gmon();
    sandbox.run("arcprof merge -o sum $(yes gmon.out | head -50 || true) -x prog && arcprof merge -o sum sum gmon.out -x prog");
    let (one, sum) = (sandbox.report("gmon.out -x prog"), sandbox.report("sum"));
    assert_eq!(
        (sum.calls("work"), sum.summary("samples")),
        (Some(51 * 40), 51.0 * one.summary("samples"))
    );
    assert_eq!(sum.rows().len(), one.rows().len());
}

#[test]
fn a_terminal_shows_progress() {
    if !has_tools(&["script"]) {
        return;
    }
    let sandbox = fleet();
    let screen = sandbox
        .run("TERM=xterm script -qec 'stty cols 80 rows 24; arcprof merge -o sum p*' /dev/null")
        .stdout;
    assert!(screen.contains("of 60 files") && screen.contains("merged 60 files"), "{screen}");
    assert!(!sandbox.run("arcprof merge -o sum p*").stderr.contains("Reading"));
}
