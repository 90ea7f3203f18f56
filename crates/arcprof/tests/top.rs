//! `arcprof top`, on a terminal of tmux's and without one.

#[path = "support/pane.rs"]
mod pane;
mod support;

use pane::Pane;
use support::*;

const BUILD: &str = "gcc -O2 -g $SRC/top/phases.c -o prog";
const TOP: &str = "arcprof top --interval 0.1";

impl Pane {
    #[track_caller]
    fn wait_for_first(&self, function: &str) -> String {
        self.wait_until(|screen| rows(screen).first().is_some_and(|row| row.0 == function))
    }

    fn signal_arcprof(&self, signal: &str) {
        self.0.run(&format!("kill -{signal} $(cut -d ' ' -f 4 /proc/$(cat pid)/stat)"));
    }
}

/// The function and the samples of each row of a table.
fn rows(text: &str) -> Vec<(&str, u64)> {
    fn row(line: &str) -> Option<(&str, u64)> {
        let cells: Vec<_> = line.split_whitespace().collect();
        (cells.len() > 3 && cells[0].ends_with('%') && cells[2].ends_with('%')).then_some(())?;
        // Names such as `[not sampled]` hold single spaces; columns are further apart.
        let function = line.trim_end().rsplit("  ").next()?.trim_start();
        Some((function, cells[1].replace(',', "").parse().ok()?))
    }
    text.lines().filter_map(row).collect()
}

fn samples(text: &str, function: &str) -> u64 {
    rows(text).iter().find(|row| row.0 == function).map_or(0, |row| row.1)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn symbols_of_size_zero_are_listed_and_annotated() {
    let Some(pane) =
        Pane::start("gcc -O2 -g $SRC/symbols/bare.{c,S} -o prog", &format!("{TOP} -- ./prog"))
    else {
        return;
    };
    let table = pane.wait_for("[ended with status 0]");
    assert_eq!(rows(&table)[0].0, "bare_hot");
    assert!(samples(&table, "bare_notype") > 0 && samples(&table, "sized") > 0, "{table}");
    assert!(!table.contains("never_run") && !table.contains("inner_label"), "{table}");

    pane.press("Enter v");
    let listing =
        pane.wait_until(|screen| screen.contains("bare_hot in prog") && !screen.contains("Source"));
    let on = |mnemonics: &[&str]| -> u64 {
        let lines = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let hot = lines.filter(|cells| {
            cells.len() > 2
                && cells[0].ends_with('%')
                && mnemonics.iter().any(|it| cells.contains(it))
        });
        hot.map(|cells| cells[1].replace(',', "").parse::<u64>().unwrap()).sum()
    };
    let (first, later) = (on(&["loop"]), on(&["imul", "dec", "jne", "ret"]));
    assert!(first > 0 && later > 0, "{listing}");
    assert_eq!(first + later, samples(&table, "bare_hot"), "{listing}");
    pane.press("q");
    assert_eq!(pane.status_at_prompt(), 0);
}

#[test]
fn old_samples_fade_while_the_saved_profile_keeps_them() {
    let Some(pane) = Pane::start(BUILD, &format!("{TOP} --half-life 0.1 -- ./prog")) else {
        return;
    };
    pane.wait_for_first("early");
    pane.0.write("switch", "");
    pane.wait_until(|screen| samples(screen, "late") > 0 && !screen.contains("early"));
    pane.press("d");
    let whole = pane.wait_until(|screen| samples(screen, "early") > 0);
    pane.press("w");
    pane.wait_for("Saved");
    assert_eq!(pane.0.report("").row("early")["self_samples"], samples(&whole, "early"));

    pane.0.write("stop", "");
    pane.wait_for("[ended with status 3]");
    pane.press("q");
    assert_eq!(pane.status_at_prompt(), 3);
}

#[test]
fn keys_sort_filter_pause_and_show_callers_and_live_annotation() {
    let Some(pane) = Pane::start(BUILD, &format!("{TOP} --half-life 0 -- ./prog")) else { return };
    pane.wait_for_first("early");
    pane.press("p");
    // In the order of names, the kernel's functions may push `early` off the screen.
    let paused = pane.wait_for("[paused]");
    pane.press("s s s");
    let by_name = pane.wait_for("by name");
    assert!(rows(&by_name).is_sorted_by_key(|row| row.0), "{by_name}");

    pane.press("s / R U N _ U Enter");
    let filtered = pane.wait_for("filter: RUN_U");
    assert_eq!(rows(&filtered).iter().map(|row| row.0).collect::<Vec<_>>(), ["run_until"]);
    pane.press("c");
    let callers = pane.wait_for("Called by");
    let (above, below) = callers.split_once("Calls to").unwrap();
    assert!(above.contains("main") && below.contains("early"), "{callers}");
    pane.press("Left Left");
    assert_eq!(samples(&pane.wait_for_first("early"), "early"), samples(&paused, "early"));

    pane.press("p Enter");
    let count =
        |screen: &str| Some(screen.lines().find(|line| line.contains("samples, self"))?.to_owned());
    let first = count(&pane.wait_for("KEEP void early(void)"));
    pane.wait_until(|screen| count(screen).is_some() && count(screen) != first);
    for size in ["-x 3 -y 2", "-x 1 -y 1", "-x 100 -y 40"] {
        pane.tmux(&format!("resize-window {size}"));
        pane.press("Left Down Enter");
    }
    pane.press("Escape o");
    pane.wait_for("greeting to a terminal");
}

#[test]
fn the_trees_and_the_flame_graph_are_live_too() {
    let Some(pane) = Pane::start(BUILD, &format!("{TOP} --half-life 0 -- ./prog")) else { return };
    pane.wait_for_first("early");
    pane.press("t End Enter 2");
    pane.wait_until(|screen| screen.contains("[thread ") && screen.contains("- run_until"));
    pane.press("4");
    assert!(!pane.wait_for("[early").contains("[late"));
    pane.0.write("switch", "");
    pane.wait_for("[late");
    pane.press("3");
    pane.wait_until(|screen| screen.contains("+ early") && screen.contains("+ late"));
}

#[test]
fn quitting_ends_the_programs_and_prints_their_output() {
    let Some(pane) = Pane::start(BUILD, &format!("{TOP} -o saved -- sh -c \"cat; ./prog; true\""))
    else {
        return;
    };
    assert!(!pane.wait_for_first("early").contains("greeting"));
    pane.press("q");
    assert_eq!(pane.status_at_prompt(), 0);
    pane.wait_for("greeting to a terminal");
    pane.wait_until(|_| pane.0.try_run("grep -q '^State:.[RS]' /proc/$(cat pid)/status").code != 0);
    assert!(pane.0.report("saved").own("early") > 0.0);
}

#[test]
fn the_terminal_is_restored_after_each_signal() {
    for (signal, status) in [("INT", 130), ("TERM", 143), ("HUP", 129), ("USR1", 138)] {
        let Some(pane) = Pane::start(BUILD, &format!("{TOP} --no-calls -- ./prog")) else { return };
        pane.wait_for_first("early");
        match signal {
            "INT" => pane.press("C-c"),
            _ => pane.signal_arcprof(signal),
        }
        assert_eq!(pane.status_at_prompt(), status, "{signal}");
    }
}

#[test]
fn it_is_suspended_and_resumed_and_ends_with_its_terminal() {
    let Some(pane) = Pane::start(BUILD, &format!("{TOP} -- ./prog")) else { return };
    pane.wait_for_first("early");
    let arcprof = pane.0.run("cut -d ' ' -f 4 /proc/$(cat pid)/stat").stdout;
    pane.press("C-z");
    assert_eq!(pane.status_at_prompt(), 148);
    pane.type_line("fg");
    pane.wait_for_first("early");
    pane.press("p");
    pane.wait_for("[paused]");
    pane.tmux("kill-server");
    let is_alive = format!("grep -qs \"^State:.[RS]\" /proc/{}/status", arcprof.trim());
    pane.0.run(&format!("timeout 60 sh -c 'while {is_alive}; do sleep 0.05; done'"));
}

#[test]
fn without_a_terminal_it_prints_plain_tables_and_then_the_whole_run() {
    let sandbox = Sandbox::new();
    let driver = "until grep -qs early out; do sleep 0.05; done; touch switch; until grep -q ' late$' out; do sleep 0.05; done; touch stop";
    sandbox.run(BUILD);
    sandbox.fails(
        &format!("({driver}) & {TOP} -o saved --filter prog -- ./prog >out"),
        3,
        &["Saved"],
    );
    let out = sandbox.run("cat out").stdout;
    assert!(
        out.contains("greeting to a file") && !out.contains('\x1b') && !out.contains("libc"),
        "{out}"
    );
    assert!(out.matches("recent sample").count() >= 2, "{out}");
    let (whole, saved) = (out.rsplit_once(": all ").unwrap().1, sandbox.report("saved"));
    for function in ["early", "late"] {
        assert_eq!(saved.row(function)["self_samples"], samples(whole, function));
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let outcome = Sandbox::new().run(&format!("{BUILD}; {TOP} -- ./prog | head -n 1"));
    assert_eq!(outcome.stderr, "");
}

#[test]
fn mistakes_are_reported_before_the_program_starts() {
    let sandbox = Sandbox::new();
    sandbox.fails("arcprof top -o none/saved -- touch ran", 1, &["none/saved"]);
    sandbox.fails("arcprof top --interval 0 -- touch ran", 2, &["--interval"]);
    assert!(sandbox.files("ran").is_empty());
    let Some(pane) = Pane::start("true", "arcprof top -- ./absent") else { return };
    pane.wait_for("cannot run ./absent");
    assert_eq!(pane.status_at_prompt(), 1);
}

#[test]
fn a_process_that_it_did_not_start_runs_on_after_it_quits() {
    for method in ["", "--no-perf"] {
        let line = format!("./prog >/dev/null & {TOP} {method} -p $!");
        let Some(pane) = Pane::start(BUILD, &line).filter(|_| is_root()) else { return };
        pane.wait_for_first("early");
        pane.press("q");
        assert_eq!(pane.status_at_prompt(), 0);
        pane.type_line("touch switch stop; wait $!; echo program $?");
        pane.wait_for("program 3");
    }
}

#[test]
fn a_missing_binary_is_found_by_the_command_that_the_screen_names() {
    let Some(pane) = Pane::start(BUILD, &format!("{TOP} -- ./prog")) else { return };
    pane.tmux("resize-window -x 200");
    pane.wait_for_first("early");
    pane.0.run("mv prog moved");
    pane.press("w");
    pane.wait_for("Saved");
    pane.press("Enter");
    pane.wait_for("name a copy with `arcprof annotate -x` on the saved profile");
    let found = pane.0.run("arcprof annotate early -x moved --asm --all");
    assert!(!found.stderr.contains("no assembly") && found.stdout.contains("ret"), "{found:?}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn calls_are_counted_live_and_the_cost_of_that_is_not_what_it_opens_on() {
    let build = "echo '__attribute__((noipa)) int tiny(int n) { return n + 1; }
        int (*volatile call)(int) = tiny; int main() { for (;;) call(1); }' | gcc -O2 -g -xc - -o prog";
    let Some(pane) = Pane::start(build, "arcprof top --calls -- ./prog") else { return };
    let has_calls = |line: &str| line.ends_with(" tiny") && line.matches(',').count() >= 2;
    pane.wait_until(|screen| screen.contains("counting calls]") && screen.lines().any(has_calls));
    pane.press("s s s");
    pane.wait_for("by name");
    pane.press("c");
    let callers = pane.wait_until(|screen| !screen.contains("Calls so far"));
    assert!(!callers.contains("counting"), "{callers}");
}
