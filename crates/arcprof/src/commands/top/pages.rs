//! The contents of the screen's pages, as styled lines.

use std::io;

use arcprof_annotate::{Annotation, Layout, RowKind};
use arcprof_profile::analysis::{Flat, Group};
use arcprof_profile::text::printable;
use arcprof_profile::{FunctionId, MetricId, Profile};
use arcprof_report::table::heat;
use arcprof_report::{Report, write_summary};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;

use super::keys;
use super::table::{Entry, text_table};

pub type Lines = Vec<Line<'static>>;

pub fn line(text: &str) -> Line<'static> {
    Line::from(printable(text).into_owned())
}

pub fn warning(text: &str) -> Line<'static> {
    line(&format!("! {text}")).yellow()
}

/// The lines that a report writes, without its styles.
fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Lines {
    let mut text = Vec::new();
    write(&mut text).expect("writing to memory cannot fail");
    anstream::adapter::strip_str(&String::from_utf8_lossy(&text))
        .to_string()
        .lines()
        .map(line)
        .collect()
}

/// The colour that reports give to this share.
fn warmth(part: u64, whole: u64) -> Style {
    match heat(part, whole) {
        style if style.is_plain() => Style::new(),
        style if style == heat(1, 1) => Style::new().fg(Color::Red),
        _ => Style::new().fg(Color::Yellow),
    }
}

/// The names of the columns, then a line for each entry.
pub fn table(
    profile: &Profile,
    flat: &Flat,
    entries: &[Entry],
    selected: usize,
    width: usize,
) -> Lines {
    let mut lines = written(|out| text_table(profile, flat, entries).write(out, Some(width)));
    lines[0].style = Style::new().bold();
    for (index, (line, entry)) in lines[1..].iter_mut().zip(entries).enumerate() {
        line.style = warmth(flat.rows[entry.group].own.weight, flat.all.weight);
        if index == selected {
            line.style = Style::new().reversed();
            line.push_span(" ".repeat(width.saturating_sub(line.width())));
        }
    }
    lines
}

pub fn callers(profile: &Profile, flat: &Flat, function: FunctionId, width: usize) -> Lines {
    let report = Report { profile, flat, width: Some(width), filtered: true };
    let mut groups = flat.groups.groups.iter();
    let Some((id, _)) = groups.find(|(_, group)| **group == Group::Function(function)) else {
        return Vec::new();
    };
    let mut lines = written(|out| report.write_callers(out, id));
    lines[0].style = Style::new().bold();
    lines
}

pub fn annotation(annotation: &Annotation, layout: Layout) -> Lines {
    let rows = annotation.rows(layout).into_iter().map(|row| match row.kind {
        RowKind::Title => line(&row.text).bold(),
        RowKind::Plain => line(&row.text),
        RowKind::Region => line(&row.text).cyan(),
        RowKind::Interleaved => line(&row.text).dim(),
        RowKind::Fold => line(&row.text.replace("--all", "`a`")).dim(),
        RowKind::Source | RowKind::Instruction => {
            line(&row.text).style(warmth(row.own.weight, annotation.own.weight))
        }
    });
    annotation.warnings.iter().map(|text| warning(text)).chain(rows).collect()
}

/// The keys, then the summary of the whole run with every warning in full.
pub fn help(whole: &Profile, metric: MetricId, width: usize) -> Lines {
    let summary = written(|out| write_summary(out, whole, metric, Some(width)));
    keys::HELP.lines().map(line).chain([Line::default()]).chain(summary).collect()
}
