//! Adds gmon files up into another, as `gprof -s` does, without attributing anything.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use arcprof_profile::Caveat;

use crate::fit::Shift;
use crate::format::{Block, GmonFile, Histogram, Histograms, Processes, RawArc};
use crate::totals::Counts;
use crate::{Files, Programs};

#[derive(Default)]
struct Sum {
    /// The first file's header, with no build hash unless all the files have that one.
    header: Option<GmonFile>,
    programs: BTreeSet<usize>,
    histograms: Histograms,
    arcs: Counts<(u64, u64)>,
    blocks: Counts<u64>,
    processes: Processes,
    warnings: BTreeSet<Caveat>,
}

impl Sum {
    fn add_header(&mut self, other: &GmonFile) -> Result<()> {
        let first = GmonFile::new(other.dialect, other.shape, other.version);
        let header = self.header.get_or_insert(GmonFile { build_hash: other.build_hash, ..first });
        ensure!(
            header.shape == other.shape,
            "the files are {} and {}; sum each program's files separately",
            header.shape,
            other.shape
        );
        header.build_hash = header.build_hash.filter(|_| header.build_hash == other.build_hash);
        Ok(())
    }

    fn add(&mut self, file: GmonFile, shift: Shift) -> Result<()> {
        self.add_header(&file)?;
        for histogram in file.histograms {
            self.histograms
                .add(Histogram { range: shift.apply_range(&histogram.range), ..histogram });
        }
        let ends = |arc: &RawArc| (shift.apply_to_caller(arc.caller), shift.apply(arc.callee));
        self.arcs.extend(file.arcs.iter().map(|arc| (ends(arc), arc.count)));
        self.blocks
            .extend(file.blocks.iter().map(|block| (shift.apply(block.address), block.count)));
        self.processes.add(file.notes);
        Ok(())
    }

    fn join(&mut self, other: Self) -> Result<()> {
        other.header.map_or(Ok(()), |header| self.add_header(&header))?;
        self.programs.extend(other.programs);
        other.histograms.finish().into_iter().for_each(|histogram| self.histograms.add(histogram));
        self.arcs.extend(other.arcs.rows);
        self.blocks.extend(other.blocks.rows);
        self.processes.join(other.processes);
        self.warnings.extend(other.warnings);
        Ok(())
    }
}

/// The sum at link-time addresses, and any warnings.
pub fn sum(files: Files, mut programs: Programs) -> Result<(GmonFile, BTreeSet<Caveat>)> {
    programs.discover(files.paths, files.search);
    let matcher = programs.matcher();
    let add = |sum: &mut Sum, path: &std::path::Path, file: GmonFile| {
        let placement = matcher.place(path, &file)?;
        sum.programs.insert(placement.program);
        sum.warnings.extend(placement.warning);
        sum.add(file, placement.shift)
    };
    let sum = files.fold(Sum::default, add, Sum::join)?;

    const REMEDY: &str = "`arcprof merge` can add them up in its own format";
    ensure!(sum.programs.len() == 1, "the files belong to several binaries; {REMEDY}");
    let histograms = sum.histograms.finish();
    let fit_together = |a: &Histogram, b: &Histogram| {
        a.range.end <= b.range.start && (a.rate, &a.unit) == (b.rate, &b.unit)
    };
    ensure!(
        histograms.is_sorted_by(fit_together),
        "the files' histograms differ in range, rate or unit; {REMEDY}"
    );
    let arc = |((caller, callee), count)| RawArc { caller, callee, count };
    let file = GmonFile {
        histograms,
        arcs: sum.arcs.rows.into_iter().map(arc).collect(),
        blocks: sum
            .blocks
            .rows
            .into_iter()
            .map(|(address, count)| Block { address, count })
            .collect(),
        notes: sum.processes.total(),
        ..sum.header.context("there are no gmon files")?
    };
    Ok((file, sum.warnings))
}
