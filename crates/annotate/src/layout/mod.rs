//! An annotation as lines of text, with the hot regions first and the cold ones folded.

mod assembly;
mod regions;
mod source;

use std::borrow::Cow;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use arcprof_profile::Amount;
use arcprof_profile::text::{count, counted, percent, printable, quantity};
use arcprof_report::shorten;
use arcprof_report::table::{BOLD, DIM, heat};
use unicode_width::UnicodeWidthChar;

use crate::{Annotation, Cost};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// The source, then the assembly with its source lines in between.
    #[default]
    Both,
    Source,
    Assembly,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub view: View,
    /// Everything in its own order, with nothing folded. Rows then keep their place as samples come.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    /// The function's name, or the names of columns.
    Title,
    /// The function's totals, or a blank line.
    Plain,
    /// The start of a region.
    Region,
    Source,
    /// A source line among instructions.
    Interleaved,
    Instruction,
    /// Stands for what was left out.
    Fold,
}

/// One line of text, free of control characters and styles.
#[derive(Clone, Debug)]
pub struct Row {
    pub kind: RowKind,
    pub text: String,
    /// The samples on it, to be compared with the annotation's `own`.
    pub own: Amount,
}

impl Annotation {
    /// The warnings are not among the rows.
    pub fn rows(&self, layout: Layout) -> Vec<Row> {
        let mut page = Page::new(self, layout);
        page.title();
        let has_text = self.instructions.iter().any(|instruction| instruction.text.is_some());
        // A view that would be empty gives way to the other.
        let has_source = !self.lines.is_empty() && layout.view != View::Assembly;
        if has_source {
            page.source();
        }
        if !has_source || (layout.view == View::Both && has_text) {
            page.assembly();
        }
        page.rows
    }

    /// Writes the rows with ANSI styles, cut to `width` columns.
    pub fn write(
        &self,
        out: &mut dyn Write,
        layout: Layout,
        width: Option<usize>,
    ) -> io::Result<()> {
        for row in self.rows(layout) {
            let style = match row.kind {
                RowKind::Title => BOLD,
                RowKind::Plain => Style::new(),
                RowKind::Region => AnsiColor::Cyan.on_default(),
                RowKind::Interleaved | RowKind::Fold => DIM,
                RowKind::Source | RowKind::Instruction => heat(row.own.weight, self.own.weight),
            };
            let width = width.filter(|_| row.kind != RowKind::Plain).unwrap_or(usize::MAX);
            writeln!(out, "{style}{}{style:#}", cut(&row.text, width))?;
        }
        Ok(())
    }
}

fn cut(text: &str, width: usize) -> String {
    let mut used = 0;
    let mut ends = text.char_indices().map(|(at, c)| {
        used += c.width().unwrap_or(0);
        (at, used)
    });
    match (ends.find(|&(_, used)| used >= width), ends.next()) {
        (Some((at, _)), Some(_)) => format!("{}…", &text[..at]),
        _ => text.to_owned(),
    }
}

struct Page<'a> {
    annotation: &'a Annotation,
    layout: Layout,
    rows: Vec<Row>,
    /// The heading and width of each column of numbers; the width is 0 if it is left out.
    columns: [(&'static str, usize); 4],
}

impl<'a> Page<'a> {
    fn new(annotation: &'a Annotation, layout: Layout) -> Self {
        let lines = annotation.lines.iter().map(|line| &line.cost);
        let costs =
            lines.chain(annotation.instructions.iter().map(|instruction| &instruction.cost));
        let most_calls = costs.clone().map(Cost::call_count).max().unwrap_or(0);
        let has_totals = annotation.has_stacks && { costs }.any(|cost| cost.own != cost.total);
        let columns = [
            ("Self", 6),
            ("Samples", count(annotation.own.samples).len().max(7)),
            ("Total", if has_totals { 6 } else { 0 }),
            ("Calls", if most_calls > 0 { count(most_calls).len().max(5) } else { 0 }),
        ];
        Self { annotation, layout, rows: Vec::new(), columns }
    }

    fn title(&mut self) {
        let Annotation { function, module, own, total, all, unit, .. } = self.annotation;
        let mark = if self.annotation.is_inlined { " [inlined]" } else { "" };
        let place = if module.is_empty() { String::new() } else { format!(" in {module}") };
        self.push(RowKind::Title, &format!("{function}{mark}{place}"));
        let describe = |it: &Amount| {
            format!("{} ({})", quantity(*unit, it.weight as f64), percent(it.weight, all.weight))
        };
        let mut facts = format!("{}, self {}", counted(own.samples, "sample"), describe(own));
        if self.annotation.has_stacks {
            facts += &format!(", total {}", describe(total));
        }
        facts.extend(self.annotation.calls.map(|calls| format!(", {}", counted(calls, "call"))));
        self.push(RowKind::Plain, &facts);
    }

    fn push(&mut self, kind: RowKind, text: &str) {
        self.rows.push(Row {
            kind,
            text: printable(text.trim_end()).into(),
            own: Amount::default(),
        });
    }

    fn heading(&mut self, rest: &str) {
        self.push(RowKind::Plain, "");
        self.push_cells(RowKind::Title, self.columns.map(|(heading, _)| heading.to_owned()), rest);
    }

    fn push_cells(&mut self, kind: RowKind, cells: [String; 4], rest: &str) {
        let shown = cells.iter().zip(self.columns).filter(|(_, (_, width))| *width > 0);
        let numbers: String = shown.map(|(cell, (_, width))| format!("{cell:>width$}  ")).collect();
        self.push(kind, &(numbers + rest));
    }

    /// A row that starts with the numbers of `cost`.
    fn push_cost(&mut self, kind: RowKind, cost: &Cost, rest: &str) {
        let Annotation { own, total, .. } = self.annotation;
        let unless_zero = |value: u64, text: String| if value == 0 { String::new() } else { text };
        let cells = [
            unless_zero(cost.own.samples, percent(cost.own.weight, own.weight)),
            unless_zero(cost.own.samples, count(cost.own.samples)),
            unless_zero(cost.total.samples, percent(cost.total.weight, total.weight)),
            unless_zero(cost.call_count(), count(cost.call_count())),
        ];
        self.push_cells(kind, cells, rest);
        self.rows.last_mut().expect("it was just pushed").own = cost.own;
    }

    /// The head of a region in which `own` samples were taken.
    fn region(&mut self, own: Amount, name: &str) {
        let share = (own.samples > 0)
            .then(|| format!("{} in ", percent(own.weight, self.annotation.own.weight)));
        self.push(RowKind::Region, &format!("── {}{name}", share.unwrap_or_default()));
    }

    fn fold(&mut self, rows: usize, noun: &str, own: Amount) {
        if rows > 0 {
            let (rows, share) =
                (counted(rows as u64, noun), percent(own.weight, self.annotation.own.weight));
            let samples = counted(own.samples, "sample");
            self.push(
                RowKind::Fold,
                &format!("── {rows} folded, with {samples} ({share}); --all shows everything"),
            );
        }
    }
}

/// A name that stands beside code, where a C++ template's would drown it.
fn brief(name: &str) -> Cow<'_, str> {
    shorten(name, 60)
}

/// `→ parse 1,200, skip 3`, or nothing if no calls were counted.
fn callees(cost: &Cost) -> String {
    let listed: Vec<_> = match &cost.calls[..] {
        [] => return String::new(),
        [only] => vec![brief(&only.callee).into()],
        several => several
            .iter()
            .map(|calls| format!("{} {}", brief(&calls.callee), count(calls.count)))
            .collect(),
    };
    format!("  → {}", listed.join(", "))
}

/// Source text with its tabs as spaces.
fn untabbed(text: &str) -> String {
    let mut parts = text.split('\t');
    let mut line = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        line.extend(std::iter::repeat_n(' ', 4 - line.chars().count() % 4));
        line += part;
    }
    line
}
