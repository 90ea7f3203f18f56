//! Styled lines, which every screen is made of, and the scrolling of a list of them.

use std::io;

use arcprof_profile::text::printable;
use arcprof_report::table::{TextTable, heat};
use arcprof_report::{prefix, wrap};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;

pub type Lines = Vec<Line<'static>>;

pub fn line(text: &str) -> Line<'static> {
    Line::from(printable(text).into_owned())
}

/// All of `text`, with `lead` before its first line and as much room before the others.
pub fn paragraph(lead: &str, text: &str, width: usize) -> Lines {
    let indent = " ".repeat(lead.chars().count());
    // A character may be two columns wide.
    let room = width.saturating_sub(indent.len()).max(2);
    let mut lines = Lines::new();
    for part in wrap(&printable(text), room) {
        let mut rest = part.as_str();
        while !rest.is_empty() {
            let first = rest.chars().next().map_or(0, char::len_utf8);
            let (fitting, beyond) = rest.split_at(prefix(rest, room).len().max(first));
            lines
                .push(line(&format!("{}{fitting}", if lines.is_empty() { lead } else { &indent })));
            rest = beyond;
        }
    }
    lines
}

pub fn warning(text: &str, width: usize) -> Lines {
    paragraph("! ", text, width).into_iter().map(Stylize::yellow).collect()
}

/// The lines that a report writes, without its styles.
pub fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Lines {
    let mut text = Vec::new();
    write(&mut text).expect("writing to memory cannot fail");
    let text = String::from_utf8_lossy(&text);
    anstream::adapter::strip_str(&text).to_string().lines().map(line).collect()
}

/// The names of the columns, then a line for each row.
pub fn table(table: &TextTable, width: usize) -> Lines {
    let mut lines = written(|out| table.write(out, Some(width)));
    lines[0].style = Style::new().bold();
    lines
}

/// The colour that reports give to this share.
pub fn warmth(part: u64, whole: u64) -> Style {
    match heat(part, whole) {
        style if style.is_plain() => Style::new(),
        style if style == heat(1, 1) => Style::new().fg(Color::Red),
        _ => Style::new().fg(Color::Yellow),
    }
}

pub fn select(line: &mut Line, width: usize) {
    line.style = Style::new().reversed();
    line.push_span(" ".repeat(width.saturating_sub(line.width())));
}

/// The room below the header.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub width: usize,
    pub height: usize,
}

impl Room {
    /// What is left of it for rows, beside one other line.
    pub fn rows(self) -> usize {
        self.height.saturating_sub(1).max(1)
    }
}

/// Moves the `first` visible of `count` rows as little as shows the `selected` one, and returns
/// the visible ones.
pub fn scroll(
    first: &mut usize,
    selected: usize,
    count: usize,
    room: usize,
) -> std::ops::Range<usize> {
    let highest = selected.min(count.saturating_sub(room));
    *first = highest.min(*first).max((selected + 1).saturating_sub(room));
    *first..count.min(*first + room)
}

/// One of `count` things, `steps` from the one at `position`, and round again past either end.
pub fn cycle(position: usize, steps: isize, count: usize) -> usize {
    (position as isize + steps).rem_euclid(count.max(1) as isize) as usize
}
