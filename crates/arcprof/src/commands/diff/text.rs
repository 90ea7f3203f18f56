//! A comparison for people.

use std::io::{self, Write};

use arcprof_profile::Unit;
use arcprof_profile::analysis::{Change, Diff, Pair, probe_summaries};
use arcprof_profile::text::{count, counted, printable, quantity};
use arcprof_report::table::{BOLD, Column, DIM, TextTable, heat};
use arcprof_report::{summary_lines, write_probe_table};

pub fn relative(change: &Change) -> String {
    match change.percent() {
        percent if !percent.is_finite() => "from nothing".into(),
        // A small change in an exact count must not read as none.
        percent if percent != 0.0 && percent.abs() < 1.0 => {
            let decimals = (1.0 - percent.abs().log10().floor()) as usize;
            format!("{percent:+.decimals$}%")
        }
        percent => format!("{percent:+.1}%"),
    }
}

fn absolute(unit: Unit, change: &Change) -> String {
    let sign = ["-", "", "+"][(change.growth().signum() + 1) as usize];
    format!("{sign}{}", quantity(unit, change.growth().abs() as f64))
}

pub fn write_summary(
    out: &mut dyn Write,
    diff: &Diff,
    names: &[String; 2],
    obstacles: &[String],
) -> io::Result<()> {
    for ((side, name), age) in diff.sides.iter().zip(names).zip(["Old", "New"]) {
        writeln!(out, "{BOLD}{age}: {}{BOLD:#}", printable(name))?;
        for (position, line) in summary_lines(side.profile, side.flat.metric).iter().enumerate() {
            match line.is_warning() {
                true => writeln!(out, "! {}", printable(&line.text))?,
                false if position == 0 => writeln!(out, "  {}", printable(&line.text))?,
                false => {}
            }
        }
    }
    for obstacle in obstacles {
        writeln!(out, "! Not comparable: {}.", printable(obstacle))?;
    }
    let (unit, overall) = (diff.unit(), diff.overall());
    let [old, new] = [overall.old, overall.new].map(|amount| quantity(unit, amount.weight as f64));
    let noise = match (diff.is_exact(), overall.is_noise()) {
        (true, _) => "exactly".into(),
        (_, true) => format!("within sampling noise of ±{}", quantity(unit, overall.noise.round())),
        (_, false) => {
            format!("more than the sampling error of ±{}", quantity(unit, overall.noise.round()))
        }
    };
    let change = format!("{} ({})", absolute(unit, &overall), relative(&overall));
    writeln!(out, "\n{BOLD}Total: {old} → {new}, {change}{BOLD:#}, {noise}\n")
}

pub fn write_probes(out: &mut dyn Write, diff: &Diff, width: Option<usize>) -> io::Result<()> {
    let sides = diff.sides.each_ref().map(|side| probe_summaries(side.profile));
    let rows = sides.iter().zip(["old", "new"]).flat_map(|(probes, age)| {
        probes
            .iter()
            .map(move |probe| (probe.name, (format!("{} ({age})", probe.name), &probe.all)))
    });
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return Ok(());
    }
    rows.sort_by_key(|&(name, _)| name);
    write_probe_table(out, &Vec::from_iter(rows.into_iter().map(|(_, row)| row)), width)?;
    writeln!(out)
}

pub fn write_table(
    out: &mut dyn Write,
    diff: &Diff,
    pairs: &[Pair],
    limit: usize,
    width: Option<usize>,
) -> io::Result<()> {
    let mut table = TextTable::new(vec![
        Column::number("Self change"),
        Column::number("Old self").optional(2),
        Column::number("New self").optional(2),
        Column::number("Total change").optional(1),
        Column::number("Old calls").optional(3),
        Column::number("New calls").optional(3),
        Column::number("Calls change"),
        Column::text("Module").optional(4),
        Column::text("Function"),
    ]);
    // What is more than noise comes first.
    let mut pairs = pairs.to_vec();
    pairs.sort_by_cached_key(|&pair| {
        let has_other_calls = matches!(diff.calls(pair), [Some(old), Some(new)] if old != new);
        (diff.own(pair).is_noise(), diff.total(pair).is_noise() && !has_other_calls)
    });
    for &pair in pairs.iter().take(limit) {
        let own = diff.own(pair);
        let growth = own.growth().max(0) as u64;
        let style = if own.is_noise() { DIM } else { heat(growth, diff.overall().old.weight) };
        table.row(style, cells(diff, pair));
    }
    table.write(out, width)?;
    if pairs.len() > limit {
        writeln!(
            out,
            "{DIM}{}; -n 0 lists all.{DIM:#}",
            counted((pairs.len() - limit) as u64, "more function")
        )?;
    }
    Ok(())
}

fn cells(diff: &Diff, pair: Pair) -> Vec<String> {
    let (unit, own, rows) = (diff.unit(), diff.own(pair), diff.rows(pair));
    let change = |change: &Change| match change.growth() {
        0 => "0".into(),
        _ if change.is_noise() => format!("{} (noise)", absolute(unit, change)),
        _ if change.old.weight == 0 => format!("{} (was 0)", absolute(unit, change)),
        _ => format!("{} ({:+.0}%)", absolute(unit, change), change.percent()),
    };
    let mark = if rows.iter().any(|row| row.total_is_estimate) { "~" } else { "" };
    let (side, id) = diff.latest(pair);
    let calls = diff.calls(pair);
    vec![
        change(&own),
        quantity(unit, own.old.weight as f64),
        quantity(unit, own.new.weight as f64),
        format!("{mark}{}", change(&diff.total(pair))),
        calls[0].map(count).unwrap_or_default(),
        calls[1].map(count).unwrap_or_default(),
        match calls {
            [Some(old), Some(new)] if old == new => "0".into(),
            [Some(old), Some(new)] => {
                format!("{}{}", if new > old { '+' } else { '-' }, count(new.abs_diff(old)))
            }
            _ => String::new(),
        },
        side.flat
            .group(id)
            .module(side.profile)
            .map(|module| module.name().into())
            .unwrap_or_default(),
        diff.name(pair),
    ]
}
