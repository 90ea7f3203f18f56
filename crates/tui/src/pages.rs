//! The contents of the pages that open over a table, a tree or the flame graph.

use arcprof_annotate::{Annotator, Layout, RowKind};
use arcprof_profile::analysis::{Flat, GroupId, Grouping, in_inlined_copies};
use arcprof_profile::text::{counted, printable};
use arcprof_profile::{MetricId, Profile};
use arcprof_report::{Report, TreeOptions, shorten};
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::keys;
use crate::lines::{self, Lines, line, paragraph, warmth, warning};
use crate::pager::{Contents, Target, plain};
use crate::shown::Shown;
use crate::task::Task;

/// The least share of a path to a function.
const LEAST_PERCENT: f64 = 1.0;
const LONGEST_PATH: usize = 200;

/// The function's name, in bold, and where it is.
fn title(report: &Report, id: GroupId, width: usize) -> Line<'static> {
    let module = Some(report.module_name(id)).filter(|module| !module.is_empty());
    let place = module.map(|module| format!(" in {module}")).unwrap_or_default();
    let room = width.saturating_sub(place.len()).max(width / 2);
    line(&format!("{}{place}", shorten(&printable(&report.label(id)), room))).bold()
}

pub fn callers(shown: &Shown, id: GroupId, width: usize) -> Contents {
    let report = shown.report(width);
    let target = |id| shown.group(id).map(Target::Function);
    let mut contents = vec![(title(&report, id, width), target(id))];
    for text in lines::written(|out| report.write_callers_heading(out, id)).iter().skip(1) {
        contents.extend(plain(paragraph(
            "",
            &text.to_string().replace("--by inline", "`i`"),
            width,
        )));
    }
    let options = TreeOptions {
        least_percent: LEAST_PERCENT,
        levels: Some(LONGEST_PATH),
        ..TreeOptions::default()
    };
    for section in report.callers_sections(id, shown.stacks(), &options) {
        contents.push((Line::default(), None));
        if section.rows.is_empty() {
            contents.extend(plain(paragraph("", &section.absence(), width)));
            continue;
        }
        let targets = [None].into_iter().chain(section.rows.iter().map(|&id| target(id?)));
        contents.extend(lines::table(&section.table, width).into_iter().zip(targets));
        if section.omitted.has_light_branches {
            let note = format!("Branches under {LEAST_PERCENT}% of its total are hidden.");
            contents.push((line(&note).dim(), None));
        }
        if section.omitted.has_deep_branches {
            let note = format!("Paths are cut after {LONGEST_PATH} calls.");
            contents.push((line(&note).dim(), None));
        }
    }
    contents
}

pub fn annotation(
    shown: &Shown,
    id: GroupId,
    annotator: &mut Annotator,
    layout: Layout,
    width: usize,
) -> Lines {
    let (profile, metric) = (&*shown.profile, shown.flat.metric);
    let Some(function) = shown.flat.group(id).function() else {
        return paragraph("", "This row stands for no code.", width);
    };
    let mut annotation = annotator.annotate(profile, metric, function);
    let copies = in_inlined_copies(profile, metric, &profile.functions[function]).samples;
    annotation.warnings.extend((copies > 0).then(|| {
        let samples = counted(copies, "sample");
        format!("Its copies in other functions have {samples} more; `arcprof annotate --inlined` shows them.")
    }));
    let rows = annotation.rows(layout).into_iter().skip(1).map(|row| match row.kind {
        RowKind::Title => line(&row.text).bold(),
        RowKind::Plain => line(&row.text),
        RowKind::Region => line(&row.text).cyan(),
        RowKind::Interleaved => line(&row.text).dim(),
        RowKind::Fold => line(&row.text.replace("--all", "`a`")).dim(),
        RowKind::Source | RowKind::Instruction => {
            line(&row.text).style(warmth(row.own.weight, annotation.own.weight))
        }
    });
    let warnings = annotation.warnings.iter().flat_map(|text| warning(text, width));
    warnings.chain([title(&shown.report(width), id, width)]).chain(rows).collect()
}

/// Everything that the other screens may have shortened.
pub fn details(shown: &Shown, id: GroupId, width: usize) -> Lines {
    let (profile, group) = (&*shown.profile, shown.flat.group(id));
    let source = group.source(profile);
    let facts = [
        ("Name    ", Some(group.name(profile).into())),
        ("Symbol  ", group.function().map(|it| profile.functions[it].mangled.clone())),
        ("Module  ", group.module(profile).map(|module| module.path.display().to_string())),
        ("Source  ", source.file.map(|file| format!("{}:{}", profile.files[file], source.line))),
    ];
    facts
        .into_iter()
        .flat_map(|(lead, text)| paragraph(lead, &text.unwrap_or_default(), width))
        .collect()
}

/// `profile` has the samples of all threads.
pub fn threads(profile: &Profile, metric: MetricId, width: usize) -> Contents {
    let mut contents = vec![(line("All threads"), Some(Target::Task(None)))];
    for grouping in [Grouping::Process, Grouping::Thread] {
        let flat = Flat::new(profile, metric, grouping);
        let report = Report::new(profile, &flat, Some(width));
        let rows = report.sorted_rows();
        if rows.is_empty() || (grouping == Grouping::Process && rows.len() == 1) {
            continue;
        }
        let targets =
            rows.iter().map(|&id| Some(Target::Task(Some(Task::of(profile, flat.group(id))?))));
        let lines = lines::table(&report.flat_table(&rows), width);
        contents.push((Line::default(), None));
        contents.extend(lines.into_iter().zip([None].into_iter().chain(targets)));
    }
    contents
}

/// The keys, then the summary with every warning in full.
pub fn help(shown: Option<&Shown>, is_live: bool, width: usize) -> Lines {
    let keys = keys::HELP.iter().chain(if is_live { keys::LIVE_HELP } else { keys::SAVED_HELP });
    let keys = keys.flat_map(|(keys, effect)| paragraph(&format!("{keys:16}"), effect, width));
    let summary =
        shown.iter().flat_map(|shown| &shown.summary).flat_map(|it| match it.is_warning() {
            true => warning(&it.text, width),
            false => paragraph("  ", &it.text, width),
        });
    let command =
        shown.iter().flat_map(|it| paragraph("Profile of ", &it.profile.run.command, width));
    keys.chain([Line::default()]).chain(command.map(Stylize::bold)).chain(summary).collect()
}
