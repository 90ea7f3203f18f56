//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Table,
    Tree,
    Inverted,
    Flame,
}

impl Tab {
    pub(crate) const ALL: [Self; 4] = [Self::Table, Self::Tree, Self::Inverted, Self::Flame];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Move(isize),
    MovePages(isize),
    Left,
    Right,
    Enter,
    Back,
    Show(Tab),
    NextTab(isize),
    Annotate,
    Callers,
    Details,
    OpenAll,
    CloseAll,
    Sort,
    Search,
    NextMatch(isize),
    Threads,
    NextEvent,
    Inline,
    Recursion,
    NextView,
    Help,
    Pause,
    Decay,
    Save,
    Output,
    Redraw,
    Suspend,
    Quit,
}

/// Keys, and what they do.
pub type Help = &'static [(&'static str, &'static str)];

pub const HELP: Help = &[
    ("1 2 3 4, Tab", "the table, the tree, the inverted tree, the flame graph"),
    ("↑ ↓ j k", "move; also PgUp, PgDn, Home and End"),
    ("Enter", "table: annotate; tree: open or close; flame graph: zoom"),
    ("→ ←", "tree: open, close; flame graph: move; annotation: scroll"),
    ("+ -", "tree: open, or close, the branches below"),
    ("Esc", "go back, zoom out, or clear the search"),
    ("a", "annotate the function; there, all of it or the hot regions"),
    ("v", "in an annotation: source, assembly or both"),
    ("c", "show its callers and callees"),
    ("f", "show its full name, module and file"),
    ("/, n N", "search, which filters the table; next and previous match"),
    ("s", "sort by self, total, calls or name"),
    ("t", "choose a thread or a process"),
    ("e", "show the next event"),
    ("i", "inlined functions on or off"),
    ("r", "recursion folded or not"),
    ("Ctrl-L, Ctrl-Z", "draw the screen again; suspend"),
];
pub const SAVED_HELP: Help = &[("q", "quit")];
pub const LIVE_HELP: Help = &[
    ("p, Space", "pause the screen; sampling goes on"),
    ("d", "decay on or off: recent samples, or the whole run"),
    ("w", "save the profile of the whole run"),
    ("o", "show the program's output"),
    ("q", "quit, and end the command if arcprof started it"),
];

pub fn action(key: KeyEvent, is_live: bool) -> Option<Action> {
    use KeyCode::*;
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return match key.code {
            Char('l') => Some(Action::Redraw),
            Char('z') => Some(Action::Suspend),
            _ => None,
        };
    }
    Some(match key.code {
        Char('p' | ' ') if is_live => Action::Pause,
        Char('d') if is_live => Action::Decay,
        Char('w') if is_live => Action::Save,
        Char('o') if is_live => Action::Output,
        Up | Char('k') => Action::Move(-1),
        Down | Char('j') => Action::Move(1),
        Home | Char('g') => Action::Move(isize::MIN),
        End | Char('G') => Action::Move(isize::MAX),
        PageUp => Action::MovePages(-1),
        PageDown | Char(' ') => Action::MovePages(1),
        Left => Action::Left,
        Right => Action::Right,
        Enter => Action::Enter,
        Esc | Backspace => Action::Back,
        Char(digit @ '1'..='4') => Action::Show(self::Tab::ALL[digit as usize - '1' as usize]),
        Tab => Action::NextTab(1),
        BackTab => Action::NextTab(-1),
        Char('a') => Action::Annotate,
        Char('c') => Action::Callers,
        Char('f') => Action::Details,
        Char('+' | '*') => Action::OpenAll,
        Char('-') => Action::CloseAll,
        Char('s') => Action::Sort,
        Char('/') => Action::Search,
        Char('n') => Action::NextMatch(1),
        Char('N') => Action::NextMatch(-1),
        Char('t') => Action::Threads,
        Char('e') => Action::NextEvent,
        Char('i') => Action::Inline,
        Char('r') => Action::Recursion,
        Char('v') => Action::NextView,
        Char('?' | 'h') | F(1) => Action::Help,
        Char('q') => Action::Quit,
        _ => return None,
    })
}

/// Applies a key to the text that is being typed, and returns whether typing goes on.
pub fn edit(text: &mut String, key: KeyEvent) -> bool {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Esc, _) | (KeyCode::Char('u'), true) => text.clear(),
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = text.pop(),
        (KeyCode::Char(typed), false) => text.push(typed),
        _ => {}
    }
    !matches!(key.code, KeyCode::Esc | KeyCode::Enter | KeyCode::Up | KeyCode::Down)
}
