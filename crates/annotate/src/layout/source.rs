//! The source view. Each inlined function has regions of its own, under its own name.

use arcprof_profile::Amount;
use arcprof_profile::text::file_name;

use super::regions::choose;
use super::{Page, RowKind, brief, callees, untabbed};
use crate::{Cost, Line, SourceLocation};

/// Lines of one function that lie further apart are not shown as one stretch.
const LONGEST_GAP: u32 = 200;

/// A line of the file, which may have no code.
type SourceRow<'a> = (SourceLocation, Option<&'a Line>);

impl<'a> Page<'a> {
    pub(super) fn source(&mut self) {
        let annotation = self.annotation;
        let follows = |a: &Line, b: &Line| {
            let (a, b) = (&a.place, &b.place);
            (&a.inlined, &a.file) == (&b.inlined, &b.file)
                && a.line > 0
                && b.line - a.line <= LONGEST_GAP
        };
        let runs: Vec<_> =
            annotation.lines.chunk_by(follows).map(|lines| self.with_text_between(lines)).collect();
        let costs = |run: &Vec<SourceRow<'a>>| {
            run.iter().map(|(_, line)| line.map(|line| &line.cost)).collect()
        };
        let regions =
            choose(annotation, &runs.iter().map(costs).collect::<Vec<_>>(), self.layout.whole);

        let width = annotation
            .lines
            .iter()
            .map(|line| line.place.line.to_string().len())
            .fold(4, usize::max);
        self.heading(&format!("{:>width$}  Source", "Line"));
        let (mut folded, mut own) = (annotation.lines.len(), annotation.own);
        for region in regions {
            let rows = &runs[region.run][region.rows];
            self.region(region.own, &self.describe(&rows[0].0, rows[rows.len() - 1].0.line));
            rows.iter().for_each(|row| self.source_row(row, width));
            folded -= rows.iter().filter(|(_, line)| line.is_some()).count();
            own = without(own, region.own);
        }
        self.fold(folded, "line", own);
    }

    /// Adds the lines that have no code, where there is text for them.
    fn with_text_between(&self, lines: &'a [Line]) -> Vec<SourceRow<'a>> {
        let (first, last) = (&lines[0].place, &lines[lines.len() - 1].place);
        let file = first.file.as_ref().and_then(|path| self.annotation.sources.get(path));
        let Some(file) = file.filter(|_| first.line > 0) else {
            return lines.iter().map(|line| (line.place.clone(), Some(line))).collect();
        };
        // Code starts at the opening brace, which may be on the line after the function's name.
        let opens_body =
            file.line(first.line).is_some_and(|text| text.trim_start().starts_with('{'));
        let start = (first.line - u32::from(opens_body)).max(1);
        let mut lines = lines.iter().peekable();
        let row = |line| {
            (SourceLocation { line, ..first.clone() }, lines.next_if(|it| it.place.line == line))
        };
        (start..=last.line).map(row).collect()
    }

    /// `leaf [inlined], util.h:10-14`
    fn describe(&self, first: &SourceLocation, last_line: u32) -> String {
        let name = match &first.inlined {
            Some(name) => format!("{} [inlined]", brief(name)),
            None => brief(&self.annotation.function).into(),
        };
        match (first.file.as_deref().map(file_name), first.line) {
            (None, _) | (_, 0) => format!("code without a line, {name}"),
            (Some(file), line) if line == last_line => format!("{file}:{line}, {name}"),
            (Some(file), line) => format!("{file}:{line}-{last_line}, {name}"),
        }
    }

    fn source_row(&mut self, (place, line): &SourceRow, width: usize) {
        let number = if place.line == 0 { "?".to_owned() } else { place.line.to_string() };
        let text = untabbed(&self.annotation.text_at(place).unwrap_or_default());
        let mut rest = format!("{number:>width$}  {text}");
        let Some(line) = line else {
            return self.push_cost(RowKind::Source, &Cost::default(), &rest);
        };
        rest += &callees(&line.cost);
        if !line.inlines.is_empty() {
            let names: Vec<_> = line.inlines.iter().map(|name| brief(name)).collect();
            rest += &format!("  → {} [inlined]", names.join(", "));
        }
        self.push_cost(RowKind::Source, &line.cost, &rest);
    }
}

pub(super) fn without(whole: Amount, part: Amount) -> Amount {
    Amount::new(
        whole.samples.saturating_sub(part.samples),
        whole.weight.saturating_sub(part.weight),
    )
}
