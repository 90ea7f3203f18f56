//! Screens drawn into memory. `tests/browse.rs` of the command has those on a real terminal.

use arcprof_profile::analysis::Sort;
use arcprof_profile::testing::profile;
use arcprof_profile::{Id, MetricId, Profile};
use proptest::prelude::*;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::Modifier;

use crate::{Browser, Settings, Snapshot, Tab};

struct Screen {
    browser: Browser<'static>,
    buffer: Buffer,
}

impl Screen {
    fn new(profile: Profile, width: u16, height: u16) -> Self {
        let mut browser = Browser::new(Settings {
            annotator: Default::default(),
            metric: MetricId::from_index(0),
            tab: Tab::Table,
            sort: Sort::Own,
            search: String::new(),
            shows_inlined: false,
            is_filtered: false,
            output: None,
        });
        browser.show(Snapshot::saved(profile));
        let mut screen = Self { browser, buffer: Buffer::empty(Rect::new(0, 0, width, height)) };
        screen.press("");
        screen
    }

    /// Arrows stand for their keys, `⏎` for Enter and `⎋` for Esc.
    fn press(&mut self, keys: &str) -> &mut Self {
        use KeyCode::*;
        let named = [('↑', Up), ('↓', Down), ('←', Left), ('→', Right), ('⏎', Enter), ('⎋', Esc)];
        for key in keys.chars() {
            let code = named.iter().find(|(sign, _)| *sign == key).map_or(Char(key), |it| it.1);
            self.browser.press(code.into());
        }
        self.buffer.reset();
        self.browser.draw(&mut self.buffer);
        self
    }

    /// The lines above the hints, with only the cells that have `modifier`.
    fn text(&self, modifier: Modifier) -> Vec<String> {
        let rows = self.buffer.content.chunks(self.buffer.area.width.into()).rev().skip(1).rev();
        let line = |row: &[ratatui::buffer::Cell]| -> String {
            row.iter().filter(|it| it.modifier.contains(modifier)).map(|it| it.symbol()).collect()
        };
        rows.map(|row| line(row).trim_end().into()).filter(|it: &String| !it.is_empty()).collect()
    }

    fn selected(&self) -> String {
        self.text(Modifier::REVERSED).concat().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// What follows the tabs.
    fn body(&self) -> Vec<String> {
        let lines = self.text(Modifier::empty());
        let tabs =
            lines.iter().position(|line| line.contains("[1 Table]") || line.contains("[4 Fl"));
        lines[tabs.unwrap() + 1..].into()
    }
}

fn known() -> Profile {
    let stacks = [
        ("main;parse;work", 500),
        ("main;draw;work", 250),
        ("main;draw", 124),
        ("main;draw;rare;speck", 1),
        ("main+step", 125),
    ];
    profile(&stacks, &[("parse", "work", 7)])
}

#[test]
fn a_frame_is_as_wide_as_its_share_of_the_zoom() {
    let mut screen = Screen::new(known(), 40, 24);
    let expected = [
        "[all                                   ]",
        "[main                                  ]",
        "[parse             ][draw         ]",
        "[work              ][work    ]",
    ];
    assert_eq!(screen.press("4").body()[1..], expected);
    let zoomed = screen.press("↓↓→⏎").body();
    assert_eq!(zoomed[0], "37.5% (375 ms), self 12.4%: draw");
    assert_eq!(zoomed[3..], [format!("[{:38}]", "draw"), format!("[{:24}]", "work")]);
    assert_eq!(screen.press("⎋").body()[1..], expected);
    assert_eq!(screen.selected(), "[draw ]");
}

#[test]
fn a_search_reaches_what_is_closed_or_too_narrow_to_draw() {
    let mut screen = Screen::new(known(), 80, 24);
    assert!(screen.press("4/speck⏎").selected().starts_with("[speck "));
    assert_eq!(screen.press("⎋").selected(), "[draw ]");
    assert_eq!(screen.press("2/speck⏎").selected(), "0.1% 1.00 ms 0.1% prog speck");
    assert!(screen.press("/work⏎").selected().starts_with("50.0% 500 ms"));
    assert!(screen.text(Modifier::empty()).concat().contains("search: work, in 75.0% of all"));
    assert!(screen.press("n").selected().starts_with("25.0% 250 ms"));
    assert!(screen.press("n").selected().starts_with("50.0% 500 ms"));
    // It has no time of its own, so it is not a root.
    assert_eq!(screen.press("3/rare⏎").selected(), "0.1% 1.00 ms prog + rare");
}

#[test]
fn branches_open_and_close() {
    let mut screen = Screen::new(known(), 80, 24);
    assert_eq!(screen.press("3").selected(), "75.0% 750 ms prog + work");
    assert_eq!(screen.press("→→").selected(), "50.0% 500 ms prog + parse");
    assert_eq!(screen.press("↓").selected(), "25.0% 250 ms prog + draw");
    assert_eq!(screen.press("←+↓↓").selected(), "50.0% 500 ms prog main");
    assert_eq!(screen.press("g-↓").selected(), "12.5% 125 ms prog main");
}

#[test]
fn the_chosen_function_stays_selected_from_screen_to_screen() {
    let mut screen = Screen::new(known(), 80, 24);
    assert!(screen.press("/parse⏎⎋↓↓").selected().ends_with(" draw"));
    for keys in ["2", "3", "4", "i", "1"] {
        assert!(screen.press(keys).selected().contains("draw"), "{keys}");
    }
    assert!(screen.press("gc↓↓").selected().ends_with("prog draw"));
    assert_eq!(screen.press("c").selected(), "draw in prog");
    assert!(screen.press("1/step⏎").selected().ends_with("step [inlined]"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn no_keys_size_or_name_make_it_fail_or_write_controls(
        stacks in prop::collection::vec(("([ab漢\x1b]{1,3}(\\+c)?;){0,5}(a|b::c<d>|❤\u{fe0f})", 0..999u64), 0..8),
        keys in prop::collection::vec("[1-4acfsnNteirvgG?+ ↑↓←→⏎⎋-]{1,4}|/[ab]?⏎", 0..24),
        width in 0..90u16,
        height in 0..30u16,
    ) {
        let stacks = Vec::from_iter(stacks.iter().map(|(stack, samples)| (&**stack, *samples)));
        let calls = [("a", "b", 2), ("b", "a", 1), ("", "a", 1)];
        let mut screen = Screen::new(profile(&stacks, &calls), width, height);
        for keys in keys {
            let cells = &screen.press(&keys).buffer.content;
            prop_assert!(cells.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}
