//! `arcprof browse` on a terminal of tmux's, with profiles whose figures are known by construction.

#[path = "export/fixture.rs"]
#[allow(dead_code, reason = "the tests of `export` use the rest")]
mod fixture;
#[path = "support/pane.rs"]
mod pane;
mod support;

use arcprof_profile::formats::native;
use arcprof_profile::*;

use fixture::{EMPTY, KNOWN, Recipe};
use pane::Pane;

/// The shell writes the id that arcprof will have into `pid`.
fn browse(profile: &Profile, command: &str) -> Option<Pane> {
    let pane = Pane::start("true", "true")?;
    pane.0.write("arcprof.data", native::write(profile).unwrap());
    pane.0.write("start", format!("echo $$ >pid; ulimit -c 0; exec env {command}"));
    pane.tmux("resize-window -x 80 -y 24");
    pane.type_line("bash start");
    pane.wait_for("q quit");
    Some(pane)
}

impl Pane {
    /// Waits until these are the ends of consecutive lines, whatever the spaces between words.
    #[track_caller]
    fn wait_for_lines(&self, expected: &[&str]) -> String {
        self.wait_until(|screen| {
            let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
            let lines: Vec<_> = screen.lines().map(words).collect();
            let fits =
                |part: &[String]| part.iter().zip(expected).all(|(it, end)| it.ends_with(end));
            lines.windows(expected.len()).any(fits)
        })
    }
}

#[test]
fn the_table_the_trees_and_the_flame_graph_show_the_known_figures() {
    let Some(pane) = browse(&KNOWN.profile(), "arcprof browse") else { return };
    pane.wait_for("Shares are of 1.00 s of cpu-clock, in 1,000 samples");
    pane.wait_until(|screen| {
        let row = screen.lines().find(|line| line.ends_with(" work")).unwrap_or_default();
        ["60.0%", "70.0%", "5,000,000,007"].iter().all(|figure| row.contains(figure))
    });
    pane.press("Tab");
    pane.wait_for_lines(&[
        "80.0% 800 ms prog - main",
        "40.0% 400 ms prog - parse",
        "40.0% 400 ms 40.0% prog work",
        "35.0% 350 ms 25.0% prog - draw",
        "10.0% 100 ms prog - work [recursive]",
        "10.0% 100 ms 10.0% prog leaf",
    ]);
    pane.press("r i");
    pane.wait_for_lines(&["10.0% 100 ms prog - work", "10.0% 100 ms prog - work", "leaf"]);
    pane.wait_for_lines(&["40.0% 400 ms 30.0% prog - work", "10.0% prog step [inlined]"]);
    pane.press("r i 3 Right");
    pane.wait_for_lines(&["60.0% 600 ms prog - work", "400 ms prog + parse", "200 ms prog worker"]);
    pane.press("4 Home Down Down Right Enter");
    pane.wait_for("35.0% (350 ms), self 25.0%: draw");
    pane.wait_for(&format!("\n[{:78}]\n[{:20}]\n", "draw", "work [recursive]"));
    pane.press("Escape");
    pane.wait_for(&format!("\n[{:62}][{:14}]\n", "main", "worker"));
    pane.press("c");
    pane.wait_for("draw in prog");
    pane.press("? q");
    assert_eq!(pane.status_at_prompt(), 0);
}

#[test]
fn a_thread_and_an_event_apply_to_every_screen() {
    let mut profile = KNOWN.profile();
    let metric = profile.metrics.push(Metric::new("off-cpu", Unit::WaitNanoseconds));
    let last = *profile.samples.rows().last().unwrap();
    profile.samples.push(Sample { metric, amount: Amount::new(3, 3_000_000_000), ..last });
    let Some(pane) = browse(&profile, "arcprof browse --tree") else { return };
    pane.wait_for("Shares are of 4.00 s of wall");
    pane.press("e");
    pane.wait_for("Shares are of 1.00 s of cpu-clock");
    pane.press("t / s e c o n d Enter");
    pane.wait_for_lines(&["800 ms first (thread 100 of 100)", "200 ms second (thread 101 of 100)"]);
    pane.press("Enter");
    let screens = [
        ("2", "100.0% 200 ms prog - worker"),
        ("3", "100.0% 200 ms prog + work"),
        ("4", "[worker ]"),
        ("1 c", "self 200 ms (100.0%), total 200 ms (100.0%), 5,000,000,007 calls (4 recursive)"),
        ("a", "200 samples, self 200 ms (100.0%), total 200 ms (100.0%), 5,000,000,007 calls"),
        ("e", "3 samples, self 3.00 s (100.0%), total 3.00 s (100.0%), 5,000,000,007 calls"),
    ];
    for (keys, line) in screens {
        pane.press(keys);
        let screen = pane.wait_for_lines(&[line]);
        assert!(screen.contains("[thread 101 second]") && !screen.contains("main"), "{screen}");
    }
    pane.press("? End");
    pane.wait_for("Call counts are those of the whole run");
    pane.press("e e t Home Enter 2");
    pane.wait_for_lines(&["80.0% 800 ms prog - main"]);
}

#[test]
fn it_takes_the_filters_and_a_profile_from_a_pipe() {
    let command = "arcprof browse - --thread first --focus draw --inverted < <(cat arcprof.data)";
    let Some(pane) = browse(&KNOWN.profile(), command) else { return };
    pane.press("Right");
    pane.wait_for_lines(&["71.4% 250 ms prog - draw", "250 ms prog main", "100 ms prog + leaf"]);
    pane.press("q");
    assert_eq!(pane.status_at_prompt(), 0);
}

#[test]
fn names_stay_text_and_keep_their_columns_without_colour_and_in_any_size() {
    let long = format!("std::map<{0}, {0}>::operator[]({0}&&)", "std::__cxx11::basic_string<char>");
    let stacks = [
        (0, "main|漢字の関数", 500),
        (0, "main|\x1b[2J\x1b]2;owned\x07", 250),
        (0, &format!("main|{long}"), 250),
    ];
    let profile = Recipe { stacks: &stacks, command: "prog HOSTILE", ..EMPTY }.profile();
    let Some(pane) = browse(&profile, "NO_COLOR=1 arcprof browse") else { return };
    pane.wait_for("\\u{1b}[2J\\u{1b}]2;owned\\u{7}");
    pane.wait_for("::operator[](");
    pane.press("4 Down Down");
    pane.wait_for(&format!("\n[漢字の関数{:28}][", ""));
    let styled = pane.wait_for("self 50.0%: 漢字の関数") + &pane.tmux("capture-pane -p -e");
    assert!(styled.contains("7m[漢字") && !styled.contains("48;5;"), "{styled}");
    pane.press("/ m a p Enter f");
    pane.wait_until(|screen| screen.replace([' ', '\n'], "").contains(&long.replace(' ', "")));
    assert!(!pane.tmux("display -p '#{pane_title}'").contains("owned"));

    for size in ["-x 1 -y 1", "-x 7 -y 3", "-x 40 -y 10"] {
        pane.tmux(&format!("resize-window {size}"));
        pane.press("1 Down 2 End 3 Right 4 Down c t '?'");
    }
    pane.press("1 Escape Home");
    pane.wait_for_lines(&["50.0% 50.0% 漢字の関数"]);
}

#[test]
fn source_and_assembly_are_shown_and_searched() {
    let build = "gcc -O1 -g -pg $SRC/export/calls.c -o prog && ./prog";
    let Some(pane) = Pane::start(build, "arcprof browse gmon.out -x prog --tree") else { return };
    pane.wait_for("q quit");
    pane.press("1 / m a i n Enter Enter a");
    pane.wait_for("int main(");
    pane.press("v / r e t Enter");
    let assembly = pane.wait_for("Match 1 of");
    assert!(assembly.contains(" ret") && !assembly.contains("Source"), "{assembly}");
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let signals =
        [("INT", 130), ("TERM", 143), ("HUP", 129), ("QUIT", 131), ("SEGV", 139), ("40", 168)];
    for (signal, status) in signals {
        let Some(pane) = browse(&KNOWN.profile(), "arcprof browse") else { return };
        match signal {
            "INT" => pane.press("C-c"),
            _ => _ = pane.0.run(&format!("kill -{signal} $(cat pid)")),
        }
        assert_eq!(pane.status_at_prompt(), status, "{signal}");
    }
}

#[test]
fn it_is_suspended_and_ends_with_its_terminal_even_if_it_ignores_the_hang_up() {
    let Some(pane) = browse(&KNOWN.profile(), "--ignore-signal=HUP arcprof browse") else { return };
    pane.press("C-z");
    assert_eq!(pane.status_at_prompt(), 148);
    pane.type_line("fg");
    pane.wait_for("q quit");
    pane.tmux("kill-server");
    let is_alive = "grep -qs ^State:.[RS] /proc/$(cat pid)/status";
    pane.0.run(&format!("timeout 60 sh -c 'while {is_alive}; do sleep 0.05; done'"));
}

#[test]
fn mistakes_are_told_on_the_ordinary_screen() {
    let sandbox = fixture::known();
    let outcome =
        sandbox.fails("arcprof browse", 1, &["needs a terminal", "ssh -t", "arcprof report"]);
    assert_eq!(outcome.stdout, "");
    let Some(pane) = Pane::start("true", "arcprof browse absent") else { return };
    pane.wait_for("cannot read absent");
    assert_eq!(pane.status_at_prompt(), 1);
}
