//! Decides which sections to print, and what to say about them.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use arcprof_gmon::format::Dialect;
use arcprof_profile::analysis::Trust;
use arcprof_profile::text::{count, counted, percent};
use arcprof_profile::{Function, Module, ModuleKind, SymbolQuality};

use crate::graph::Graph;
use crate::prefetch::prefetch;
use crate::rows::Rows;
use crate::subject::{Scale, Subject};
use crate::{Options, Section};

pub struct Report<'a> {
    pub(crate) subject: Subject<'a>,
    pub(crate) options: &'a Options,
    pub(crate) scale: Scale,
    pub(crate) rows: Rows,
    pub(crate) graph: Graph,
    pub(crate) sections: Vec<Section>,
    pub(crate) citations: OnceCell<Citations>,
}

/// Each row is spelled once, since most are cited many times.
pub struct Citations {
    pub text: String,
    pub rows: Vec<Cited>,
}

/// All that an arc's line shows of the row at its far end, in one place in memory.
pub struct Cited {
    /// Its part of the text.
    pub span: Range<usize>,
    /// The node of its cycle or else its own, and the calls into that.
    pub whole: usize,
    pub all_calls: u64,
}

impl Citations {
    /// Empty for a row that is hidden or that nothing cites.
    #[inline]
    pub fn of(&self, row: usize) -> &str {
        &self.text[self.rows[row].span.clone()]
    }

    #[inline]
    pub fn prefetch_text(&self, row: usize) {
        prefetch(&self.text.as_bytes()[self.rows[row].span.clone()]);
    }
}

/// Writes one of `-y`'s files.
pub type Save<'a> = &'a mut dyn FnMut(&Path, &[u8]) -> Result<()>;

impl<'a> Report<'a> {
    pub fn new(subject: Subject<'a>, options: &'a Options) -> Result<Self> {
        let sections = sections(&subject, options)?;
        let scale = Scale::of(&subject);
        let rows = Rows::new(
            subject.profile,
            subject.program.map(|program| (program, subject.module)),
            options,
        );
        let graph = Graph::new(&subject, &scale, &rows, options);
        Ok(Self { subject, options, scale, rows, graph, sections, citations: OnceCell::new() })
    }

    pub(crate) fn has(&self, section: Section) -> bool {
        self.sections.contains(&section)
    }

    /// What limits trust in the report, and why it lacks what it lacks, as sentences.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> =
            self.subject.profile.run.caveats.iter().map(ToString::to_string).collect();
        warnings.extend(self.losses().chain(self.folded()));
        warnings.extend(
            self.gaps().into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()),
        );
        let rows = &self.rows;
        let unmatched = self
            .options
            .symspecs()
            .filter(|spec| !rows.all.iter().any(|row| spec.matches(rows, row)));
        warnings.extend(
            unmatched.map(|spec| {
                format!("The symspec '{}' matches no function, file or line.", spec.text)
            }),
        );
        warnings.dedup();
        warnings
    }

    fn losses(&self) -> impl Iterator<Item = String> {
        let (profile, nodes) = (self.subject.profile, &self.graph.nodes[..self.graph.rows()]);
        let run = &profile.run;
        let cut = if self.graph.is_measured {
            Trust::new(profile, self.subject.metric).cut.samples
        } else {
            0
        };
        let hidden = nodes.iter().zip(&self.rows.all).filter(|(_, row)| row.is_hidden);
        let hidden = hidden.map(|(node, _)| node.own).sum::<f64>() as u64;
        let all = nodes.iter().map(|node| node.own).sum::<f64>() as u64;
        let losses = [
            (run.lost_samples, format!("Lost samples: {}.", count(run.lost_samples))),
            (run.lost_calls, format!("Lost calls: {}.", count(run.lost_calls))),
            (cut, format!("The outer callers of {} lack that time.", counted(cut, "cut stack"))),
            (
                hidden,
                format!(
                    "The functions that -a or -D hides took {} of the time.",
                    percent(hidden, all)
                ),
            ),
        ];
        losses.into_iter().filter(|(amount, _)| *amount > 0).map(|(_, text)| text)
    }

    /// Such a row keeps the one name that scripts know from gprof.
    fn folded(&self) -> Option<String> {
        let names = self.subject.profile.functions.rows().iter().map(|function| &function.name);
        let mut folded = names.filter(|name| name.contains(Function::FOLDED_SEPARATOR));
        let example = folded.next()?;
        Some(format!(
            "Identical functions were folded together in {}, such as {example}; `arcprof report` names them all.",
            counted(folded.count() as u64 + 1, "row")
        ))
    }

    fn gaps(&self) -> [(bool, &'static str); 11] {
        let (subject, options) = (&self.subject, self.options);
        let shows_time = self.has(Section::Flat) || self.has(Section::Graph);
        let shows_counts = self.has(Section::Counts) || self.has(Section::Source);
        let is_gmon = subject.dialect.is_some();
        let lacks_samples =
            shows_time && subject.profile.samples_of(subject.metric).next().is_none();
        let lacks_calls = subject.profile.arcs.is_empty()
            && subject.blocks.is_empty()
            && !options.wants(Section::Flat);
        let is_nameless = |module: &Module| {
            module.symbols == SymbolQuality::Missing
                && matches!(module.kind, ModuleKind::Executable | ModuleKind::Library)
        };
        let has_lines = self.rows.all.iter().any(|row| row.file.is_some());
        [
            (
                self.sections.is_empty(),
                "The options turn off every report that this profile has data for.",
            ),
            (
                lacks_samples && is_gmon,
                "There are no samples: the program ran too briefly, or spent its time waiting, in \
                 the kernel or in shared libraries. `arcprof record` also samples libraries.",
            ),
            (lacks_samples && !is_gmon, "There are no samples."),
            (lacks_calls && !is_gmon, "There are no call counts."),
            (
                !is_gmon && subject.profile.modules.rows().iter().any(is_nameless),
                "gprof's -x names no binary; `arcprof merge -x BINARY` writes a profile with its names.",
            ),
            (
                lacks_calls && is_gmon,
                "No calls were counted: compile with -pg, as well as linking with it.",
            ),
            (
                !has_lines && (options.by_line || self.has(Section::Source)),
                "There is no line information: compile with -g, or give --debug-dir a folder with the debug file.",
            ),
            (
                shows_counts && !subject.blocks.is_empty() && !options.by_line,
                "The profile has basic-block counts, which only -l shows.",
            ),
            (
                options.static_arcs
                    && !subject.program.is_some_and(|program| program.code().can_read_calls()),
                "-c adds nothing without an image whose machine code arcprof can read.",
            ),
            (
                is_gmon && subject.program.is_some_and(|program| program.is_stripped()),
                "The image is stripped, so most functions have no name. Use -S or --debug-dir.",
            ),
            (
                shows_time && subject.dialect == Some(Dialect::Ssp),
                "Read each 0.01 seconds as one instruction.",
            ),
        ]
    }
}

fn sections(subject: &Subject, options: &Options) -> Result<Vec<Section>> {
    let has_time = subject.dialect.is_none() || subject.sampling.is_some();
    // A BSD file always has its list of arcs, if only an empty one.
    let has_calls = !subject.profile.arcs.is_empty()
        || matches!(subject.dialect, Some(Dialect::OldBsd | Dialect::Bsd44 | Dialect::Ssp))
        || subject.profile.metrics[subject.metric].has_stacks
        || options.static_arcs && options.wants(Section::Graph);
    ensure!(
        has_time || !options.wants(Section::Flat),
        "the profile is missing histogram data, so it has no flat profile; use -q or -C"
    );
    ensure!(
        has_calls || !options.wants(Section::Graph),
        "the profile is missing call-graph data; {}",
        match subject.dialect {
            Some(_) => "compile with -pg, as well as linking with it",
            None => "record it with stacks, as `arcprof record` and `perf record -g` do",
        }
    );
    if !options.sections.is_empty() {
        return Ok(options.sections.clone());
    }
    let usual = [
        (has_time, Section::Flat),
        (has_calls, Section::Graph),
        (!has_time && !has_calls, Section::Counts),
    ];
    let usual = usual
        .into_iter()
        .filter(|(has_data, section)| *has_data && !options.declined.contains(section));
    Ok(usual.map(|(_, section)| section).collect())
}
