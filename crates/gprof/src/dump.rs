//! What a gmon file holds, in the fields of Cygwin's gmondump.

use std::io::{self, Write};
use std::path::Path;

use arcprof_gmon::format::{Dialect, GmonFile, Histogram};
use arcprof_profile::text::printable;

pub fn dump(out: &mut dyn Write, path: &Path, file: &GmonFile, verbose: bool) -> io::Result<()> {
    let histograms = file.summed_histograms();
    let rate = match histograms.first() {
        _ if file.dialect == Dialect::Ssp => 100,
        histogram => histogram.map_or(0, |histogram| histogram.rate),
    };
    let name = path.to_string_lossy();
    writeln!(
        out,
        "file {}, gmon version {:#x}, sample rate {rate}",
        printable(&name),
        file.version
    )?;
    for histogram in &histograms {
        let (low, high) = (histogram.range.start, histogram.range.end);
        let increment = format!("{:.3}", histogram.bytes_per_bucket(file.shape));
        let increment = increment.trim_end_matches('0').trim_end_matches('.');
        writeln!(out, "  address range {low:#x}..{high:#x}, address increment {increment}/bucket")?;
    }
    let sum =
        |figure: fn(&Histogram) -> u64| histograms.iter().map(figure).fold(0, u64::saturating_add);
    let hit_buckets = sum(|histogram| histogram.hits.len() as u64);
    writeln!(
        out,
        "  numbuckets {}, hitbuckets {hit_buckets}, hitcount {}, numrawarcs {}",
        sum(|histogram| histogram.buckets.into()),
        sum(Histogram::samples),
        file.arcs.len()
    )?;
    let unit = histograms.first().map_or(Histogram::SECONDS, |histogram| &histogram.unit);
    writeln!(out, "  format {}, {}, unit {}", file.dialect.name(), file.shape, printable(unit))?;

    if hit_buckets == 0 {
        writeln!(out, "  no bucket data")?;
    } else if verbose {
        writeln!(out, "  bucket data follows...")?;
        for (range, count) in
            histograms.iter().flat_map(|histogram| histogram.hit_ranges(file.shape))
        {
            writeln!(out, "    address {:#x}, hitcount {count}", range.start)?;
        }
    }
    if file.arcs.is_empty() {
        writeln!(out, "  no rawarc data")?;
    } else if verbose {
        writeln!(out, "  rawarc data follows...")?;
        for arc in &file.arcs {
            writeln!(
                out,
                "    from {:#x}, self {:#x}, count {}",
                arc.caller, arc.callee, arc.count
            )?;
        }
    }
    if verbose && !file.blocks.is_empty() {
        writeln!(out, "  basic-block data follows...")?;
        for block in &file.blocks {
            writeln!(out, "    block {:#x}, executions {}", block.address, block.count)?;
        }
    }
    Ok(())
}
