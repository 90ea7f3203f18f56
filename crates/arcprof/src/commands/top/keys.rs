//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Move(isize),
    MovePages(isize),
    Annotate,
    Callers,
    Back,
    Sort,
    Filter,
    Pause,
    Decay,
    NextEvent,
    NextView,
    Unfold,
    Save,
    Output,
    Help,
    Redraw,
    Suspend,
    Quit,
}

pub const HELP: &str = "\
↑ ↓ j k, PgUp PgDn, Home End   move
Enter, →   annotate the selected function, live
c          show its callers and callees
Esc, ←     go back; in the table, clear the filter
s          sort by self, total, calls or name
/          filter by name or module
p, Space   pause the screen; sampling goes on
d          decay on or off: recent samples, or the whole run
e          show the next event
v          in an annotation: source, assembly or both
a          in an annotation: all of it, or the hot regions
w          save the profile of the whole run
o          show the program's output
Ctrl-L     draw the screen again
q          quit, and end the command if arcprof started it";

pub const TABLE_HINTS: &str =
    "q quit  ? help  Enter annotate  c callers  s sort  / filter  p pause  w save";
pub const ANNOTATION_HINTS: &str =
    "q quit  ? help  Esc back  v source/assembly  a all  c callers  p pause  w save";
pub const OTHER_HINTS: &str = "q quit  ? help  Esc back  p pause  w save";

pub fn action(key: KeyEvent) -> Option<Action> {
    use KeyCode::*;
    Some(match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (Char('l'), true) => Action::Redraw,
        (Char('z'), true) => Action::Suspend,
        (_, true) => return None,
        (Up | Char('k'), _) => Action::Move(-1),
        (Down | Char('j'), _) => Action::Move(1),
        (Home | Char('g'), _) => Action::Move(isize::MIN),
        (End | Char('G'), _) => Action::Move(isize::MAX),
        (PageUp, _) => Action::MovePages(-1),
        (PageDown, _) => Action::MovePages(1),
        (Enter | Right, _) => Action::Annotate,
        (Esc | Left | Backspace, _) => Action::Back,
        (Char('c'), _) => Action::Callers,
        (Char('s'), _) => Action::Sort,
        (Char('/'), _) => Action::Filter,
        (Char('p' | ' '), _) => Action::Pause,
        (Char('d'), _) => Action::Decay,
        (Char('e'), _) => Action::NextEvent,
        (Char('v'), _) => Action::NextView,
        (Char('a'), _) => Action::Unfold,
        (Char('w'), _) => Action::Save,
        (Char('o'), _) => Action::Output,
        (Char('?' | 'h') | F(1), _) => Action::Help,
        (Char('q'), _) => Action::Quit,
        _ => return None,
    })
}

/// Applies a key to the filter that is being typed, and returns whether typing goes on.
pub fn edit(filter: &mut String, key: KeyEvent) -> bool {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Esc, _) | (KeyCode::Char('u'), true) => filter.clear(),
        (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = filter.pop(),
        (KeyCode::Char(typed), false) => filter.push(typed),
        _ => {}
    }
    !matches!(key.code, KeyCode::Esc | KeyCode::Enter | KeyCode::Up | KeyCode::Down)
}
