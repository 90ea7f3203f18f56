//! The short account, at the top of every report, of how far to trust it.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::shorten::shorten;
use crate::table::BOLD;
use crate::{intercepted, runtimes};
use arcprof_profile::analysis::{Trust, samples_by_module};
use arcprof_profile::text::{
    BUILD_WITH_LINES, count, counted, duration, percent, printable, quantity, some_of,
};
use arcprof_profile::*;

/// With fewer samples, a share of 10% is uncertain by more than three points.
const FEW_SAMPLES: u64 = 100;
/// Thousands of files may each bring one.
const MOST_WARNINGS: usize = 12;

#[derive(Clone)]
pub struct Line {
    /// The kind of shortfall that it tells of; `None` for a plain fact.
    pub caveat: Option<String>,
    pub text: String,
}

impl Line {
    pub fn is_warning(&self) -> bool {
        self.caveat.is_some()
    }
}

fn fact(text: String) -> Line {
    Line { caveat: None, text }
}

fn warning_if(applies: bool, kind: &str, text: String) -> Line {
    Line { caveat: applies.then(|| kind.into()), text }
}

/// No more than a reader can take in.
pub fn summary_lines(profile: &Profile, metric: MetricId) -> Vec<Line> {
    let mut lines = all_lines(profile, metric);
    if let Some(more @ 1..) = profile.run.caveats.len().checked_sub(MOST_WARNINGS) {
        lines.truncate(lines.len() - more);
        let more = counted(more as u64, "more warning");
        lines.push(warning_if(true, "more", format!("`arcprof report --json` lists {more}.")));
    }
    if Intercepted::of(&profile.metrics[metric]).is_some() {
        let about_time = Some(Caveat::KernelNotSampled.kind());
        lines.retain(|line| line.caveat != about_time);
    }
    lines
}

/// The run's caveats come last.
pub(super) fn all_lines(profile: &Profile, metric: MetricId) -> Vec<Line> {
    let trust = Trust::new(profile, metric);
    let shown = profile.metrics[metric].parts.map_or(vec![metric], Vec::from);
    let cover = |&id: &MetricId| match id == metric {
        true => coverage(profile, &profile.metrics[id], &trust),
        false => coverage(profile, &profile.metrics[id], &Trust::new(profile, id)),
    };
    let mut lines: Vec<_> = shown.iter().map(cover).collect();
    lines.extend(profile.run.idle.map(|Idle { idle_ns, available_ns }| {
        let (idle, share) = (duration(idle_ns), percent(idle_ns, available_ns));
        let all = duration(available_ns);
        fact(format!("Idle: {idle} of the CPUs' {all} ({share}), which is in no row."))
    }));
    let others =
        profile.metrics.iter().filter(|(id, other)| !shown.contains(id) && other.parts.is_none());
    let others = others.map(|(id, other)| {
        let amount = profile.total_of(id);
        let mark = if other.is_of_heap() && !other.is_exact { "~" } else { "" };
        format!("{} ({mark}{})", other.name, quantity(other.unit, amount.weight as f64))
    });
    let others: Vec<_> = others.collect();
    if !others.is_empty() {
        lines.push(fact(format!("Also recorded, for --event: {}.", others.join(", "))));
    }
    lines.extend(intercepted::resident(profile, &profile.metrics[metric]).map(fact));
    lines.extend(losses(profile, &profile.metrics[metric], &trust));
    // Counting costs CPU time, which is the first part of wall time.
    let running = (shown[0] != metric).then(|| Trust::new(profile, shown[0]));
    if Intercepted::of(&profile.metrics[metric]).is_none() {
        lines.push(calls(profile, &profile.metrics[metric], running.as_ref().unwrap_or(&trust)));
    }
    lines.extend(probed(profile));
    lines.extend(runtimes::interpreter_hint(profile, metric, trust.whole()).map(fact));
    lines.extend(unnamed(profile, &trust));
    lines.extend(
        few_samples(profile, metric, &trust).map(|text| warning_if(true, "few_samples", text)),
    );
    let caveats = profile.run.caveats.iter();
    lines.extend(caveats.map(|it| Line { caveat: Some(it.kind()), text: it.to_string() }));
    lines
}

fn probed(profile: &Profile) -> Option<Line> {
    let mut calls = std::collections::BTreeMap::new();
    for row in &profile.timed_calls {
        let sum: &mut u64 = calls.entry(&row.probe).or_default();
        *sum = sum.saturating_add(row.figures.calls());
    }
    let all = counted(calls.values().fold(0, |sum, &it| sum.saturating_add(it)), "call");
    let names = some_of(calls.keys().map(|&name| name.clone()).collect());
    let when = in_whole_run(profile, &Caveat::ProbesOfWholeRun);
    let text = format!("Probed {all} of {names}{when}, which `arcprof report --probes` shows.");
    (!calls.is_empty()).then(|| fact(text))
}

fn in_whole_run(profile: &Profile, caveat: &Caveat) -> &'static str {
    if profile.run.caveats.contains(caveat) { " during the whole run" } else { "" }
}

/// A longer run is the remedy only if the samples are few because the run was short.
fn few_samples(profile: &Profile, id: MetricId, trust: &Trust) -> Option<String> {
    /// With less time than this, chance explains any lack of samples.
    const MOMENT_NS: u64 = 20_000_000;
    let (Run { cpu_ns, wall_ns, .. }, unit) = (&profile.run, profile.metrics[id].unit);
    let metric = &profile.metrics[id];
    if trust.sampled.samples >= FEW_SAMPLES || metric.is_exact || metric.is_of_heap() {
        return None;
    }
    let has_waiting = profile
        .metrics
        .rows()
        .iter()
        .any(|it| it.unit == Unit::WaitNanoseconds && !it.is_of_locks());
    let advice = match cpu_ns.filter(|_| unit == Unit::CpuNanoseconds) {
        Some(_) if profile.run.is_part() => {
            ": choose more of the run, or record with a higher -F".into()
        }
        Some(cpu) if cpu > MOMENT_NS && trust.sampled.weight < cpu / 2 => {
            ", since most of the CPU time was not sampled".into()
        }
        Some(cpu) if *wall_ns > 10 * cpu.max(MOMENT_NS) && !has_waiting => {
            format!(
                ": the program used only {} of CPU time in {}. Give it work, or see where it waits with --wall",
                duration(cpu),
                duration(*wall_ns)
            )
        }
        // There are no shares to doubt, and a filter may be the cause.
        None if trust.sampled.samples == 0 && *wall_ns > 0 => return None,
        _ => ": profile a longer run".into(),
    };
    Some(format!("There are too few samples for reliable shares{advice}."))
}

fn coverage(profile: &Profile, metric: &Metric, trust: &Trust) -> Line {
    if let Some(text) = intercepted::total(profile, metric, trust.sampled) {
        return fact(text);
    }
    let Amount { samples, weight, .. } = trust.sampled;
    let rate =
        if metric.frequency > 0 { format!(" at {} Hz", metric.frequency) } else { String::new() };
    let how = format!("{} of {}{rate}", counted(samples, "sample"), metric.name);
    match (metric.unit, profile.run.cpu_ns) {
        (Unit::CpuNanoseconds, Some(cpu)) => {
            let mut text = format!(
                "Sampled {} of {} CPU time ({}): {how}.",
                duration(weight),
                duration(cpu),
                percent(weight, cpu)
            );
            let is_warning = weight.abs_diff(cpu) > cpu / 10;
            if is_warning && trust.unsampled_ns > 0 {
                text += &format!(
                    " `arcprof report --by thread --focus 'not sampled'` shows who used the {} in {}.",
                    duration(trust.unsampled_ns),
                    Function::UNSAMPLED
                );
            }
            warning_if(is_warning, "coverage", text)
        }
        (Unit::CpuNanoseconds, None) if trust.unsampled_ns > 0 => {
            let whole = duration(trust.whole().weight);
            fact(format!("Sampled {} of {whole} CPU time: {how}.", duration(weight)))
        }
        (Unit::CpuNanoseconds, None) if samples == 0 => {
            fact(format!("No time was sampled: {how}."))
        }
        (Unit::CpuNanoseconds, None) => {
            fact(format!("Sampled {} of CPU time: {how}.", duration(weight)))
        }
        (Unit::WaitNanoseconds, _) => {
            fact(format!("Sampled {} of waiting time: {how}.", duration(weight)))
        }
        (Unit::Events | Unit::Instructions | Unit::Bytes, _) => {
            let all = counted(weight, metric.unit.noun());
            fact(if metric.is_exact && profile.run.lost_samples == 0 {
                format!("Counted {all} exactly.")
            } else {
                format!("Sampled {all}: {how}.")
            })
        }
    }
}

fn losses(profile: &Profile, metric: &Metric, trust: &Trust) -> Vec<Line> {
    let lost = profile.run.lost_samples;
    let stacks = match trust.cut.samples {
        _ if !metric.has_stacks && trust.calls == 0 => {
            "There are no stacks, so totals leave out callees.".into()
        }
        _ if !metric.has_stacks => {
            "There are no stacks, so totals (~) are estimated from call counts.".into()
        }
        0 => "Cut stacks: 0.".into(),
        cut => format!(
            "Cut stacks: {} ({}), whose outer callers lack that {}.",
            count(cut),
            percent(trust.cut.weight, trust.whole().weight),
            if metric.is_of_heap() { "share" } else { "time" }
        ),
    };
    let is_cut = trust.cut.weight > trust.whole().weight / 100;
    let samples = format!("Lost samples: {}.", count(lost));
    match lost {
        _ if Intercepted::of(metric).is_some() => vec![warning_if(is_cut, "cut_stacks", stacks)],
        0 if metric.is_exact => vec![warning_if(is_cut, "cut_stacks", stacks)],
        0 => vec![warning_if(is_cut, "cut_stacks", format!("{samples} {stacks}"))],
        _ => {
            vec![
                warning_if(true, "lost_samples", samples),
                warning_if(is_cut, "cut_stacks", stacks),
            ]
        }
    }
}

fn calls(profile: &Profile, metric: &Metric, trust: &Trust) -> Line {
    let mut text = match trust.calls {
        0 => match profile.run.uncounted {
            Some(Uncounted::NoHooks | Uncounted::Attached) => {
                "There are no call counts: record with --calls."
            }
            Some(Uncounted::TurnedOff) => {
                "There are no call counts: record with --calls instead of --no-calls."
            }
            // The cause may be the format, a filter, or a caveat's.
            None => "There are no call counts.",
        }
        .into(),
        calls => {
            let modules =
                trust.counted_modules.iter().map(|&module| profile.modules[module].name().into());
            let when = in_whole_run(profile, &Caveat::CallsOfWholeRun);
            let (calls, modules) = (counted(calls, "call"), some_of(modules.collect()));
            let whose = if when.is_empty() { "" } else { " of the functions shown," };
            format!("Counted {calls}{whose} in {modules}{when}.")
        }
    };
    // A profile without stacks often has no samples from the module that holds the runtime.
    if trust.counting.samples > 0 || (trust.calls > 0 && metric.has_stacks) {
        text += &format!(
            " {} took {} of the time.",
            match profile.metrics.rows().iter().any(|it| Intercepted::of(it).is_some()) {
                true => "arcprof's patches",
                false if profile.timed_calls.is_empty() && trust.calls == 0 => "arcprof's runtime",
                false if profile.timed_calls.is_empty() => "Counting",
                false => "Counting and probing",
            },
            percent(trust.counting.weight, trust.whole().weight)
        );
    }
    if profile.run.lost_calls > 0 {
        text += &format!(" Lost calls: {}.", count(profile.run.lost_calls));
    }
    warning_if(profile.run.lost_calls > 0, "lost_calls", text)
}

fn unnamed(profile: &Profile, trust: &Trust) -> Option<Line> {
    let (most, _) = trust.unnamed.first()?;
    let remedy = match (profile.modules[*most].kind, profile.modules[*most].symbols) {
        (ModuleKind::Generated, SymbolQuality::Missing) => &runtimes::remedy(profile),
        (_, SymbolQuality::Functions | SymbolQuality::Lines) => "No symbol covers that code.",
        (ModuleKind::Kernel, _) if !profile.modules[*most].is_kernel_image() => {
            "The kernel gave no symbols for that code."
        }
        (ModuleKind::Kernel, _) if profile.modules[*most].build_id.is_empty() => {
            "Record where /proc/kallsyms shows addresses, as it does to root."
        }
        (ModuleKind::Kernel, _) => {
            "Give --debug-dir a folder with the vmlinux, or record as root with kernel.kptr_restrict below 2."
        }
        (_, SymbolQuality::Missing) => "`arcprof report -x BINARY` takes names from a copy.",
        _ if profile.modules[*most].build_id.is_empty() => "Profile a build that is not stripped.",
        (_, SymbolQuality::Exports) => "Give --debug-dir a folder with the debug files.",
    };
    let all: Amount = trust.unnamed.iter().map(|(_, amount)| *amount).sum();
    let modules = with_shares(profile, &trust.unnamed, trust.whole());
    let is_warning = all.weight > trust.whole().weight / 100;
    Some(warning_if(
        is_warning,
        "no_symbols",
        format!("Samples without symbols: {modules}. {remedy}"),
    ))
}

/// For a view by line or by inlined function, a caveat about the code that it cannot break down.
pub fn lack_of_lines(profile: &Profile, metric: MetricId) -> Option<Caveat> {
    let lacking = samples_by_module(profile, metric, |location| {
        let module = profile.module_of(&profile.functions[location.frame.function]);
        location.innermost().source.file.is_none()
            && module.is_some_and(|module| {
                matches!(module.symbols, SymbolQuality::Exports | SymbolQuality::Functions)
                    && matches!(module.kind, ModuleKind::Executable | ModuleKind::Library)
            })
    });
    let sampled = profile.total_of(metric);
    let &(most, amount) = lacking.first()?;
    (amount.weight > sampled.weight / 100).then(|| {
        let (module, modules) = (&profile.modules[most], with_shares(profile, &lacking, sampled));
        // As when the names are from a listing.
        let was_never_read = module.build_id.is_empty() && module.file_size == 0;
        let remedy = match was_never_read {
            true => "take them from the binary with -x".into(),
            false => format!(
                "{BUILD_WITH_LINES} and profile that build, or give --debug-dir a folder with the debug files"
            ),
        };
        Caveat::NoLines { modules, remedy }
    })
}

fn with_shares(profile: &Profile, modules: &[(ModuleId, Amount)], all: Amount) -> String {
    let describe = |&(module, amount): &(ModuleId, Amount)| {
        format!("{} ({})", profile.modules[module].name(), percent(amount.weight, all.weight))
    };
    some_of(modules.iter().map(describe).collect())
}

pub fn write_summary(
    out: &mut dyn Write,
    profile: &Profile,
    metric: MetricId,
    width: Option<usize>,
) -> io::Result<()> {
    let width = width.unwrap_or(usize::MAX);
    if !profile.run.command.is_empty() {
        let title = format!("Profile of {}", printable(&profile.run.command));
        writeln!(out, "{BOLD}{}{BOLD:#}", shorten(&title, width))?;
    }
    for Line { caveat, text } in summary_lines(profile, metric) {
        let (mut mark, style) = match caveat {
            None => (' ', Style::new()),
            Some(_) => ('!', AnsiColor::Yellow.on_default()),
        };
        for part in wrap(&printable(&text), width.saturating_sub(2)) {
            writeln!(out, "{style}{} {part}{style:#}", std::mem::replace(&mut mark, ' '))?;
        }
    }
    writeln!(out)
}

/// Breaks at spaces, so a long word makes a long line.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= width => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use arcprof_profile::testing::{MILLISECOND, profile};

    #[test]
    fn a_view_of_the_heap_has_no_warning_about_time() {
        let mut profile = profile(&[("main;f", 150)], &[]);
        profile.run.warn(Caveat::KernelNotSampled);
        let metric = MetricId::from_index(0);
        let warns = |profile: &Profile| {
            summary_lines(profile, metric).iter().any(|line| line.text.contains("kernel"))
        };
        assert!(warns(&profile));
        profile.metrics[metric] = Intercepted::Allocated.metric(true);
        assert!(!warns(&profile));
    }

    #[test]
    fn every_shortfall_is_a_warning() {
        let mut profile = profile(&[("main;f", 150), ("?;f", 50)], &[("main", "f", 1200)]);
        profile.run = Run {
            cpu_ns: Some(400 * MILLISECOND),
            lost_samples: 3,
            lost_calls: 4,
            ..Run::default()
        };
        let lines = summary_lines(&profile, MetricId::from_index(0));
        let kinds: Vec<_> = lines.iter().flat_map(|line| &line.caveat).collect();
        assert_eq!(kinds, ["coverage", "lost_samples", "cut_stacks", "lost_calls"]);
        assert_eq!(
            lines.iter().map(|line| &line.text).collect::<Vec<_>>(),
            [
                "Sampled 200 ms of 400 ms CPU time (50.0%): 200 samples of cpu at 1000 Hz.",
                "Lost samples: 3.",
                "Cut stacks: 50 (25.0%), whose outer callers lack that time.",
                "Counted 1,200 calls in prog. Counting took 0.0% of the time. Lost calls: 4.",
            ]
        );
    }
}
