//! A table of text that fits the terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::command_line::shorten_command_line;
use crate::shorten::shorten;
use arcprof_profile::text::printable;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

const GAP: usize = 2;
/// Optional columns are dropped until the last one has this much room, or all it needs.
const NAME_ROOM: usize = 26;
/// The same in a table that scrolls, whose other screens have the figures that it drops.
const SCROLLING_NAME_ROOM: usize = 38;
const LABEL_ROOM: usize = 16;

/// The colour for a row with this share of the whole.
pub fn heat(part: u64, whole: u64) -> Style {
    match part as f64 / whole.max(1) as f64 {
        0.1.. => AnsiColor::Red.on_default().bold(),
        0.02.. => AnsiColor::Yellow.on_default(),
        _ => Style::new(),
    }
}

pub struct Column {
    heading: &'static str,
    is_text: bool,
    /// For the last column.
    shorten: fn(&str, usize) -> Cow<str>,
    /// Columns with the highest rank are dropped first, and those with 0 never.
    drop_rank: u8,
}

impl Column {
    pub fn number(heading: &'static str) -> Self {
        Self { heading, is_text: false, shorten, drop_rank: 0 }
    }

    pub fn text(heading: &'static str) -> Self {
        Self { heading, is_text: true, shorten, drop_rank: 0 }
    }

    pub fn command_line(heading: &'static str) -> Self {
        Self { shorten: shorten_command_line, ..Self::text(heading) }
    }

    pub fn optional(self, drop_rank: u8) -> Self {
        Self { drop_rank, ..self }
    }
}

struct Row {
    cells: Vec<String>,
    style: Style,
    prefix: String,
}

/// The last column holds names and takes the remaining room. Empty columns are left out.
pub struct TextTable {
    columns: Vec<Column>,
    rows: Vec<Row>,
    /// The widths that the columns had before, when it showed other rows.
    former_widths: Vec<usize>,
    name_room: usize,
}

impl TextTable {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { columns, rows: Vec::new(), former_widths: Vec::new(), name_room: NAME_ROOM }
    }

    /// For a table that scrolls: no column gets narrower than it was, so that few rows shift.
    pub fn keep_widths(&mut self, widths: &mut Vec<usize>) {
        self.former_widths.clone_from(widths);
        *widths = self.widths();
        self.name_room = SCROLLING_NAME_ROOM.max(self.widest_prefix() + NAME_ROOM);
    }

    fn widest_prefix(&self) -> usize {
        self.rows.iter().map(|row| row.prefix.width()).max().unwrap_or(0)
    }

    fn widths(&self) -> Vec<usize> {
        let width = |(index, column): (usize, &Column)| {
            let widest = self.rows.iter().map(|row| row.cells[index].width()).max().unwrap_or(0);
            let needed = if widest == 0 { 0 } else { widest.max(column.heading.width()) };
            needed.max(self.former_widths.get(index).copied().unwrap_or(0))
        };
        self.columns.iter().enumerate().map(width).collect()
    }

    /// `style` is for the first cell.
    pub fn row(&mut self, style: Style, cells: Vec<String>) {
        self.indented_row(style, String::new(), cells);
    }

    /// `prefix` stands before the name and is never shortened.
    pub fn indented_row(&mut self, style: Style, prefix: String, cells: Vec<String>) {
        let cells = cells.iter().map(|cell| printable(cell).into_owned()).collect();
        self.rows.push(Row { cells, style, prefix });
    }

    pub fn write(&self, out: &mut dyn Write, limit: Option<usize>) -> io::Result<()> {
        let (widths, name_room) = self.fit(limit);
        let cells = self.columns.iter().map(|column| column.heading.to_owned()).collect();
        let heading = Row { cells, style: Style::new(), prefix: String::new() };
        writeln!(out, "{BOLD}{}{BOLD:#}", self.line(&heading, &widths, name_room))?;
        self.rows.iter().try_for_each(|row| writeln!(out, "{}", self.line(row, &widths, name_room)))
    }

    /// The width of each column but the last, 0 where it is left out, and the room for the last.
    fn fit(&self, limit: Option<usize>) -> (Vec<usize>, usize) {
        let mut widths = self.widths();
        let names = widths.pop().unwrap_or(0) + self.widest_prefix();
        let Some(limit) = limit else { return (widths, usize::MAX) };
        let room = |widths: &[usize]| {
            limit.saturating_sub(widths.iter().filter(|&&w| w > 0).map(|w| w + GAP).sum())
        };
        if room(&widths) < names {
            let labels = widths.iter_mut().zip(&self.columns).filter(|(_, column)| column.is_text);
            labels.for_each(|(width, _)| *width = LABEL_ROOM.min(*width));
        }
        while room(&widths) < names.min(self.name_room) {
            let optional = (0..widths.len())
                .filter(|&index| widths[index] > 0 && self.columns[index].drop_rank > 0);
            let Some(dropped) = optional.max_by_key(|&index| self.columns[index].drop_rank) else {
                break;
            };
            widths[dropped] = 0;
        }
        let room = room(&widths);
        (widths, room)
    }

    fn line(&self, row: &Row, widths: &[usize], name_room: usize) -> String {
        let mut line = String::new();
        for (index, &width) in widths.iter().enumerate().filter(|(_, width)| **width > 0) {
            let style = if index == 0 { row.style } else { Style::new() };
            let cell = shorten(&row.cells[index], width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let (before, after) =
                if self.columns[index].is_text { ("", &*padding) } else { (&*padding, "") };
            line += &format!("{before}{style}{cell}{style:#}{after}{:GAP$}", "");
        }
        let shorten = self.columns[widths.len()].shorten;
        let name =
            shorten(&row.cells[widths.len()], name_room.saturating_sub(row.prefix.width()).max(8));
        if name.is_empty() { line.trim_end().into() } else { line + &row.prefix + &name }
    }
}
